"""Static functions over Dask arrays. Dask schedules, moves, spills and retries; this package only plans.

For `lambda x: x - x.mean(0)` on chunks of rows:

    propagate   finds which axes of each value are sharded, and that the mean has partial results
    partition   cuts there: one partition sums each chunk, and a later one subtracts
    local_ops   writes each partition as one compiled op on chunks
    graphs      gives Dask a task for each partition and chunk, and a tree that adds the partial results up
"""

try:
    import dask.array  # noqa: F401
except ImportError as error:
    raise ImportError("megaops.distributed needs Dask: install megaops with the 'dask' extra") from error

from megaops.distributed.specs import DistributedInputSpec, ProcessMesh, Replicate, Shard

__all__ = ["DistributedInputSpec", "ProcessMesh", "Replicate", "Shard"]
