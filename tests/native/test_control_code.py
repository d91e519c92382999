"""The runtime checks control code itself, so that a fault of the compiler's is an error and not a crash."""

import numpy as np
import pytest

from megaops import _native

OPCODES = {name: number for number, (name, _) in enumerate(_native.control_opcodes())}
FLOAT = np.dtype("f8")


class Owner:
    def __init__(self, control):
        self.control = control

    def specialise(self, signature):
        return self.control


def run(*steps, words=(0, 8, 16), outputs=(), writes=(), routines=()):
    """On one input of two floats, with a second buffer."""
    encoded = tuple((OPCODES.get(name, name), *operands) for name, *operands in steps)
    registers = np.array(words, np.int64).tobytes()
    tables = (), (), (), (), (), outputs, writes
    control = _native.Control(encoded, registers, 2, 1, *tables, True, None, None, (), routines)
    return _native.Runner(Owner(control)).run((np.array([1.0, 2.0]),))


def test_sound_code_runs():
    steps = ("LOAD_8", 2, 0, 1, 0), ("RESERVE", 1, 1), ("STORE_8", 2, 1, 0, 0)
    assert run(*steps, outputs=((1, FLOAT, None, ()),)) == (2.0,)


@pytest.mark.parametrize(
    ("steps", "options"),
    [
        ([(999,)], {}),
        ([("MOVE", 3, 0)], {}),
        ([("MOVE", 0, -1)], {}),
        ([("MOVE", 0)], {}),
        ([("JUMP", 2)], {}),
        ([("SWAP", 0, 2)], {}),
        ([("CHECK", 0, 0, 0, 0)], {}),
        ([("LAUNCH", 0)], {}),
        ([("ROUTINE", 0)], {}),
        ([("LOAD_8", 1, 0, 2, 0)], {}),
        ([("LOAD_8", 1, 0, 1, 0)], {"words": (0, 9)}),
        ([("STORE_1", 0, 0, 1, 0)], {"words": (0, -1)}),
        ([("STORE_8", 0, 1, 0, 0)], {}),
        ([], {"outputs": ((0, FLOAT, None, (1,)),)}),
        ([], {"outputs": ((0, FLOAT, None, (7,)),)}),
        ([], {"writes": ((0, 1),)}),
    ],
)
def test_unsound_code_is_refused(steps, options):
    with pytest.raises((ValueError, RuntimeError, SystemError), match="program"):
        run(*steps, **options)


def test_a_buffer_that_is_too_large():
    with pytest.raises(MemoryError):
        run(("RESERVE", 1, 1), words=(0, -1))


def count_true(length=2, offset=0, stride=3, buffer=0, divisions=()):
    """Of the input's bytes. The arguments are registers, which hold 0, 8, 16, 1 and -1."""
    called = _native.find_routine("count_true", _native.get_isa()), 0, False, 1, -1, (stride,), (0, 0)
    operands = (buffer, offset, 1, 0b11, (0, stride)), (1, 0, 8, 0b01, (0, 0))
    routine = called, False, 1, (3, length), operands, divisions, 0, 0
    steps, result = (("RESERVE", 1, 1), ("ROUTINE", 0)), (1, np.dtype("i8"), None, ())
    return run(*steps, words=(0, 8, 16, 1, -1), outputs=(result,), routines=(routine,))


def test_a_routine_takes_its_lengths_from_registers():
    assert count_true() == (np.count_nonzero(np.array([1.0, 2.0]).view("u1")),)


@pytest.mark.parametrize(
    "fault",
    [
        {"length": 4},
        {"length": 5},
        {"offset": 3},
        {"offset": 4},
        {"stride": 1},
        {"stride": 4},
        {"buffer": 1},
        {"buffer": 2},
        {"divisions": ((2, 1),)},
    ],
)
def test_a_routine_stays_inside_its_buffers(fault):
    with pytest.raises((ValueError, RuntimeError, SystemError), match="program"):
        count_true(**fault)
