"""A source's blocks with their codes, and the search for nearest centres in one block."""

import contextlib
import functools
import math
from collections.abc import Callable, Generator
from typing import Any, cast

import numpy as np

from gpukm import checks
from gpukm.backends.cpu.geometry import frame_around
from gpukm.backends.cuda import arrays, plan, rows
from gpukm.backends.cuda.arrays import DeviceArray
from gpukm.backends.cuda.codes import Book, empty_codes
from gpukm.backends.cuda.device import BLOCKS_A_MULTIPROCESSOR, Device
from gpukm.backends.cuda.feed import Feed
from gpukm.backends.seam import Extent
from gpukm.sources import Array, Block, Source, Space
from gpukm_kernels.cuda.records import (
    CANDIDATES,
    EXTENT_LARGEST,
    EXTENT_SMALLEST,
    EXTENTS,
    SCREEN_THREADS,
    Bounds,
    Codes,
    Frame,
    Listing,
    Workspace,
)
from gpukm_kernels.scalar.exact import PARTS


class CudaIndex:
    """See `gpukm.backends.seam.Index`."""

    def __init__(self, device: Device, source: Source, space: Space, k: int, limit: int, reserved: int) -> None:
        self.device, self.space, (self.n, self.d) = device, space, source.shape
        if space.scaling is not None:
            self.space = space._replace(scaling=arrays.upload(device, space.scaling))
        self.screen = plan.screen(device.chip, self.d, k)
        self.plan = plan.plan(source, space, k, self.screen, limit, reserved)
        self.blocks = source.blocks(self.plan.block_rows)
        origin, unit = frame_around(source, space)
        self.frame = Frame(arrays.upload(device, origin), unit)
        self._feed = Feed(device, self.blocks, self.plan.resident_rows)
        self.held = self._feed.held + min(self.plan.code_room, self.n * self.screen.code_bytes)
        self._extent = arrays.zeros(device, (EXTENTS,), np.int64)
        self._prepared: set[int] = set()
        self._codes: dict[int, Codes] = {}
        self._code_room = self.plan.code_room
        self._converted: DeviceArray | None = None

    def each[T](self, function: Callable[[Block], T]) -> list[T]:
        with contextlib.closing(cast(Generator[Block], iter(self._feed))) as blocks:
            return [function(block) for block in blocks]

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        on_device = isinstance(self.blocks[0].values, DeviceArray)
        return arrays.empty(self.device, shape, dtype) if on_device else np.empty(shape, dtype)

    @property
    def is_resident(self) -> bool:
        """Whether every row and its code stay on the device."""
        return self._feed.is_resident and len(self._codes) == len(self.blocks)

    def prepare(self, block: Block) -> Extent:
        self._prepared.add(block.start)
        points = self._rows(block)
        self._encode(block, points)
        return self._checked_extent(block, points)

    def step_up(self) -> None:
        """Give up float16 codes, which resolve these rows too coarsely, for float32 ones. Bounds stay true."""
        self.screen, self._codes, self._code_room = plan.direct_screen(self.d), {}, self.plan.code_room
        vars(self).pop("_passing_codes", None)
        self.device.clear(self._extent.ptr, self._extent.nbytes)

    def _rows(self, block: Block, wanted: Listing | None = None) -> DeviceArray:
        """The block's rows in the space, until the next call."""
        values = block.values
        if self._converted is None and rows.needs_converting(values.dtype, values.contiguous, self.space):
            dtype = rows.converted_type(values.dtype, self.space)
            self._converted = arrays.empty(self.device, (self.plan.block_rows, self.d), dtype)
        return rows.convert(values, self.space, self._converted, wanted)

    def _encode(self, block: Block, points: DeviceArray) -> Codes:
        if block.start in self._prepared and (size := len(points) * self.screen.code_bytes) <= self._code_room:
            self._code_room -= size
            self._codes[block.start] = empty_codes(self.device, len(points), self.screen)
        codes = self._codes.get(block.start) or self._passing_codes
        arguments = points, len(points), self.d, self.frame, codes, self._extent
        self.device.launch(f"encode_{points.dtype.name}", self.device.striding(PARTS * len(points)), *arguments)
        return codes

    def _checked_extent(self, block: Block, points: DeviceArray) -> Extent:
        """Of this block and those before it."""
        bits = np.asarray(self._extent)
        smallest, largest = (
            np.array([-bits[EXTENT_SMALLEST] & (1 << 63) - 1, bits[EXTENT_LARGEST]]).view(np.float64).tolist()
        )
        checks.check_values(block, largest)
        return Extent(smallest or math.inf, largest, 24 if points.dtype == np.float32 else 53)

    @functools.cached_property
    def _passing_codes(self) -> Codes:
        return empty_codes(self.device, self.plan.block_rows, self.screen)

    @functools.cached_property
    def _scratch(self) -> tuple[Workspace, Listing, Listing]:
        def array(width: int, dtype: type[np.generic] = np.int32, n: int = self.plan.block_rows) -> DeviceArray:
            return arrays.empty(self.device, (n * width,), dtype)

        for_rows = array(1), array(1, np.int64), array(1), array(CANDIDATES), array(1, np.float32)
        work = Workspace(*for_rows, array(6, np.float32, 1), None)
        return work, Listing(array(1), array(1, n=1), -1), Listing(array(1), array(1, n=1), -1)

    def empty_bounds(self, n: int, groups: int, slots: DeviceArray | None = None) -> Bounds:
        upper, lower = arrays.empty(self.device, (n,), np.float32), arrays.empty(self.device, (groups, n), np.float32)
        return Bounds(slots, upper, lower, n)

    def search(
        self, block: Block, book: Book, bounds: Bounds, fresh: bool, first_pass: bool
    ) -> tuple[DeviceArray, Listing, DeviceArray]:
        """Put each row's nearest slot in `bounds`, with no wait for the device.

        Returns the rows in the space, those that may have changed slot, and the slots that they had.
        """
        device, screen, n, codebook = self.device, self.screen, len(block.values), book.codebook
        (work, doubts, movers), codes = self._scratch, self._codes.get(block.start)
        work = work._replace(counters=book.report)
        points = self._rows(block) if first_pass or codes is None else None
        if points is not None and codes is None:
            codes = self._encode(block, points)
            if block.start not in self._prepared:
                self._checked_extent(block, points)

        slack = self._extent, screen.cancellation, screen.relative + 2.0 ** (codebook.group_bits - 23)
        device.launch("prime", 1, codebook, work, doubts, movers, *slack)
        state, full = (codes, codebook, bounds, work), BLOCKS_A_MULTIPROCESSOR * device.multiprocessors
        if codebook.groups == 1 and (compact := screen.compact(codebook.k)):
            arguments = n, int(fresh), int(first_pass), *state, doubts, movers
            blocks = device.filling(compact[0], 4 * n)  # Few rows go faster in a quarter of the warps of more blocks.
            device.launch(compact[0], blocks, *arguments, shared_bytes=compact[1])
        else:
            device.launch("sift", device.striding(n), n, int(fresh), codebook, bounds, work)
            segment = plan.segment_rows(n * codebook.groups, full)
            device.launch(screen.kernel, -(-n // segment) * codebook.groups, *state, rows.first(n), segment)
            segment = plan.segment_rows(n, full)
            device.launch("conclude", -(-n // segment), n, int(first_pass), segment, *state, doubts, movers)
        device.launch(
            screen.kernel, min(full, -(-n // SCREEN_THREADS) * codebook.groups), *state, doubts, SCREEN_THREADS
        )
        if points is None:
            points = self._rows(block, movers)  # They include the doubts.
        kernel, given = f"verify_{points.dtype.name}", (points, self.d, book.centres, self.frame.unit)
        device.launch(kernel, device.filling(kernel, PARTS * n), *given, codebook, bounds, work, doubts)
        return points, rows.first(n) if first_pass else movers, work.before

    def nearest(self, centres: Array) -> Callable[[Block], Array]:
        book = Book(self.device, centres, self.frame, self.screen, self.plan.most_groups, grouped=False)
        book.aim(book.centres)
        bounds = self.empty_bounds(self.plan.block_rows, book.codebook.groups)

        def label(block: Block) -> Array:
            slots = arrays.empty(self.device, (len(block.values),), np.int32)
            self.search(block, book, bounds._replace(slots=slots), fresh=True, first_pass=True)
            return slots  # With no grouping, slots are labels.

        return label
