"""The few questions that only the caller's bytecode can answer."""

from __future__ import annotations

import dis
import functools
import itertools
import sys
import types
import weakref

# How many items each call instruction takes from above the callee, besides the arguments.
_CALLS = {"CALL": 0, "PRECALL": 0, "CALL_FUNCTION": 0, "CALL_METHOD": 0, "CALL_KW": 1, "CALL_FUNCTION_KW": 1}
# Rewriting adds a `try` to each side and body. So for such code, these are the lines inside the user's own
# `try` and `with` blocks, and those inside the ones that may catch an error.
USERS_BLOCKS: weakref.WeakKeyDictionary[types.CodeType, tuple[frozenset[int], frozenset[int]]]
USERS_BLOCKS = weakref.WeakKeyDictionary()
_USE_THE_TOP = ("LOAD_ATTR", "LOAD_METHOD", "COPY", "DUP_TOP", "GET_ITER")


@functools.lru_cache(maxsize=64)
def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _is_callee(operation: str, argument: int, above: int) -> bool:
    if operation == "CALL_FUNCTION_EX":
        # The tuple, and perhaps the dict. Since 3.14 something always stands for that.
        return above > (argument & 1 or sys.version_info >= (3, 14))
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
        # Every path through an argument leaves the same stack, so this takes each jump forwards, and so
        # skips loops.
        jumps = ("JUMP" in operation or operation == "FOR_ITER") and instruction.argval > instruction.offset
        resume = instruction.argval if jumps else resume
        after = above + dis.stack_effect(instruction.opcode, instruction.arg, jump=jumps)
        # A test, and the `a` of `a or b`, are dropped with nothing in their place.
        only_drops = above and ("JUMP_" in operation or operation == "POP_TOP")
        if after < 0 or (after == 0 and not only_drops):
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


@functools.lru_cache(maxsize=1024)
def _protected_ranges(code: types.CodeType) -> list[tuple[int, int]]:
    """The offsets that a `try` or a `with` covers."""
    if sys.version_info >= (3, 11):
        if not code.co_exceptiontable:
            return []
        entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
        # Since 3.12 a generator or a comprehension has an entry of its own, which leads to no handler.
        starts = {each.offset for each in _instructions(code) if each.opname == "PUSH_EXC_INFO"}
        return [(entry.start, entry.end) for entry in entries if entry.target in starts]
    setups = ("SETUP_FINALLY", "SETUP_WITH")
    return [(each.offset, each.argval) for each in _instructions(code) if each.opname in setups]


@functools.lru_cache(maxsize=1024)
def catches_errors(code: types.CodeType) -> bool:
    """Whether it, or a function inside it, has a `try` or a `contextlib.suppress`."""
    if "suppress" in code.co_names or any(
        catches_errors(inner) for inner in code.co_consts if type(inner) is types.CodeType
    ):
        return True
    names = [each.opname for each in _instructions(code)] if _protected_ranges(code) else []
    return "SETUP_FINALLY" in names or names.count("PUSH_EXC_INFO") > names.count("WITH_EXCEPT_START")


def is_protected(frame: types.FrameType | None, by_except: bool = False) -> bool:
    """Whether traced code, in this frame or one that led to it, is inside a `try` or a `with`."""
    while frame is not None:
        code = frame.f_code
        if type(frame.f_globals) is not dict and (blocks := USERS_BLOCKS.get(code)) is not None:
            if frame.f_lineno in blocks[by_except]:
                return True
        elif type(frame.f_globals) is not dict and (not by_except or catches_errors(code)):
            if any(start <= frame.f_lasti < end for start, end in _protected_ranges(code)):
                return True
        frame = frame.f_back
    return False


@functools.lru_cache(maxsize=1024)
def identity_tests(code: types.CodeType) -> tuple[dis.Instruction, ...]:
    """What comes just before each `is` and each class pattern, in it or inside it, but for `is None`."""
    found = [
        test for inner in code.co_consts if type(inner) is types.CodeType for test in identity_tests(inner)
    ]
    if any(dis.opmap[name] in code.co_code[::2] for name in ("IS_OP", "MATCH_CLASS")):
        for before, instruction in itertools.pairwise(_instructions(code)):
            is_none = before.opname in ("LOAD_CONST", "LOAD_COMMON_CONSTANT") and before.argval is None
            if instruction.opname in ("IS_OP", "MATCH_CLASS") and not is_none:
                found.append(before)
    return tuple(found)


@functools.lru_cache(maxsize=1024)
def formats_with_percent(code: types.CodeType) -> bool:
    if any(formats_with_percent(inner) for inner in code.co_consts if type(inner) is types.CodeType):
        return True
    return any(type(text) is str and "%" in text for text in code.co_consts) and any(
        each.argrepr == "%" or each.opname == "BINARY_MODULO" for each in _instructions(code)
    )


@functools.lru_cache(maxsize=1024)
def has_loop(code: types.CodeType) -> bool:
    return any(
        each.opname == "FOR_ITER" or ("JUMP" in each.opname and each.argval <= each.offset)
        for each in _instructions(code)
    ) or any(has_loop(each) for each in code.co_consts if type(each) is types.CodeType)


@functools.lru_cache(maxsize=1024)
def has_sequence_pattern(code: types.CodeType) -> bool:
    return any(each.opname == "MATCH_SEQUENCE" for each in _instructions(code)) or any(
        has_sequence_pattern(each) for each in code.co_consts if type(each) is types.CodeType
    )
