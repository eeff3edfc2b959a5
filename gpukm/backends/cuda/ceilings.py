"""What a card's multipliers and memory can do at best."""

import functools
import timeit
from collections.abc import Callable

import numpy as np

from gpukm.backends.cuda import arrays
from gpukm.backends.cuda.device import BLOCKS_A_MULTIPROCESSOR, Device
from gpukm.backends.seam import Effort
from gpukm_kernels.cuda.records import PEAK_CHAINS, THREADS

_MMA_PRODUCTS = 16 * 8 * 16 // 32
"""For each lane."""
_LONG_ENOUGH = 0.01
"""Seconds, against which a launch's own cost does not count."""


def _rate(device: Device, work: Callable[[int], None]) -> float:
    """Repeats a second."""

    def run() -> None:
        work(repeats)
        device.stream().synchronize()

    repeats = 1
    while (seconds := min(timeit.repeat(run, number=1, repeat=3))) < _LONG_ENOUGH:
        repeats *= 4
    return repeats / seconds


@functools.cache
def ceilings(device: Device, tensor: bool) -> Effort:
    """Products by the screen's own instruction, `mma.sync` or `fma`; and bytes read and written by a large copy."""
    blocks = BLOCKS_A_MULTIPROCESSOR * device.multiprocessors
    out = arrays.zeros(device, (blocks * THREADS,), np.float32)
    kernel, products = ("tensor_peak", _MMA_PRODUCTS) if tensor else ("direct_peak", 1)
    multiplying = _rate(device, lambda repeats: device.launch(kernel, blocks, repeats, out))
    source, target = (arrays.zeros(device, (device.multiprocessors << 21,), np.uint8) for _ in range(2))

    def copy(repeats: int) -> None:
        for _ in range(repeats):
            target.fill_from(source)

    return Effort(multiplying * len(out) * PEAK_CHAINS * products, 2 * source.nbytes * _rate(device, copy))
