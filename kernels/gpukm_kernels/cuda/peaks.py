"""Loops that do nothing but multiply, in eight independent chains, to measure what the card can do at best."""

import numpy as np
from numba_cuda_mlir import cuda
from numba_cuda_mlir.cuda.experimental import consteval
from numba_cuda_mlir.types import float32, int32

from gpukm_kernels.cuda.primitives import fma
from gpukm_kernels.cuda.records import F32, PEAK_CHAINS
from gpukm_kernels.cuda.tensor import multiply_add
from gpukm_kernels.cuda.threads import thread

_SUMS = (2, 2 * PEAK_CHAINS)


def direct_peak(repeats: int, out: F32) -> None:
    sums, factor = cuda.local.array(PEAK_CHAINS, np.float32), out[thread()]
    for j in consteval(range(PEAK_CHAINS)):
        sums[j] = float32(j)
    for _ in range(repeats):
        for j in consteval(range(PEAK_CHAINS)):
            sums[j] = fma(sums[j], factor, factor)
    for j in consteval(range(PEAK_CHAINS)):
        out[thread()] += sums[j]


def tensor_peak(repeats: int, out: F32) -> None:
    sums, halves = cuda.local.array(_SUMS, np.float32), int32(thread() & 0x3FF | 0x1C001C00)
    for j in consteval(range(2 * PEAK_CHAINS)):
        sums[0, j] = sums[1, j] = float32(j)
    for _ in range(repeats):
        for j in consteval(range(0, 2 * PEAK_CHAINS, 2)):
            multiply_add(sums, 0, j, (halves, halves, halves, halves), halves, halves)
    for j in consteval(range(2 * PEAK_CHAINS)):
        out[thread()] += sums[0, j] + sums[1, j]
