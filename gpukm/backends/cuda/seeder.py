"""The passes of greedy k-means++. Distances stay on the device, and the host draws from a copy of them."""

import numpy as np

from gpukm.backends.cpu.seeder import Lottery
from gpukm.backends.cuda import arrays, rows
from gpukm.backends.cuda.index import CudaIndex
from gpukm.sources import Array, Block
from gpukm_kernels.scalar.exact import PARTS


class CudaSeeder:
    """See `gpukm.backends.seam.Seeder`."""

    def __init__(self, index: CudaIndex, first: Array, weights: Array) -> None:
        self._index, self._lottery = index, Lottery(weights)
        self._weights = arrays.upload(index.device, weights)
        self._nearest = arrays.combine(index.device, index.n, "add", np.inf, 0)
        self.add_best(first)

    def draw(self, uniforms: Array) -> Array:
        return self._lottery.draw(np.asarray(self._nearest), uniforms)

    def hurry(self, lots: Array) -> None:
        return None

    def add_best(self, candidates: Array) -> int:
        index, device, best = self._index, self._index.device, 0
        seeds = arrays.upload(device, candidates)

        def launch(kernel: str, block: Block, *arguments: object) -> None:
            points = rows.convert(block.values, index.space)
            blocks = device.striding(PARTS * len(points))
            device.launch(f"{kernel}_{points.dtype.name}", blocks, points, len(points), index.d, seeds, *arguments)

        def weigh(block: Block) -> None:
            weights, nearest = self._weights[block.start :], self._nearest[block.start :]
            launch("weigh", block, len(seeds), weights, nearest, self._lottery.ticks, gains)

        if len(seeds) > 1:
            gains = arrays.zeros(device, (len(seeds),), np.int64)
            index.each(weigh)
            best = int(np.asarray(gains).argmax())
        index.each(lambda block: launch("absorb", block, best, self._nearest[block.start :]))
        return best
