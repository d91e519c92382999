"""The table of rules. A rule checks an op's inputs and builds its outputs from core nodes::

    @rule(ops.Reshape, inputs=(1, 2))
    def reshape(op, context, x, shape=None):
        return core.reshape(x, op.shape if shape is None else context.integers(shape))

It runs with open lengths to infer types, and again with real ones to compile. It raises TypeError,
ValueError, IndexError or OverflowError for bad input; the caller adds the op, scope and subgraph.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from megaops import locks
from megaops._opdef import OpDef
from megaops.core import Dim, Length, Node, may_equal, reshape, size_of
from megaops.core.dims import is_concrete
from megaops.core.evaluate import Array, evaluate
from megaops.core.node import CONST, MAP
from megaops.graph.subgraph import Subgraph

# An exact count, or the least and the most (None for no limit).
Count: TypeAlias = int | tuple[int, int | None]
Lowering = TypeVar("Lowering", bound=Callable[..., Node | Sequence[Node]])


class Context:
    """Gives a rule the values of those inputs that decide a shape. This one serves type inference."""

    def __init__(self) -> None:
        self._known: dict[Node, Array | None] = {}
        self._unknowns: dict[Hashable, tuple[Length, ...]] = {}
        # How many outputs the step in hand has, or None for an op that is in no graph.
        self.output_count: int | None = 0

    def known(self, x: Node) -> Array | None:
        """The value of `x` if it is small and depends on no input's data. It may hold open lengths."""
        return evaluate(x, self._known)

    def known_integers(self, x: Node) -> tuple[Length, ...] | None:
        """The elements of an integer scalar or vector, if they are known without running anything."""
        if x.dtype.kind not in "iu" and x.weak is not int:
            raise TypeError(f"a shape, length or bound must be an integer, not {x.dtype}")
        if x.ndim > 1:
            raise ValueError(f"a shape, length or bound must be a scalar or a vector, not of shape {x.shape}")
        value = self.known(x)
        return None if value is None else tuple(n if isinstance(n, Dim) else int(n) for n in value.flat)

    def integers(self, x: Node) -> tuple[Length, ...]:
        """The elements of an integer scalar or vector. If they depend on data, the program ends a stage."""
        values = self.known_integers(x)
        return self._depends_on_data(x) if values is None else values

    def integer(self, x: Node) -> Length:
        if not may_equal(size_of(x.shape), 1):
            raise ValueError(f"a length or bound must have one element, not shape {x.shape}")
        return self.integers(x if is_concrete(x.shape) else reshape(x, ()))[0]

    def call_python(
        self, function: Callable[..., Sequence[Array]], args: Sequence[Node], results: Sequence[Node]
    ) -> Sequence[Node]:
        """Has the program call `function` on the arrays of `args`, once per call and in program order.

        The rule must be registered with `effects=True`. `results` are placeholders for what the function
        returns: plain arrays, which the program only reads. An open length in one is settled by the array.
        The arguments are never overwritten or reused, and the function must not write to them. A weak one
        comes as a Python number.
        """
        return results

    def _depends_on_data(self, x: Node) -> tuple[Length, ...]:
        count = size_of(x.shape)
        if isinstance(count, Dim):
            raise ValueError("the number of entries in a shape must not be open")
        return self._unknowns.setdefault(self._formula_of(x), tuple(Dim() for _ in range(count)))

    def _formula_of(self, x: Node, depth: int = 6) -> Hashable:
        """Equal for the same arithmetic on the same values."""
        if x.kind == CONST and not x.shape:
            return x.dtype, x.array.item()
        if x.kind != MAP or not depth:
            return x
        if x.function.name in ("copy", "check") and x.shape == x.args[0].shape:
            return self._formula_of(x.args[0], depth)
        return x.function, *(self._formula_of(arg, depth - 1) for arg in x.args)


class Rule(NamedTuple):
    lower: Callable[..., Node | Sequence[Node]]
    inputs: Count | Callable[[Any], Count]
    outputs: int | Callable[[Any, int], int | None]
    effects: bool | Callable[[Any], bool]
    # For a compound op: its steps for inputs of these types, and whether a loop is among them.
    expand: Callable[[Any, Sequence[Node]], Subgraph] | None = None
    loops: bool = False

    def has_effects(self, op: OpDef) -> bool:
        return self.effects(op) if callable(self.effects) else self.effects


_rules: dict[type, Rule] = {}


def register(op_type: type[OpDef], found: Rule) -> None:
    _rules[op_type] = found


def rule(
    op_type: type[OpDef],
    *,
    inputs: Count | Callable[[Any], Count] = 1,
    outputs: int | Callable[[Any, int], int | None] = 1,
    effects: bool = False,
) -> Callable[[Lowering], Lowering]:
    """Registers a rule. `inputs` may be a function of the op, and `outputs` of the op and its input count."""

    def add(lower: Lowering) -> Lowering:
        register(op_type, Rule(lower, inputs, outputs, effects))
        return lower

    return add


def _registered_for(op: OpDef) -> Rule | None:
    for base in type(op).__mro__:
        if base in _rules:
            return _rules[base]
    return None


def rule_for(op: OpDef) -> Rule:
    if (found := _registered_for(op)) is None:
        with locks.loading:
            import megaops.compounds  # noqa: F401
        if (found := _registered_for(op)) is None:
            raise TypeError(f"{type(op).__name__} is abstract and cannot be applied")
    return found


def lower_op(op: OpDef, context: Context, inputs: Iterable[Node]) -> Sequence[Node]:
    results = rule_for(op).lower(op, context, *inputs)
    return (results,) if isinstance(results, Node) else results


def count_outputs(op: OpDef, input_count: int) -> int | None:
    """How many outputs `op` has, or None if that depends on their types.

    Raises ValueError if it does not take this many inputs.
    """
    found = rule_for(op)
    wanted = found.inputs(op) if callable(found.inputs) else found.inputs
    least, most = (wanted, wanted) if isinstance(wanted, int) else wanted
    if input_count < least or (most is not None and input_count > most):
        amount = least if least == most else f"at least {least}" if most is None else f"{least} to {most}"
        raise ValueError(f"takes {amount} input{'' if (most or least) == 1 else 's'}, not {input_count}")
    return found.outputs(op, input_count) if callable(found.outputs) else found.outputs
