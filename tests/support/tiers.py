"""Brings about, in a short run, what only a long one would: machine code, and turns on several threads.

Also shows what a function is compiled to.
"""

import contextlib
from unittest import mock

import numpy as np

from megaops import _native
from megaops.compiler import pipeline
from megaops.compiler.control import forks, promotion, schedule
from megaops.reports.walk import subject_of
from tests.support.levels import using_threads


def promoting_after(steps):
    return mock.patch.multiple(
        promotion, FIRST_PATIENCE=steps, LATER_PATIENCE=steps, LOADING_STEPS=0, _PATIENCE_FOR_A_STEP=0
    )


@contextlib.contextmanager
def always_sharing():
    with mock.patch.object(forks, "_LEAST_STEPS", 0), mock.patch.object(schedule, "_UNTIMED", 1.0):
        with using_threads(3):
            yield


def compiled(function, *args):
    """A runner of its own, the arguments that it takes, and its program for them."""
    subject = subject_of(function, args, {})
    runner = _native.Runner(subject.specialiser)
    return runner, subject.inputs, runner.program_for(subject.inputs)


@contextlib.contextmanager
def emitted_programs():
    """Collects the summary and the kernels of each program that is compiled meanwhile."""
    emit, emitted = pipeline.emit, []

    def spy(kernels, *rest, **options):
        program = emit(kernels, *rest, **options)
        emitted.append((program.summary, kernels))
        return program

    with mock.patch.object(pipeline, "emit", spy):
        yield emitted


def opcodes_of(function, *args):
    return [instruction.name for instruction in compiled(function, *args)[2].summary]


def bits_of(value):
    """The sign and the payload of a NaN may differ between the tiers."""
    if isinstance(value, (tuple, list)):
        return [*map(bits_of, value)]
    value = np.asarray(value)
    return np.where(value == value, value, np.nan if value.dtype.kind == "f" else value).tobytes()
