"""Core nodes, and the elementwise arithmetic on them, which follows NumPy 2's type rules."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from megaops.core.dims import Dim, Length, Shape, broadcast_shapes, check_shape
from megaops.core.index_map import IndexMap

if TYPE_CHECKING:
    from megaops.core.routines import Routine

DType: TypeAlias = np.dtype[Any]

# The kinds of node, with what `attr` holds for each.
INPUT = "input"  # its position
CONST = "const"  # an array
MAP = "map"  # a Function, applied to arguments that broadcast
VIEW = "view"  # an IndexMap
RESHAPE = "reshape"  # None; only where axes merge, which no IndexMap can say
REDUCE = "reduce"  # the ufunc; the axes are those where the result has length 1
CONCAT = "concat"  # the axis
UPDATE = "update"  # the IndexMap of the region of args[0] that args[1] replaces
ROUTINE = "routine"  # a Routine; the node is its first result
RESULT = "result"  # the position of a further result of the routine args[0]

BOOL, INT64, UINT64, FLOAT32, FLOAT64 = map(np.dtype, ("bool", "int64", "uint64", "float32", "float64"))
_DTYPES = {
    dtype: dtype
    for dtype in map(
        np.dtype, ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16")
    )
}
_COMPARISONS = frozenset({np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal})


class FromStep(Protocol):
    """The step that a node was lowered from. As text, it is what an error's message starts with."""

    @property
    def source(self) -> tuple[str, int] | None: ...


# A text for what comes from no step, and None until the node is in a list.
Origin: TypeAlias = FromStep | str | None


class Fault(NamedTuple):
    """The error to raise when a check fails while a program runs."""

    error: type[Exception]
    message: str


class Function(NamedTuple):
    """An elementwise function: a ufunc, or one of the runtime's own such as "cast" and "where"."""

    name: str
    results: tuple[DType, ...]
    ufunc: np.ufunc | None = None
    pick: int = 0
    fault: Fault | None = None


def _operator(function: np.ufunc, reflected: bool = False) -> Callable[[Node, Any], Node]:
    return (lambda a, b: ufunc(function, b, a)) if reflected else (lambda a, b: ufunc(function, a, b))


class Node:
    """An array that a program will compute. Operators and NumPy's ufuncs build further nodes.

    `==` is identity, so use `np.equal`. `weak` is int, float or complex for a Python scalar, whose
    `dtype` then only says how it is held.
    """

    __slots__ = ("args", "attr", "dtype", "kind", "origin", "shape", "weak")
    # `attr` under its type, for the kinds that have one of these.
    array: NDArray[Any]
    function: Function
    index_map: IndexMap
    routine: Routine

    def __init__(
        self,
        kind: str,
        args: tuple[Node, ...],
        attr: Any,
        shape: Shape,
        dtype: DType,
        weak: type | None = None,
    ) -> None:
        self.kind = kind
        self.args = args
        self.attr = attr
        self.shape = shape
        self.dtype = dtype
        self.weak = weak
        self.origin: Origin = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def with_args(self, args: tuple[Node, ...]) -> Node:
        if args == self.args:
            return self
        node = Node(self.kind, args, self.attr, self.shape, self.dtype, self.weak)
        node.origin = self.origin
        return node

    def __repr__(self) -> str:
        return f"<{self.function.name if self.kind == MAP else self.kind} {self.dtype}{list(self.shape)}>"

    def __array_ufunc__(self, function: np.ufunc, method: str, *args: Any) -> Any:
        return ufunc(function, *args) if method == "__call__" else NotImplemented

    def __neg__(self) -> Node:
        return ufunc(np.negative, self)

    def __invert__(self) -> Node:
        return ufunc(np.invert, self)

    __add__, __radd__ = _operator(np.add), _operator(np.add, True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, True)
    __and__, __or__ = _operator(np.bitwise_and), _operator(np.bitwise_or)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)


# The same slot under each name, so that reading one costs no call.
for _name in ("array", "function", "index_map", "routine"):
    setattr(Node, _name, vars(Node)["attr"])


def overwrites(node: Node) -> bool:
    """Whether the node takes over the memory of its first argument."""
    return node.kind == UPDATE or (node.kind == ROUTINE and node.routine.target is not None)


def supported_dtype(dtype: Any) -> DType:
    """The native form of a dtype that programs can hold."""
    found = _DTYPES.get(dtype)
    if found is None:
        found = _DTYPES.get(np.dtype(dtype).newbyteorder("="))
        if found is None:
            raise TypeError(
                f"dtype must be bool, an integer, float16/32/64 or complex64/128, not {np.dtype(dtype)}"
            )
    return found


def placeholder(shape: Shape, dtype: DType, weak: type | None = None, position: int | None = None) -> Node:
    """A value of which only the type is known."""
    return Node(INPUT, (), position, shape, dtype, weak)


def const(value: Any, dtype: Any = None) -> Node:
    """A known value. Without a dtype, a Python number is weak. Lengths in it may be open."""
    weak = type(value) if dtype is None and type(value) in (int, float, complex) else None
    if weak is int:
        dtype = INT64 if -(1 << 63) <= value < 1 << 63 else UINT64 if 0 <= value < 1 << 64 else FLOAT64
    elif isinstance(value, Dim) or (isinstance(value, (tuple, list)) and Dim in map(type, value)):
        lengths = np.array(value, object)
        return Node(
            CONST,
            (),
            lengths,
            lengths.shape,
            np.dtype(dtype or INT64),
            None if dtype or lengths.ndim else int,
        )
    array = np.asarray(value, dtype)
    return Node(CONST, (), array, array.shape, supported_dtype(array.dtype), weak)


def arange(length: Length) -> Node:
    if isinstance(length, Dim):
        return placeholder((length,), INT64)
    check_shape((length,))
    return const(np.arange(length, dtype=INT64))


def as_node(value: Any) -> Node:
    return value if type(value) is Node else const(value)


def strong(x: Node) -> Node:
    """`x` as an array: a Python scalar takes the dtype that `np.asarray` would give it."""
    if x.weak is None:
        return x
    return cast(x, INT64 if x.weak is int and x.dtype == FLOAT64 else x.dtype)


def result_type(*operands: Any) -> DType:
    nodes = map(as_node, operands)
    return np.result_type(*(node.weak() if node.weak else node.dtype for node in nodes))


def _elementwise(function: Function, *args: Node) -> Node:
    shape = args[0].shape if len(args) == 1 else broadcast_shapes(*[arg.shape for arg in args])
    return Node(MAP, args, function, shape, function.results[function.pick])


def copy(x: Node) -> Node:
    """The same value as a node of its own, which can be given its own memory."""
    node = _elementwise(Function("copy", (x.dtype,)), x)
    node.origin = x.origin
    return node


def checked(x: Node, ok: Node, error: type[Exception], message: str) -> Node:
    """`x`, broadcast with `ok`; computing it raises `error(message)` if any of `ok` is false."""
    return _elementwise(Function("check", (x.dtype,), fault=Fault(error, message)), x, ok)


def cast(x: Any, dtype: Any) -> Node:
    """As `astype`, except that a Python int that does not fit raises OverflowError."""
    x, dtype = as_node(x), supported_dtype(dtype)
    if x.weak is None:
        return x if x.dtype == dtype else _elementwise(Function("cast", (dtype,)), x)
    narrows = x.weak is int and dtype.kind in "iu" and x.dtype != dtype
    if x.kind == CONST and x.array.dtype != object:
        if narrows:
            return const(x.weak(x.array), dtype)
        if x.dtype == dtype:
            return Node(CONST, (), x.attr, (), dtype)
        with np.errstate(all="ignore"):
            return const((x.array.real if dtype.kind in "iuf" else x.array).astype(dtype))
    held = _elementwise(Function("copy", (x.dtype,)), x)
    if narrows:
        limits = np.iinfo(dtype)
        fits = const(False) if x.dtype == FLOAT64 else (held >= limits.min) & (held <= limits.max)
        held = checked(held, fits, OverflowError, f"a Python integer is out of bounds for {dtype}")
    return cast(held, dtype)


def where(condition: Any, x: Any, y: Any) -> Node:
    x, y = as_node(x), as_node(y)
    dtype = result_type(x, y)
    return _elementwise(Function("where", (dtype,)), cast(condition, BOOL), cast(x, dtype), cast(y, dtype))


def own_function(name: str, x: Node, dtype: DType | None = None) -> Node:
    """One of the runtime's functions that NumPy has no ufunc for.

    These are real and imag, and for float32 or float64, erf, erfc, erfinv, erfcinv and is_used.
    """
    return _elementwise(Function(name, (dtype or x.dtype,)), x)


@functools.lru_cache(maxsize=4096)
def _resolve(function: np.ufunc, types: tuple[Any, ...]) -> tuple[tuple[DType, ...], Function]:
    if len(types) != function.nin:
        raise ValueError(f"{function.__name__} takes {function.nin} inputs, not {len(types)}")
    try:
        resolved = function.resolve_dtypes(types + (None,) * function.nout)
    except TypeError:
        names = ", ".join(getattr(kind, "__name__", None) or str(kind) for kind in types)
        raise TypeError(f"{function.__name__} does not take inputs of dtype ({names})") from None
    dtypes = tuple(map(supported_dtype, resolved))
    return dtypes[: function.nin], Function(function.__name__, dtypes[function.nin :], function)


def _comparable(x: Node, other: Node) -> Node:
    """A Python int is compared by value, even with an integer dtype that cannot hold it."""
    if x.weak is not int or (other.dtype.kind not in "iu" and other.weak is not int):
        return x
    if x.dtype == FLOAT64:
        # Past 64 bits. Doubling keeps it clear of the values that round to the ends of the range.
        return cast(x, FLOAT64) * 2.0
    if x.kind == CONST and x.array.dtype != object and other.weak is None:
        limits = np.iinfo(other.dtype)
        if limits.min <= int(x.array) <= limits.max:
            return x
    return cast(x, x.dtype)


def ufunc(function: np.ufunc, *operands: Any) -> Any:
    """Applies an elementwise ufunc. The result is a node, or a tuple of them if it has several."""
    args = [x if type(x) is Node else const(x) for x in operands]
    if function in _COMPARISONS and len(args) == 2:
        args = [_comparable(args[0], args[1]), _comparable(args[1], args[0])]
    if all(x.weak for x in args):
        args = [cast(x, x.dtype) if x.dtype != FLOAT64 or x.weak is float else strong(x) for x in args]
    # The type of a weak scalar equals a dtype, but hashes differently, so the cache tells them apart.
    dtypes, resolved = _resolve(function, tuple([x.weak or x.dtype for x in args]))
    args = [
        x if x.dtype is dtype and not x.weak else cast(x, dtype)
        for x, dtype in zip(args, dtypes, strict=True)
    ]
    if function is np.power and dtypes[1].kind == "i":
        # NumPy's loop would take the GIL to raise this.
        base, exponent = args
        message = "integers to negative integer powers are not allowed"
        args = [base, checked(exponent, exponent >= 0, ValueError, message)]
    if function.nout == 1:
        return _elementwise(resolved, *args)
    return tuple(_elementwise(resolved._replace(pick=pick), *args) for pick in range(function.nout))


def append_new(roots: Iterable[Node], nodes: list[Node], origin: Origin) -> None:
    """Lists the nodes that have no origin yet, arguments first, and gives them this one."""
    pending = list(roots)
    while pending:
        node = pending[-1]
        if node.origin is None:
            for arg in node.args:
                if arg.origin is None:
                    pending.append(arg)
            if pending[-1] is not node:
                continue
            node.origin = origin
            nodes.append(node)
        pending.pop()
