"""The passes of greedy k-means++. For resident rows, the host waits only after many steps."""

from collections.abc import Callable

import numpy as np

from gpukm.backends.cuda import arrays, rows
from gpukm.backends.cuda.arrays import DeviceArray
from gpukm.backends.cuda.device import covering
from gpukm.backends.cuda.index import CudaIndex
from gpukm.backends.seam import MOST_CANDIDATES, SEEDS_TOGETHER
from gpukm.sources import Array
from gpukm_kernels.cuda.records import CHOSEN, LOTTERY_SPAN, LOTTERY_STATE, STEP, TICKS, Lottery
from gpukm_kernels.scalar.exact import PARTS


class CudaSeeder:
    """See `gpukm.backends.seam.Seeder`."""

    def __init__(self, index: CudaIndex, first: Array, weights: Array) -> None:
        self._index, self._device, n = index, index.device, index.n
        sizes = -(-n // LOTTERY_SPAN), MOST_CANDIDATES, MOST_CANDIDATES, SEEDS_TOGETHER, LOTTERY_STATE
        potentials = arrays.upload(self._device, weights), arrays.combine(self._device, n, "add", np.inf, 0)
        self._lottery = Lottery(n, *potentials, *(arrays.zeros(self._device, (size,), np.int64) for size in sizes))
        self._lots = arrays.empty(self._device, (SEEDS_TOGETHER * MOST_CANDIDATES,), np.float64)
        self._step: Callable[[], None] | None = None
        self.add_best(first)

    def draw(self, uniforms: Array) -> Array:
        self._begin(uniforms)
        self._draw(len(uniforms))
        return np.asarray(self._lottery.picks)[: len(uniforms) if np.asarray(self._lottery.state)[TICKS] else 0]

    def add_best(self, candidates: Array) -> int:
        index, seeds = self._index, arrays.upload(self._device, candidates)
        self._add_best(seeds, lambda visit: index.each(lambda b: visit(rows.convert(b.values, index.space), b.start)))
        return int(np.asarray(self._lottery.state)[CHOSEN])

    def hurry(self, lots: Array) -> Array | None:
        index, device, (steps, count) = self._index, self._device, lots.shape
        if len(index.blocks) > 1 or not index.is_resident:
            return None
        if self._step is None:
            (points,) = index.each(lambda block: rows.convert(block.values, index.space))
            candidates = arrays.empty(device, (count, index.d), np.float64)

            def step() -> None:
                self._draw(count)
                picking = points.strided(), self._lottery.picks, count, candidates
                device.launch("gather_float64", covering(PARTS * count), *picking)
                self._add_best(candidates, lambda visit: visit(points, 0))

            self._step, self._used_by_step = device.recorded(step), (points, candidates)
        self._begin(lots.ravel())
        for _ in range(steps):
            self._step()
        seeds = np.asarray(self._lottery.seeds)[:steps]
        return seeds[seeds >= 0]

    def _begin(self, lots: Array) -> None:
        self._lots[: len(lots)] = lots
        self._device.clear(self._lottery.state[STEP:].ptr, 8)

    def _draw(self, count: int) -> None:
        self._device.launch("tally", covering(32 * len(self._lottery.totals)), self._lottery)
        self._device.launch("draw", count, self._lottery, self._lots)

    def _add_best(self, candidates: DeviceArray, each: Callable[[Callable[..., None]], object]) -> None:
        """each(visit) calls visit(rows, first) for every block."""

        def over_rows(kernel: str, *arguments: object) -> None:
            def visit(points: DeviceArray, first: int) -> None:
                name, (n, d) = f"{kernel}_{points.dtype.name}", points.shape
                blocks = self._device.filling(name, PARTS * n)
                self._device.launch(name, blocks, points, n, d, first, candidates, *arguments, self._lottery)

            each(visit)

        if len(candidates) > 1:
            over_rows("weigh", len(candidates))
        self._device.launch("choose", 1, len(candidates), self._lottery)
        over_rows("absorb")
