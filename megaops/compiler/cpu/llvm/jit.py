"""Machine code, through llvmlite. That of sweeps is cached in memory by the structure of each loop body."""

from __future__ import annotations

import collections
import functools
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from megaops import locks
from megaops.compiler.cpu.llvm.ir import LoopBody, write_module
from megaops.compiler.cpu.llvm.maths import FUNCTIONS

_MAX_CACHED_BODIES = 2048
# Code generation takes about 0.2 ms a line. Past this many new ones, a program uses the interpreter's loops.
_MAX_NEW_LINES = 3000
_MATHS_LINES = 30


# Engines whose code is no longer in use. The next compilation frees them.
_retired: list[Any] = []


class _Memory:
    """Keeps machine code alive. Freeing an engine takes llvmlite's lock, which a fork must not find held."""

    def __init__(self, engine: Any) -> None:
        weakref.finalize(self, _retired.append, engine).atexit = False


class MachineCode(NamedTuple):
    address: int
    memory: _Memory


_cache: collections.OrderedDict[tuple[LoopBody, str], MachineCode] = collections.OrderedDict()


@functools.cache
def _processor(isa: str) -> tuple[Any, str, str]:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    if isa == "baseline":
        return target, "", ""
    features = binding.get_host_cpu_features()
    if isa != "avx512":
        features.update(
            (name, False) for name in features if name.startswith(("avx512", "avx10", "evex", "amx"))
        )
    return target, binding.get_host_cpu_name(), features.flatten()


def _new_machine(isa: str) -> Any:
    target, name, features = _processor(isa)
    return target.create_target_machine(name, features, opt=1, jit=True)


# A machine that has generated code holds most of a megabyte, so this one does it for all the engines.
_generator = functools.cache(_new_machine)


def _optimise(module: Any, machine: Any) -> None:
    """Nests come with their own vectors. Unrolling them gains little, and takes long."""
    from llvmlite import binding

    with binding.create_pipeline_tuning_options(speed_level=1) as tuning:
        tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
        with (
            binding.create_pass_builder(machine, tuning) as builder,
            builder.getModulePassManager() as passes,
        ):
            passes.run(module, builder)


def compile_module(text: str, names: Sequence[str], isa: str, optimises: bool) -> list[MachineCode]:
    """The code of the functions that are named. The caller holds `locks.loading`."""
    from llvmlite import binding

    while _retired:
        _retired.pop().close()
    machine = _new_machine(isa)
    with binding.create_context() as context:
        with binding.parse_assembly(text, context) as module:
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()
            if optimises:
                _optimise(module, _generator(isa))
            object_code = _generator(isa).emit_object(module)
        # An engine must start from a module, which has to go before its context does.
        with binding.parse_assembly("", context) as empty:
            engine = binding.create_mcjit_compiler(empty, machine)
            engine.remove_module(empty)
    memory = _Memory(engine)
    engine.add_object_file(binding.ObjectFileRef.from_data(object_code))
    engine.finalize_object()
    return [MachineCode(engine.get_function_address(name), memory) for name in names]


class Address:
    """That of a loop body's code, once `Batch.finish` has compiled it."""

    def __init__(self, code: MachineCode | None) -> None:
        self.code = code

    def __index__(self) -> int:
        assert self.code is not None
        return self.code.address


class Batch:
    """Loop bodies that are compiled together since each module has a fixed cost."""

    def __init__(self, isa: str) -> None:
        self.isa = isa
        self.addresses: dict[LoopBody, Address] = {}
        self.new_lines = 0

    @property
    def has_room(self) -> bool:
        return self.new_lines < _MAX_NEW_LINES

    def address_of(self, body: LoopBody) -> Address:
        if body not in self.addresses:
            self.addresses[body] = Address(_cache.get((body, self.isa)))
            # Counted even if cached, so that what is compiled never depends on what ran before.
            self.new_lines += sum(_MATHS_LINES if line[:2] in FUNCTIONS else 1 for line in body.lines)
        return self.addresses[body]

    def finish(self) -> None:
        missing = [body for body, address in self.addresses.items() if address.code is None]
        if not missing:
            return
        with locks.loading:
            names = [f"body{number}" for number in range(len(missing))]
            compiled = compile_module(write_module(missing), names, self.isa, optimises=False)
            for body, code in zip(missing, compiled, strict=True):
                _cache[body, self.isa] = self.addresses[body].code = code
            while len(_cache) > _MAX_CACHED_BODIES:
                _cache.popitem(last=False)
