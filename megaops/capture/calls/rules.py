"""What megaops knows about libraries. Of one that is not listed here, it assumes that each call matters."""

from __future__ import annotations

import inspect
import re
import sys
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from megaops.python_versions import signature_of

# These are part of the language, in effect. They run while tracing, on stand-ins, as the user's code does.
_STRUCTURAL = frozenset(
    "abc attr attrs bisect builtins collections contextlib copy copyreg dataclasses decimal enum fractions "
    "functools heapq inspect itertools keyword megaops numbers operator re reprlib string textwrap types "
    "typing typing_extensions weakref".split()
)
# No call of these reaches beyond its arguments and the global random generators, but for `_REACHES_OUT`.
_NUMERIC = frozenset("cmath math numpy pandas random scipy skimage sklearn statistics xarray".split())
_REACHES_OUT = re.compile(
    r"\.(io|datasets|plotting|plot)\.|\.(save|load|read_|write|dump|open_|seterr|printoptions|set_|spawn|plot|hist$|boxplot)"
    r"|\.(to_(?!numpy|frame|dict|list|series|numeric|datetime)|tofile|fromfile|fromregex|genfromtxt|memmap)"
    r"|\.(now|today|info|show_config)$"
)
_WRITES_FILES = re.compile(
    r"\.(save\w*|\w*write\w*|dump|tofile|to_(csv|parquet|pickle|excel|hdf|netcdf|zarr|sql)|unlink|touch)$"
    r"|^(shutil|subprocess)\.|^(os|posix|pathlib)\..*(mkdir|makedirs|remove|rmdir|rename|replace|system)$"
)
# These belong to the structural modules, but change the state of the process.
_NOT_STRUCTURAL = frozenset({"redirect_stdout", "redirect_stderr", "chdir"})
# Python's own functions that only look at their arguments, or at a clock.
_ONLY_LOOKING = frozenset("bool complex float format int len max min repr round str sum text".split())
_ONLY_LOOKING |= {
    f"time.{clock}{unit}"
    for clock in ("time", "perf_counter", "monotonic", "process_time")
    for unit in ("", "_ns")
}
_PARSERS = frozenset({"json.loads", "pickle.loads"})
_ONLY_LOOKING |= _PARSERS
_READS = frozenset(
    f"__{name}__"
    for name in (
        "getattr len bool contains hash index int float complex repr str format eq ne lt le gt ge"
    ).split()
)
_SEED_PARAMETERS = frozenset({"rng", "seed", "random_state", "v0"})
_LOG_LEVELS = frozenset("debug info warning error exception critical log".split())
_RANDOM_MODULES = ("random", "numpy.random")
# NumPy's classes that traced code may use as they are.
_NUMPYS_OWN = (
    np.ndarray,
    np.finfo,
    np.iinfo,
    np.ndindex,
    np.ndenumerate,
    np.errstate,
    np.broadcast,
    np.ufunc,
)


def package_of(value: Any) -> str:
    name = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", "")
    return str(name).partition(".")[0].lstrip("_")


def is_function(value: Any) -> bool:
    kinds = (types.FunctionType, types.BuiltinFunctionType, types.MethodType, type(np.sum))
    return issubclass(type(value), kinds) or "cython_function" in type(value).__name__


def is_structural(value: Any) -> bool:
    """For a module, a class or a function."""
    return package_of(value) in _STRUCTURAL and getattr(value, "__name__", "") not in _NOT_STRUCTURAL


def is_used_as_it_is(kind: type) -> bool:
    if kind in _NUMPYS_OWN or issubclass(kind, (BaseException, np.generic, np.dtype)):
        return True
    return is_structural(kind) or hasattr(kind, "__members__") or hasattr(kind, "_make")


def is_constant_object(value: Any) -> bool:
    """For an instance: whether it never changes, and does nothing that a trace could miss."""
    kind = type(value)
    return (
        kind
        in (
            object,
            property,
            types.GenericAlias,
            types.UnionType,
            types.CodeType,
            np.ufunc,
            np.finfo,
            np.iinfo,
        )
        or package_of(kind) in ("megaops", "operator", "re", "typing", "dataclasses", "inspect")
        or kind.__module__.startswith(("numpy.lib._index_tricks", "numpy._globals"))
        or (inspect.ismethoddescriptor(value) and hasattr(value, "__objclass__"))
    )


def reaches_out(label: str) -> bool:
    return _REACHES_OUT.search(label) is not None


def only_looks(label: str, receiver: Any, method: str) -> bool:
    return (
        method in _READS or label in _ONLY_LOOKING or isinstance(receiver, (str, bytes, int, float, complex))
    )


def may_report(names: set[str]) -> bool:
    """Whether a callback that mentions these names may print, log or write."""
    return not names.isdisjoint({"print", "write", "warn", *_LOG_LEVELS} - {"log"})


def is_self_contained(label: str, receiver: Any, method: str) -> bool:
    """Whether a call can change nothing but what it is given, and the global random generators."""
    if only_looks(label, receiver, method):
        return True
    owner = receiver if isinstance(receiver, (type, types.ModuleType)) else type(receiver)
    packages = {label.partition(".")[0], package_of(owner)}
    return not packages.isdisjoint(_NUMERIC) and not reaches_out(label)


def may_write_files(label: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if label.rpartition(".")[2] == "open":
        modes = [mode for mode in (*args[:2], kwargs.get("mode")) if type(mode) is str and len(mode) < 4]
        return any(set(mode) & set("wax+") for mode in modes)
    return _WRITES_FILES.search(label) is not None


def looks_at_addresses(label: str) -> bool:
    return label.startswith("numpy.") and label.endswith(("shares_memory", "may_share_memory", "byte_bounds"))


def makes_warnings_errors(label: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    words = {value for value in (*args, *kwargs.values()) if type(value) is str}
    return ("raise" in words and label == "numpy.seterr") or (
        "error" in words and label.startswith("warnings.")
    )


def _classes_of(module: str, *names: str) -> tuple[type, ...]:
    """Those that it has so far. It may not be imported, or another thread may be importing it."""
    members = getattr(sys.modules.get(module), "__dict__", {})
    return tuple(members[name] for name in names if name in members)


def is_sink(label: str, receiver: Any, method: str) -> bool:
    """Whether a call only reports, so that tracing need not make it to go on."""
    if label in ("print", "warnings.warn", "pprint.pprint", "pprint.pp"):
        return True
    package, _, name = label.partition(".")
    is_logger = isinstance(receiver, _classes_of("logging", "Logger", "LoggerAdapter"))
    return method in _LOG_LEVELS if is_logger else package == "logging" and name in _LOG_LEVELS


def is_generator(value: Any) -> bool:
    numpys = _classes_of("numpy.random", "Generator", "RandomState", "BitGenerator")
    return issubclass(type(value), numpys + _classes_of("random", "Random"))


def is_random(label: str, receiver: Any) -> bool:
    return is_generator(receiver) or label.rpartition(".")[0] in _RANDOM_MODULES


def may_draw(label: str, receiver: Any) -> bool:
    return is_random(label, receiver) or bool(re.search("rand|rvs|sampl|strap", label))


def may_fold(label: str, receiver: Any, method: str, arguments: list[Any]) -> bool:
    """Whether constant arguments would give the same result on every call, if it is then seen to be pure."""
    if is_generator(receiver) or label in _PARSERS:
        return True
    if is_random(label, receiver):
        makes_one = isinstance(receiver, type) or label.endswith("default_rng")
        return makes_one and "System" not in label and any(seed is not None for seed in arguments[:1])
    if not label.startswith(("numpy.", "scipy.")) or may_draw(label, receiver):
        return False
    try:
        function = receiver if method == "__call__" else getattr(receiver, method)
        return _SEED_PARAMETERS.isdisjoint(signature_of(function).parameters)
    except (AttributeError, TypeError, ValueError):
        return True


def public_name(value: Any) -> str | None:
    """The shortest dotted name under which its package has a function, a class or an instance."""
    if isinstance(value, types.ModuleType):
        return value.__name__
    is_named = isinstance(value, type) or is_function(value)
    parts = str(getattr(value if is_named else type(value), "__module__", "")).split(".")
    modules = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
    if is_generator(getattr(value, "__self__", None) if is_named else None):
        modules = [*_RANDOM_MODULES]
    # Those of `_heapq` and `_py_warnings`, for example, go by the public module's name.
    for module in (parts[0].removeprefix("_py_").lstrip("_"), *modules):
        members = getattr(sys.modules.get(module), "__dict__", {})
        names = [getattr(value, "__name__", "")] if is_named else [*members]
        if found := [name for name in names if members.get(name) is value]:
            return found[0] if module == "builtins" else f"{module}.{found[0]}"
    return None


def label_of(value: Any) -> str:
    """What messages call a function, or the class of an object."""
    named = value if isinstance(value, type) or is_function(value) else type(value)
    own = f"{getattr(named, '__module__', None) or package_of(type(named))}.{named.__qualname__}"
    return public_name(value) or public_name(named) or own


def may_run_on_traced(value: Any) -> bool:
    """Whether it is Python code of NumPy's or SciPy's, which may do no more than call ufuncs."""
    return package_of(value) == "scipy" if type(value) is types.FunctionType else type(value) is np.poly1d


def package_to_trace(value: Any) -> str | None:
    """The library of a function or an object, if tracing its Python code might give a gradient.

    For NumPy and SciPy it is just the name of the function or class, since most of theirs cannot be traced.
    """
    if may_run_on_traced(value):
        return label_of(value)
    package = package_of(value if isinstance(value, (type, types.FunctionType)) else type(value))
    return None if package in _NUMERIC or package in sys.stdlib_module_names else package


def reads_in_memory_order(label: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether the order of the elements that it gives depends on strides."""
    name = label.rpartition(".")[2]
    orders = {x.upper() for x in (*args, kwargs.get("order")) if type(x) is str}
    if name == "nditer":
        return orders.isdisjoint({"C", "F"})
    return name in ("ravel", "flatten", "reshape", "tobytes") and not orders.isdisjoint({"A", "K"})
