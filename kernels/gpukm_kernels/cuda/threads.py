"""Dividing rows among threads, and the shared scalar logic compiled for them.

Work on whole rows goes to *teams* of eight lanes, one for each partial sum of the reference distance. A warp's four
teams stay in step: past the last row they repeat it.
"""

from typing import Any

from numba_cuda_mlir import cuda
from numba_cuda_mlir.types import int32, int64

from gpukm_kernels import scalar
from gpukm_kernels.cuda import primitives
from gpukm_kernels.cuda.compiler import device
from gpukm_kernels.cuda.records import THREADS, Listing
from gpukm_kernels.scalar.exact import PARTS

draws, error, exact, fuzzy, heap, mapping, metrics, silhouette = (
    scalar.bind(name, device, primitives) for name in scalar.MODULES
)

WARP = -1
"""The mask of all 32 lanes."""


@device
def thread() -> int:
    return int64(cuda.blockIdx.x) * THREADS + cuda.threadIdx.x


@device
def thread_count() -> int:
    return int64(cuda.gridDim.x) * THREADS


@device
def team() -> int:
    return thread() >> 3


@device
def team_count() -> int:
    return thread_count() >> 3


@device
def part() -> int:
    """This lane's place in its team."""
    return int64(cuda.threadIdx.x & PARTS - 1)


@device
def team_lanes() -> Any:
    """The mask of this team's lanes."""
    return int32(255 << (cuda.threadIdx.x & 24))


@device
def warp_has_work(at: int, n: int) -> bool:
    return at & -4 < n


@device
def team_sum(value: Any, lanes: int) -> Any:
    """((0+4)+(2+6)) + ((1+5)+(3+7)), in every lane."""
    value += cuda.shfl_xor_sync(lanes, value, 4)
    value += cuda.shfl_xor_sync(lanes, value, 2)
    return value + cuda.shfl_xor_sync(lanes, value, 1)


@device
def raise_by_warp(pointer: Any, index: int, value: int) -> None:
    """An atomic maximum of int64, made once for the whole warp."""
    for step in range(5):
        value = max(value, cuda.shfl_xor_sync(WARP, value, 1 << step))
    if cuda.threadIdx.x & 31 == 0:
        primitives.raise_to(pointer, index, value)


@device
def size(listing: Listing) -> int:
    n = int64(listing.n)
    if n < 0:
        n = int64(listing.count[0])
    return n


@device
def item(listing: Listing, at: int) -> int:
    return int64(listing.items[at]) if listing.n < 0 else int64(at)
