"""Says how an argument is to be chunked, by a mesh and a placement for each of its axes."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from megaops.core import normalize_axis
from megaops.core.evaluate import Array
from megaops.graph.input_spec import InputSpec


class ProcessMesh:
    """A list, or a list of lists, of distinct numbers. Only its shape matters: Dask places the chunks."""

    __slots__ = ("_fields",)

    def __init__(self, mesh: Any, dim_names: Sequence[str] | None = None) -> None:
        if not isinstance(mesh, (list, tuple, range, np.ndarray)):
            raise TypeError(f"mesh must be a list of ints or a list of such lists, not {type(mesh).__name__}")
        try:
            ids = np.array(mesh)
        except ValueError:
            raise ValueError(f"the rows of a mesh must have one length, but the mesh is {mesh}") from None
        if ids.ndim not in (1, 2) or not ids.size:
            raise ValueError(
                f"a mesh must have one or two axes and not be empty, but its shape is {ids.shape}"
            )
        if ids.dtype.kind not in "iu":
            raise TypeError(f"a mesh must hold ints, not {ids.dtype}")
        if ids.min() < 0 or np.unique(ids).size != ids.size:
            raise ValueError(f"a mesh must hold distinct, non-negative numbers, not {ids.tolist()}")
        names = [f"d{axis}" for axis in range(ids.ndim)] if dim_names is None else dim_names
        if not isinstance(names, (list, tuple)) or not all(isinstance(name, str) for name in names):
            raise TypeError(f"dim_names must be a list of strings, not {dim_names!r}")
        if not len(names) == len(set(names)) == ids.ndim:
            raise ValueError(f"a mesh of shape {ids.shape} needs {ids.ndim} distinct dim_names, not {names}")
        self._fields = (ids.shape, tuple(ids.ravel().tolist()), tuple(names))

    @property
    def shape(self) -> tuple[int, ...]:
        return self._fields[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def mesh(self) -> Array:
        return np.reshape(self._fields[1], self.shape)

    @property
    def dim_names(self) -> tuple[str, ...]:
        return self._fields[2]

    def __eq__(self, other: object) -> bool:
        return self._fields == other._fields if isinstance(other, ProcessMesh) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._fields)

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessMesh, (self.mesh.tolist(), self.dim_names)

    def __repr__(self) -> str:
        return f"ProcessMesh({self.mesh.tolist()}, dim_names={list(self.dim_names)})"


@dataclasses.dataclass(frozen=True)
class Shard:
    """Along this axis of the mesh, the array's axis `dim` is cut into a chunk for each position."""

    dim: int

    def __post_init__(self) -> None:
        if isinstance(self.dim, bool) or not hasattr(self.dim, "__index__"):
            raise TypeError(f"Shard takes an axis as an int, not {type(self.dim).__name__}")
        object.__setattr__(self, "dim", operator.index(self.dim))


@dataclasses.dataclass(frozen=True)
class Replicate:
    """Along this axis of the mesh, the array is not cut."""


class DistributedInputSpec(InputSpec):
    """An InputSpec whose argument is chunked, or rechunked, to match a mesh. `shape` is the global one."""

    __slots__ = ("_mesh", "_placements")
    _is_distributed = True

    def __init__(
        self,
        shape: Iterable[int | None],
        dtype: Any = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
        mesh: ProcessMesh | None = None,
        placements: Sequence[Shard | Replicate] | None = None,
    ) -> None:
        super().__init__(shape, dtype, name, stop_gradient)
        if not isinstance(mesh, ProcessMesh):
            raise TypeError(f"mesh must be a ProcessMesh, not {type(mesh).__name__}")
        placements = [Replicate()] * mesh.ndim if placements is None else placements
        if not isinstance(placements, (list, tuple)) or not all(
            isinstance(placement, (Shard, Replicate)) for placement in placements
        ):
            raise TypeError(f"placements must be a list of Shard(dim) and Replicate(), not {placements!r}")
        if len(placements) != mesh.ndim:
            raise ValueError(
                f"a mesh of shape {mesh.shape} needs {mesh.ndim} placements, not {len(placements)}"
            )
        self._mesh = mesh
        self._placements = tuple(
            Shard(normalize_axis(placement.dim, len(self.shape)))
            if isinstance(placement, Shard)
            else placement
            for placement in placements
        )

    @property
    def mesh(self) -> ProcessMesh:
        return self._mesh

    @property
    def placements(self) -> tuple[Shard | Replicate, ...]:
        return self._placements

    @property
    def local_shape(self) -> tuple[int | None, ...]:
        """The shape of the largest chunk."""
        return tuple(n and -(-n // count) for n, count in zip(self.shape, self._counts(), strict=True))

    def _counts(self) -> list[int]:
        counts = [1] * len(self.shape)
        for placement, positions in zip(self._placements, self._mesh.shape, strict=True):
            if isinstance(placement, Shard):
                counts[placement.dim] *= positions
        return counts

    def _chunks_for(self, shape: Sequence[int]) -> tuple[tuple[int, ...], ...]:
        """As even as can be, with the longer chunks first."""
        return tuple(
            tuple(n // count + (i < n % count) for i in range(count))
            for n, count in zip(shape, self._counts(), strict=True)
        )

    def _with_shape(self, shape: Sequence[int | None], shift: int) -> DistributedInputSpec:
        placements = [
            Shard(old.dim + shift) if isinstance(old, Shard) and old.dim + shift >= 0 else Replicate()
            for old in self._placements
        ]
        return DistributedInputSpec(shape, *self._fields[1:], self._mesh, placements)

    @classmethod
    def from_numpy(cls, array: Any, name: str | None = None) -> InputSpec:
        raise TypeError("an array has no mesh; call DistributedInputSpec(array.shape, array.dtype, mesh=...)")

    def batch(self, n: int | None) -> DistributedInputSpec:
        """A spec with a new first axis of length `n`, which is not sharded."""
        return self._with_shape(super().batch(n).shape, 1)

    def unbatch(self) -> DistributedInputSpec:
        """A spec without the first axis, and without any sharding of it."""
        return self._with_shape(super().unbatch().shape, -1)

    def __eq__(self, other: object) -> bool:
        return self.__reduce__() == other.__reduce__() if isinstance(other, InputSpec) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.__reduce__())

    def __reduce__(self) -> tuple[Any, ...]:
        return DistributedInputSpec, (*super().__reduce__()[1], self._mesh, self._placements)

    def __repr__(self) -> str:
        return (
            f"Distributed{super().__repr__()[:-1]}, mesh={self._mesh}, placements={list(self._placements)})"
        )
