"""Launching the kernels that add into exact sums."""

from gpukm.backends.cuda import arrays
from gpukm.backends.cuda.arrays import DeviceArray
from gpukm.backends.cuda.device import Device
from gpukm.sums import Grid
from gpukm_kernels.cuda.records import Listing, Sums
from gpukm_kernels.scalar.exact import PARTS

MOVE_BLOCKS_A_MULTIPROCESSOR = 3
"""As many as its registers let run at once. More would only shorten the runs that spare atomics."""


class Adder:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._splitters: dict[tuple[int, ...], DeviceArray] = {}

    def record(self, words: DeviceArray, grid: Grid, padded: int = 0) -> Sums:
        if grid.units not in self._splitters:
            self._splitters[grid.units] = arrays.upload(self._device, grid.splitters)
        return Sums(words, self._splitters[grid.units], len(grid.units), padded or words.shape[2])

    def move(
        self,
        points: DeviceArray,
        weights: DeviceArray | None,
        movers: Listing,
        before: DeviceArray,
        after: DeviceArray,
        labels: DeviceArray,
        counters: DeviceArray,
        grid: Grid,
        words: DeviceArray,
    ) -> None:
        device, (n, d) = self._device, points.shape
        blocks = min(device.striding(PARTS * n), MOVE_BLOCKS_A_MULTIPROCESSOR * device.multiprocessors)
        pull, sums = arrays.operand(1 if weights is None else weights), self.record(words, grid)
        device.launch(
            f"move_{points.dtype.name}", blocks, points, d, pull, movers, before, after, labels, sums, counters
        )

    def add_terms(self, terms: DeviceArray, labels: DeviceArray, grid: Grid, words: DeviceArray) -> None:
        (copies, k, _), sums = words.shape, self.record(words, grid, padded=1)
        arguments = terms, labels, len(terms), k, copies, grid.units[0], grid.bits, sums
        self._device.launch("add_terms", self._device.striding(len(terms)), *arguments)
