"""Finds the arguments that would give the same answer in another form, which a loaded function can then take.

The forms are a dict in another order, a list for a tuple or the reverse, and an int for a float.
"""

from __future__ import annotations

import dis
import functools
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from megaops import _opdef
from megaops.capture.captures import Captures
from megaops.capture.copied_containers import is_copied
from megaops.graph.subgraph import Step
from megaops.trace.recorder import Recorder
from megaops.trace.scopes import Variable

_TYPE_TESTS = frozenset({"isinstance", "type", "__class__", "hasattr", "result_type", "can_cast"})
_MOVING = (_opdef.Identity, _opdef.StopGradient, _opdef.Broadcast, _opdef.Reshape, _opdef.TypeCvt)


@functools.lru_cache(maxsize=1024)
def _tests_types(code: types.CodeType) -> bool:
    return (
        not _TYPE_TESTS.isdisjoint(code.co_names)
        or dis.opmap["MATCH_CLASS"] in code.co_code[::2]
        or any(_tests_types(inner) for inner in code.co_consts if type(inner) is types.CodeType)
    )


def _stays_integer(step: Step, integers: set[int], recorder: Recorder) -> bool | None:
    """Whether its result would be integer if these inputs were. None if it might then have other values."""
    op: Any = step.op
    if type(op) is _opdef.GetVarShape or (type(op) is _opdef.TypeCvt and op.dtype != np.float64):
        return False
    if type(op) in _MOVING:
        return True
    if type(op) is _opdef.SetSubtensor and step.inputs[0] not in integers:
        return False
    if type(op) not in (_opdef.Ufunc, _opdef.PythonArithmetic, _opdef.Where):
        return None
    ufunc = getattr(op, "ufunc", None)
    operands = step.inputs if ufunc else step.inputs[1:]
    others = [recorder.variables[number].node for number in operands if number not in integers]
    if ufunc is np.divide or any(node.dtype.kind in "fc" for node in others):
        return False
    if recorder.variables[step.outputs[0]].node.dtype.kind == "b":
        return False
    if not all(node.weak for node in others):
        return None  # an integer array could wrap around
    return ufunc is None or any(loop.endswith("l") for loop in ufunc.types)


def _floats_may_be_ints(integers: set[int], recorder: Recorder, outputs: Sequence[Variable]) -> bool:
    for step in recorder.steps:
        if not integers.isdisjoint(step.inputs):
            if (stays := _stays_integer(step, integers, recorder)) is None:
                return False
            integers.update(step.outputs if stays else ())
    return integers.isdisjoint(variable.number for variable in outputs)


def _containers_of_floats(captures: Captures) -> Iterator[tuple[Any, ...]]:
    """Their paths. A tuple and a list differ as an index, which a float array cannot be part of."""
    for given in captures.inputs:
        if given.is_array and given.spec.dtype.kind in "fc" and (path := given.source.path):
            yield from (path[:length] for length in range(len(path)))


def convertible_registers(captures: Captures, outputs: Sequence[Variable]) -> frozenset[int]:
    arguments = [(source, made) for source, made in captures.containers if source.path]
    found = {
        source.register
        for source, made in arguments
        if is_copied(made) and issubclass(made._base, dict) and not made._was_iterated
    }
    floats = [
        given
        for given in captures.inputs
        if given.source.path and type(given.source.value) is float and given.traced._number is not None
    ]
    sequences = [source for source, _ in arguments if type(source.value) in (list, tuple)]
    if not (floats or sequences) or captures.tests_types or any(map(_tests_types, captures.functions.codes)):
        return frozenset(found)
    paths = set(_containers_of_floats(captures))
    found.update(source.register for source in sequences if source.path in paths)
    if floats and _floats_may_be_ints(
        {given.variable.number for given in floats}, captures.recorder, outputs
    ):
        numbers = {given.source.register: given.traced._number for given in floats}
        found.update(register for register, x in numbers.items() if x and not x.is_specialised)
    return frozenset(found)
