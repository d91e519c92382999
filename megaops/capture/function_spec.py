"""A function's parameters, and the input specs that go with them.

A path names a leaf of the arguments: `("inputs", 0)` is the first item of the argument `inputs`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from megaops._native import MISSING
from megaops.core.dims import may_fit
from megaops.graph.arrays import WEAK_TYPES, as_array
from megaops.graph.input_spec import InputSpec
from megaops.graph.lazy import is_dask_array, outline_of
from megaops.python_versions import signature_of
from megaops.trace.trees import branches, leaves, map_leaves, map_with_paths

Path: TypeAlias = tuple[Any, ...]
_Parameter = inspect.Parameter


def name_of(path: Path) -> str:
    """`x`; `inputs_0` for an item of a list; the key itself for an item of a dict."""
    start = max(position for position, key in enumerate(path) if isinstance(key, str))
    return "_".join(map(str, path[start:]))


def describe(path: Path) -> str:
    return path[0] + "".join(f"[{key!r}]" for key in path[1:])


def as_specified(value: Any, dtype: Any) -> Any:
    """The array for a value that is passed for a spec. A Python number takes the spec's dtype if it can."""
    if type(value) in WEAK_TYPES and np.result_type(value, dtype) == dtype:
        return np.asarray(value, dtype)
    return np.asarray(value) if isinstance(value, np.ndarray) else as_array(outline_of(value))


def check_against(spec: InputSpec, value: Any, path: Path) -> None:
    found = value if isinstance(value, InputSpec) else InputSpec.from_numpy(as_specified(value, spec.dtype))
    # An open length, in a spec that is passed as the value, does not fit a fixed one.
    if not may_fit([-1 if n is None else n for n in found.shape], spec.shape):
        raise ValueError(f"argument {describe(path)!r} must have shape {spec.shape}, not {found.shape}")
    if found.dtype != spec.dtype:
        raise TypeError(f"argument {describe(path)!r} must be {spec.dtype}, not {found.dtype}")


def _pair(spec: Any, value: Any, path: Path) -> Iterator[tuple[Path, Any, Any]]:
    wanted = branches(spec)
    if wanted is None:
        yield path, spec, value
        return
    found = branches(value)
    sequences = isinstance(spec, (list, tuple)), isinstance(value, (list, tuple))
    if found is None or sequences[0] != sequences[1]:
        kinds = type(spec).__name__, type(value).__name__
        raise TypeError(
            f"argument {describe(path)!r} must be a {kinds[0]}, as its input_spec is, not {kinds[1]}"
        )
    children = dict(zip(found[0], found[1], strict=True))
    if sequences[0] and len(wanted[0]) > len(children):
        raise ValueError(
            f"argument {describe(path)!r} has {len(children)} items, but input_spec has {len(wanted[0])}"
        )
    for key, item in zip(found[0] if sequences[0] else wanted[0], wanted[1], strict=False):
        if key not in children:
            raise ValueError(f"argument {describe(path)!r} has no {key!r}, which input_spec has")
        yield from _pair(item, children[key], (*path, key))


class FunctionSpec:
    """`args_name` are the parameters that may be positional, without a method's `self`.

    `dygraph_function` is the undecorated function. A pickle leaves it out, and gives None.
    """

    dygraph_function: Callable[..., Any] | None = None

    def __init__(self, function: Callable[..., Any], input_spec: Any = None, is_method: bool = False) -> None:
        if input_spec is not None and not isinstance(input_spec, (list, tuple)):
            raise TypeError(
                f"input_spec must be a list with an entry for each argument, not {type(input_spec).__name__}"
            )
        try:
            parameters = list(signature_of(function, follow_wrapped=False).parameters.values())
        except (ValueError, TypeError):
            parameters = [_Parameter("args", _Parameter.VAR_POSITIONAL)]
        positional = [p for p in parameters if p.kind <= _Parameter.POSITIONAL_OR_KEYWORD][is_method:]
        self.dygraph_function = function
        self.args_name = [p.name for p in positional]
        self.defaults = tuple(MISSING if p.default is p.empty else p.default for p in positional)
        self.positional_only = sum(p.kind == _Parameter.POSITIONAL_ONLY for p in positional)
        self._rest = next((p.name for p in parameters if p.kind == _Parameter.VAR_POSITIONAL), None)
        self._name = getattr(function, "__name__", type(function).__name__)
        self.input_spec = None if input_spec is None else map_leaves(lambda leaf: leaf, list(input_spec))
        if self.input_spec and self._rest is None and len(self.input_spec) > len(positional):
            raise ValueError(
                f"input_spec has {len(self.input_spec)} entries, "
                f"but {self._name} takes {len(positional)} arguments"
            )

    def __repr__(self) -> str:
        names = [*self.args_name, *([f"*{self._rest}"] if self._rest else [])]
        return f"<FunctionSpec of {self._name}({', '.join(names)}), input_spec={self.input_spec}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "dygraph_function"}

    @property
    def flat_input_spec(self) -> list[Any]:
        return leaves(self.input_spec or [])

    def path_of(self, position: int) -> Path:
        named = len(self.args_name)
        return (self.args_name[position],) if position < named else (self._rest or "args", position - named)

    def report_missing(self, name: str) -> Any:
        if self.args_name.index(name) < len(self.input_spec or ()):
            raise ValueError(f"{self._name}() is missing the argument {name!r}, which input_spec describes")
        raise TypeError(f"{self._name}() missing required argument: {name!r}")

    def unified_args_and_kwargs(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Moves keywords and defaults into the positional arguments. Other keywords stay."""
        given, kwargs = list(args), dict(kwargs)
        if self._rest is None and len(given) > len(self.args_name):
            raise ValueError(
                f"{self._name}() takes the arguments {self.args_name}, but got {len(given)} by position"
            )
        for name, default in zip(self.args_name[len(given) :], self.defaults[len(given) :], strict=True):
            given.append(kwargs.pop(name, default))
            if given[-1] is MISSING:
                raise ValueError(f"{self._name}() is missing the argument {name!r}")
        return tuple(given), kwargs

    def specs_by_path(self, args: Sequence[Any]) -> dict[Path, Any]:
        """Checks the arguments against input_spec, and gives its leaves."""
        specs = self.input_spec or ()
        if len(args) < len(specs):
            raise ValueError(
                f"input_spec has {len(specs)} entries, but {self._name} got {len(args)} arguments"
            )
        found = {}
        for position, (entry, argument) in enumerate(zip(specs, args, strict=False)):
            for path, spec, value in _pair(entry, argument, self.path_of(position)):
                if isinstance(spec, InputSpec):
                    check_against(spec, value, path)
                found[path] = spec
        return found

    def map_arguments(
        self, function: Callable[[Path, Any], Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        mapped = tuple(map_with_paths(function, value, self.path_of(i)) for i, value in enumerate(args))
        return mapped, {name: map_with_paths(function, value, (name,)) for name, value in kwargs.items()}

    def args_to_input_spec(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments with a named spec in place of each array: its own from input_spec, if it has one."""
        specs = self.specs_by_path(args)

        def to_spec(path: Path, value: Any) -> Any:
            spec = specs[path] if isinstance(specs.get(path), InputSpec) else value
            if isinstance(spec, (np.ndarray, np.generic)) or is_dask_array(spec):
                spec = InputSpec.from_numpy(spec)
            if not isinstance(spec, InputSpec):
                return value
            return spec._named(spec.name or name_of(path))

        return self.map_arguments(to_spec, args, kwargs)
