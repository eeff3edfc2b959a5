"""Launching the kernels that add into exact sums."""

from gpukm.backends.cuda import arrays
from gpukm.backends.cuda.arrays import DeviceArray
from gpukm.backends.cuda.device import Device
from gpukm.sums import Grid
from gpukm_kernels.cuda.records import Listing, Sums
from gpukm_kernels.scalar.exact import PARTS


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
        kernel = f"move_{points.dtype.name}"
        # More blocks than run at once would only shorten the runs that spare atomics.
        blocks = device.filling(kernel, PARTS * n)
        pull, sums = arrays.operand(1 if weights is None else weights), self.record(words, grid)
        device.launch(kernel, blocks, points, d, pull, movers, before, after, labels, sums, counters)

    def add_terms(self, terms: DeviceArray, labels: DeviceArray, grid: Grid, words: DeviceArray) -> None:
        (copies, k, _), sums = words.shape, self.record(words, grid, padded=1)
        arguments = terms, labels, len(terms), k, copies, grid.units[0], grid.bits, sums
        self._device.launch("add_terms", self._device.striding(len(terms)), *arguments)
