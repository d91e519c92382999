"""The few questions that only the caller's bytecode can answer."""

from __future__ import annotations

import dis
import functools
import types

# How many items each call instruction takes from above the callee, besides the arguments.
_CALLS = {"CALL": 0, "PRECALL": 0, "CALL_FUNCTION": 0, "CALL_METHOD": 0, "CALL_KW": 1, "CALL_FUNCTION_KW": 1}
_USE_THE_TOP = ("LOAD_ATTR", "LOAD_METHOD", "COPY", "DUP_TOP")


@functools.lru_cache(maxsize=64)
def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _is_callee(operation: str, argument: int, above: int) -> bool:
    if operation == "CALL_FUNCTION_EX":
        return above > argument & 1  # the tuple, and perhaps the dict
    return operation in _CALLS and above >= argument + _CALLS[operation]


@functools.lru_cache(maxsize=1024)
def _is_called(code: types.CodeType, offset: int) -> bool:
    above = 0  # how many items lie on the stack above the loaded value
    resume = offset + 1
    for instruction in _instructions(code):
        operation = instruction.opname
        if instruction.offset < resume or operation in ("EXTENDED_ARG", "NOP"):
            continue
        if not above and operation in _USE_THE_TOP:
            return False
        # Every path through an argument leaves the same stack, so this takes one and skips loops.
        jumps = operation in ("JUMP_FORWARD", "FOR_ITER")
        resume = instruction.argval if jumps else resume
        after = above + dis.stack_effect(instruction.opcode, instruction.arg, jump=jumps)
        if after < 0 or (after == 0 and not (above and "JUMP_" in operation)):
            return _is_callee(operation, instruction.arg or 0, above)
        above = after
    return False


def loads_to_call(frame: types.FrameType) -> bool:
    """Whether the frame goes on to call the value that it is loading. In doubt, no."""
    return _is_called(frame.f_code, frame.f_lasti)


def loads_attribute(frame: types.FrameType, name: str) -> bool:
    """Whether the frame itself asks for `.name`, rather than something that it has called."""
    if name not in frame.f_code.co_names:
        return False
    current = [each for each in _instructions(frame.f_code) if each.offset <= frame.f_lasti][-1]
    return current.opname in ("LOAD_ATTR", "LOAD_METHOD") and current.argval == name


def line_storing(codes: list[types.CodeType], operation: str, name: str) -> tuple[str, int] | None:
    """The first line in these functions, or those inside them, that does `operation` to `name`."""
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
        for instruction in _instructions(code):
            if instruction.opname == operation and instruction.argval == name:
                line = next(line for start, end, line in code.co_lines() if start <= instruction.offset < end)
                return code.co_filename, line or code.co_firstlineno
    return None
