"""Deciding on the device whether a run of updates goes on, so that the host need not wait after each."""

from numba_cuda_mlir import cuda
from numba_cuda_mlir.types import int32

from gpukm_kernels.cuda.primitives import double_of
from gpukm_kernels.cuda.records import (
    COUNTERS,
    F64,
    FEW_MOVED,
    HALTED,
    I64,
    IRREGULAR,
    LEAST_SHIFT,
    MEASURED,
    MOST_MEASURED,
    MOST_UPDATES,
    MOVED,
    PEAKS,
    TOTALS,
    UPDATES,
    Codebook,
)
from gpukm_kernels.cuda.threads import WARP


def steer(book: Codebook, counters: I64, shifts: F64, course: I64) -> None:
    """One warp either clears the last pass's record for the next, or halts and keeps it."""
    lane, shift, updates = cuda.threadIdx.x, 0.0, course[UPDATES]
    for j in range(lane, book.k, 32):
        shift += shifts[j]
    for step in range(5):
        shift += cuda.shfl_xor_sync(WARP, shift, 1 << step)
    ended = (updates == course[MOST_UPDATES]) | ((updates > 0) & (counters[MOVED] <= course[FEW_MOVED]))
    needs_host = (counters[IRREGULAR] > 0) | (counters[MEASURED] > course[MOST_MEASURED])
    cuda.syncwarp()
    if ended | needs_host | (shift <= double_of(course[LEAST_SHIFT])):
        counters[HALTED] = 1
        return
    if lane < COUNTERS:
        course[TOTALS + lane] += counters[lane] * (updates > 0)
        counters[lane] = 0
    for at in range(lane, PEAKS, 32):
        book.peaks[at] = int32(0)
    if lane == 0:
        course[UPDATES] = updates + 1
