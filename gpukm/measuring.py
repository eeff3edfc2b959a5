"""How near a fit comes to what its machine can do."""

from typing import NamedTuple

from gpukm.backends.seam import Backend
from gpukm.dataset import Dataset
from gpukm.lloyd import lloyd
from gpukm.partition import Partition
from gpukm.sources import Array, Source, Space

READS_OF_X = 3
"""To code it, to form the first sums and to count the SSE."""


class Floor(NamedTuple):
    """The seconds that a fit's products alone would take at the ceiling, and that its traffic with memory would."""

    compute: float
    memory: float


def floor(backend: Backend, source: Source, centres: Array, updates: int) -> Floor:
    """For Euclidean updates from these centres, counting only the work that the bounds leave."""

    def count() -> Floor:
        data = Dataset(source, Space.of(source.dtype, "euclidean"), len(centres), backend)
        partition = Partition(data, data.as_centres(centres))
        passes = [(partition.effort(), READS_OF_X * data.n)]
        passes += [(partition.effort(), partition.n_moved) for _ in lloyd(partition, updates)]
        traffic = sum(effort.bytes + rows * data.d * source.dtype.itemsize for effort, rows in passes)
        ceilings = backend.ceilings(data.index)
        return Floor(sum(effort.products for effort, _ in passes) / ceilings.products, traffic / ceilings.bytes)

    return backend.run(count)
