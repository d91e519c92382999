"""Brings about, in a short run, what only a long one would: machine code, and turns on several threads."""

import contextlib
from unittest import mock

import numpy as np

from megaops import _native, get_num_threads, set_num_threads
from megaops.compiler.control import forks, promotion, schedule
from megaops.reports.walk import subject_of


def promoting_after(steps):
    return mock.patch.multiple(
        promotion, FIRST_PATIENCE=steps, LATER_PATIENCE=steps, LOADING_STEPS=0, _PATIENCE_FOR_A_STEP=0
    )


@contextlib.contextmanager
def always_sharing(threads=3):
    before = get_num_threads()
    set_num_threads(threads)
    try:
        with mock.patch.object(forks, "_LEAST_STEPS", 0), mock.patch.object(schedule, "_UNTIMED", 1.0):
            yield
    finally:
        set_num_threads(before)


def compiled(function, *args):
    """A runner of its own, the arguments that it takes, and its program for them."""
    subject = subject_of(function, args, {})
    runner = _native.Runner(subject.specialiser)
    return runner, subject.inputs, runner.program_for(subject.inputs)


def opcodes_of(function, *args):
    return [instruction.name for instruction in compiled(function, *args)[2].summary]


def bits_of(value):
    """The sign and the payload of a NaN may differ between the tiers."""
    if isinstance(value, (tuple, list)):
        return [*map(bits_of, value)]
    value = np.asarray(value)
    return np.where(value == value, value, np.nan if value.dtype.kind == "f" else value).tobytes()
