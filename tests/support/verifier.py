"""Checks what each of the compiler's passes leaves. Every program that the tests compile goes through it."""

from megaops.compiler import pipeline
from megaops.core.node import MAP
from megaops.core.verify import verify_nodes


def verify_sweeps(sweeps):
    done = set()
    for sweep in sweeps:
        for statement in sweep.statements:
            assert statement.sweep is sweep and statement not in done
        done.update(sweep.statements)
        assert all(done.issuperset(statement.after) for statement in sweep.statements)


def verify_task(task):
    assert all(len(access.strides) == len(task.dims) for access in task.accesses)
    for number, operation in enumerate(task.operations, len(task.accesses)):
        assert all(0 <= arg < number for arg in operation.args)
    for store in task.stores:
        assert task.accesses[store.access].writes
        assert 0 <= store.value < len(task.accesses) + len(task.operations)


def verify_bounds(task):
    for access in task.accesses if 0 not in task.dims and task.routine is None else ():
        if access.buffer.is_temporary:
            reaches = [stride * (n - 1) for n, stride in zip(task.dims, access.strides, strict=True)]
            assert access.offset + sum(min(reach, 0) for reach in reaches) >= 0
            assert access.offset + sum(max(reach, 0) for reach in reaches) < access.buffer.size


class Verifier:
    """An observer, which passes on what it sees to another. The executor checks the program itself."""

    def __init__(self, other=None):
        self.other, self.passes, self.nodes = other, [], set()

    def after_pass(self, name, result):
        self.passes.append(name)
        if name in ("lower", "merge_updates", "simplify", "insert_copies"):
            verify_nodes(result)
            self.nodes = set(result)
        elif name == "choose_materialized":
            assert all(node.kind == MAP and node in self.nodes for node in result)
        elif name == "fuse":
            verify_sweeps(result)
        elif name == "lay_out":
            for task in result:
                verify_task(task)
                verify_bounds(task)
        elif name == "tile":
            for kernel in result:
                for task in kernel.tasks:
                    verify_task(task)
                    assert task.tile_length * kernel.tile_count >= task.dims[task.tiled_dim]
        else:
            assert name == "emit"
        if self.other is not None:
            self.other.after_pass(name, result)


def compile_verified(nodes, outputs, writes, signature, options, observer=None):
    return pipeline.compile_nodes(nodes, outputs, writes, signature, options, Verifier(observer))
