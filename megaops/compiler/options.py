"""What a compilation is for: the signature of its inputs, and which passes do anything."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from megaops.core.node import DType

# For each input: its dtype, its Python type if it is weak, its shape, and its strides in elements.
Signature: TypeAlias = tuple[tuple[DType, type | None, tuple[int, ...], tuple[int, ...]], ...]


class Options(NamedTuple):
    """The passes see these switches, and never a level."""

    isa: str
    # Fold constants, and merge equal nodes.
    simplify: bool
    # Let temporaries that are not alive together share memory.
    reuse_memory: bool
    # Run matrix products in our own routine, on packed constants.
    own_products: bool
    # Let statements share sweeps, and tasks share tiles.
    fuse: bool
    # Make one loop call of two operations.
    pair: bool
    # Compile to machine code at once.
    llvm: bool
    # Start on the interpreter, and compile to machine code once that will pay.
    tiers: bool

    @classmethod
    def for_level(cls, level: int, isa: str) -> Options:
        return cls(
            isa,
            simplify=level >= 1,
            reuse_memory=level >= 1,
            own_products=level >= 2,
            fuse=level >= 2,
            pair=level >= 2,
            llvm=level >= 3,
            tiers=level == 2,
        )
