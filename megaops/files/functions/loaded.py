"""A static function as a file holds it, and the callable that is made from that."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from megaops import locks
from megaops._native import MISSING
from megaops._opdef import OpDef
from megaops.capture.function_spec import Path, check_against
from megaops.files import values
from megaops.files.errors import typed
from megaops.files.functions.replay import Replay, State
from megaops.files.functions.user_types import USER_TYPE_TAGS, check_attribute_name, encode_user_type
from megaops.files.reader import Reader
from megaops.files.values import Convert, Json, look_up
from megaops.files.writer import Writer
from megaops.graph.arrays import WEAK_TYPES
from megaops.graph.input_spec import InputSpec
from megaops.graph.subgraph_op import CompiledOp
from megaops.static.attempts import Call
from megaops.static.function import StaticFunction
from megaops.trace.active import active_recorder

_Parameter = inspect.Parameter
_KINDS = {
    name: getattr(_Parameter, name.upper())
    for name in ("positional_only", "positional_or_keyword", "var_positional", "keyword_only", "var_keyword")
}


class SavedFunction(NamedTuple):
    op: CompiledOp
    signature: inspect.Signature
    doc: str | None
    input_spec: list[Any] | None
    # The specs that the trace was made for. They need not have come from input_spec.
    specs: dict[Path, InputSpec]
    # What `Replay` reads.
    call: Json
    # The instance's arrays and numbers; its read-only arrays, which the graph has as constants; and the
    # arrays and numbers of globals and closures.
    state: dict[str, Any]
    frozen: dict[str, Any]
    captured: dict[str, Any]
    # The names in `state` that a call changes.
    changed: list[str]


def encode_function(function: SavedFunction, writer: Writer) -> Json:
    def other(value: Any, part: Convert) -> Json:
        return writer.array(value) if values.is_storable_array(value) else encode_user_type(value, part)

    def described(parameter: inspect.Parameter) -> Json:
        has_default = parameter.default is not parameter.empty
        default = {"default": values.encode(parameter.default, other)} if has_default else {}
        return {"name": parameter.name, "kind": parameter.kind.name.lower(), **default}

    return {
        "signature": [*map(described, function.signature.parameters.values())],
        "doc": function.doc,
        "input_spec": values.encode(function.input_spec, other),
        "specs": values.encode(function.specs, other),
        "call": function.call,
        "state": {name: values.encode(value, other) for name, value in function.state.items()},
        "frozen": {name: writer.constant(array) for name, array in function.frozen.items()},
        "captured": {name: values.encode(value, other) for name, value in function.captured.items()},
        "changed": function.changed,
    }


def decode_signature_of(record: Json, reader: Reader) -> inspect.Signature:
    def parameter(entry: Json) -> inspect.Parameter:
        tags = {**USER_TYPE_TAGS, **reader.tags}
        default = values.decode(entry["default"], tags) if "default" in entry else _Parameter.empty
        return _Parameter(entry["name"], look_up(_KINDS, entry["kind"], "kind of parameter"), default=default)

    return inspect.Signature([*map(parameter, typed(record["signature"], list, "the signature"))])


def decode_function(record: Json, op: OpDef, reader: Reader) -> SavedFunction:
    def decode(value: Json) -> Any:
        return values.decode(value, {**USER_TYPE_TAGS, **reader.tags})

    def named(key: str, convert: Convert) -> dict[str, Any]:
        entries = typed(record[key], dict, f"the function's {key}")
        return {check_attribute_name(name): convert(value) for name, value in entries.items()}

    specs = typed(decode(record["specs"]), dict, "the specs")
    return SavedFunction(
        typed(op, CompiledOp, "a function's op"),
        decode_signature_of(record, reader),
        None if record["doc"] is None else typed(record["doc"], str, "the docstring"),
        decode(record["input_spec"]),
        {path: typed(spec, InputSpec, "a spec") for path, spec in specs.items()},
        record["call"],
        named("state", decode),
        named("frozen", lambda value: typed(reader.constant(value), np.ndarray, "a read-only parameter")),
        named("captured", decode),
        [typed(name, str, "a name") for name in typed(record["changed"], list, "the changed names")],
    )


class StateView(Mapping[str, Any]):
    """Some of a loaded function's state, as it is now. Assigning to a name takes effect on the next call."""

    def __init__(
        self, state: State, names: list[str], kinds: tuple[type, ...], frozen: dict[str, Any]
    ) -> None:
        self._state, self._names, self._kinds, self._frozen = state, dict.fromkeys(names), kinds, frozen

    def _holder(self) -> Any:
        recorder = active_recorder()
        return self._state if recorder is None else recorder.environment.wrap_constant(self._state)

    def _holds(self, name: str) -> bool:
        return name in self._names and isinstance(vars(self._state).get(name), self._kinds)

    def __iter__(self) -> Iterator[str]:
        return iter([*filter(self._holds, self._names), *self._frozen])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> Any:
        return getattr(self._holder(), name) if self._holds(name) else self._frozen[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name in self._frozen:
            raise ValueError(f"{name!r} was read-only when it was saved, so it is a constant of the graph")
        if not self._holds(name):
            raise KeyError(name)
        if not isinstance(value, self._kinds):
            wanted = "an array" if np.ndarray in self._kinds else "a number"
            raise TypeError(f"{name!r} must be {wanted}, not {value.__class__.__name__}")
        setattr(self._holder(), name, value)

    def __repr__(self) -> str:
        return repr(dict(self))


class LoadedFunction(StaticFunction):
    """`parameters` has the instance's arrays that are only read, and `buffers` those that are written.

    `numbers` has its numbers that are not constants of the graph, such as a count of steps.
    """

    def __init__(self, saved: SavedFunction) -> None:
        state, body = State(**saved.state), Replay(saved.call, saved.op, saved.signature, saved.captured)
        super().__init__(body, saved.input_spec, saved.op.gopt_level, state)
        self.__signature__, self.__doc__ = saved.signature, saved.doc
        # Arrays that are replaced later must not be kept alive here.
        self._saved = saved._replace(state={}, captured={})
        self._kept_instance, self._body = state, body
        unchanged = [name for name in saved.state if name not in saved.changed]
        self.parameters = StateView(state, unchanged, (np.ndarray,), saved.frozen)
        self.buffers = StateView(state, saved.changed, (np.ndarray,), {})
        self.numbers = StateView(state, [*unchanged, *saved.changed], (*WEAK_TYPES, np.generic), {})

    def _as_saved(self) -> SavedFunction:
        return self._saved._replace(state=vars(self._kept_instance), captured=vars(self._body.captured))

    def __repr__(self) -> str:
        return f"<loaded function {self._saved.op.name}{self._saved.signature}>"

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        with locks.loading:
            from megaops.files.pickles import reduce

        return reduce(self._as_saved(), operator.index(protocol))

    @property
    def code(self) -> str:
        """A listing of the graph, since a file holds no source."""
        return str(self._saved.op)

    def _complete_specs(self, call: Call, specs: Mapping[Path, Any]) -> Mapping[Path, Any]:
        """The saved specs keep lengths open even if they were given to get_concrete_program."""
        merged = dict(specs)

        def note(path: Path, value: Any) -> Any:
            spec = self._saved.specs.get(path)
            if spec is not None and specs.get(path, MISSING) is MISSING:
                check_against(spec, value, path)
                merged[path] = spec
            return value

        self.function_spec.map_arguments(note, call.args, call.kwargs)
        return merged
