"""What the tests of ops share: the levels, instruction sets and threads, and ways to run an op on them."""

import contextlib

import numpy as np

from megaops import _native, get_num_threads, ops, set_num_threads

LEVELS = (0, 1, 2, 3)
ISAS = tuple(_native.available_isas())


@contextlib.contextmanager
def using_isa(name):
    before = _native.get_isa()
    _native.set_isa(name)
    try:
        yield
    finally:
        _native.set_isa(before)


@contextlib.contextmanager
def using_threads(count):
    before = get_num_threads()
    set_num_threads(count)
    try:
        yield
    finally:
        set_num_threads(before)


def compile_op(op, input_count, level, constants=None):
    """`op` as a subgraph of one step. `constants` maps positions to values that are not to be inputs."""
    constants = constants or {}
    builder = ops.SubgraphBuilder("one_step")
    operands = [
        builder.apply_const(constants[i]) if i in constants else builder.input() for i in range(input_count)
    ]
    builder.outputs(builder.apply(op, operands))
    return builder.compile(level)


def assert_fresh(outputs, inputs):
    """Outputs are plain, writable arrays that share memory with nothing else."""
    arrays = [x for x in inputs if isinstance(x, np.ndarray)]
    for i, output in enumerate(outputs):
        assert type(output) is np.ndarray
        assert output.flags.writeable and output.flags.aligned and output.dtype.isnative
        assert not any(np.shares_memory(output, other) for other in [*arrays, *outputs[:i]])
        if all(x.flags.c_contiguous for x in arrays):
            assert output.flags.c_contiguous
