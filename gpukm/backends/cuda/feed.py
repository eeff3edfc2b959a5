"""Bringing a source's blocks to the device, once for those that fit there and in every pass for the rest."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from gpukm import pool, resources
from gpukm.backends.cuda import arrays
from gpukm.backends.cuda.arrays import DeviceArray, sent_type
from gpukm.backends.cuda.device import TO_DEVICE, Device
from gpukm.sources import Array, Block

PINNED_BYTES = 32 << 20
"""In each of two buffers."""
COPY_BYTES = 2 << 20
"""The least that repays a thread, in filling one."""


class _Sender:
    """While one pinned buffer is on its way, on a stream of its own, the host fills the other."""

    def __init__(self, device: Device, first: Array) -> None:
        self._device, self._dtype = device, sent_type(first.dtype)
        row_bytes = first.shape[1] * self._dtype.itemsize
        self._rows = max(1, min(len(first), min(PINNED_BYTES, resources.memory_bound() // 8) // row_bytes))
        self._stream = device.side_stream()
        self._buffers = itertools.cycle(
            [(device.allocate_pinned(self._rows * row_bytes), device.event()) for _ in range(2)]
        )

    def send(self, values: Array, target: DeviceArray, released: object) -> None:
        """Start when the event `released` has passed. Later work on the current stream waits for the rows."""
        self._stream.wait_event(released)
        for start in range(0, len(values), self._rows):
            part, (buffer, sent) = np.asarray(values[start : start + self._rows]), next(self._buffers)
            sent.synchronize()
            staged = buffer.view(self._dtype)[: part.size].reshape(part.shape)
            count = max(1, min(resources.thread_count(), staged.nbytes // COPY_BYTES))
            pieces = list(zip(np.array_split(staged, count), np.array_split(part, count), strict=True))
            pool.each(lambda piece: np.copyto(*piece), pieces, count)
            self._device.copy(target[start:].ptr, buffer.ctypes.data, staged.nbytes, TO_DEVICE, self._stream)
            sent.record(self._stream)
        self._device.stream().wait_event(sent)

    def finish(self) -> None:
        """Wait until no copy is under way, so that its memory may be freed."""
        self._stream.synchronize()


class Feed:
    def __init__(self, device: Device, blocks: Sequence[Block], resident_rows: int) -> None:
        self._device, self.held = device, 0
        self._blocks = [
            block if block.weights is None else block._replace(weights=arrays.upload(device, block.weights))
            for block in blocks
        ]
        self._first = blocks[0].values
        if isinstance(self._first, DeviceArray):
            return
        try:
            for at, block in enumerate(self._blocks):
                resident_rows -= len(block.values)
                if resident_rows >= 0:
                    target = self._room_for(block.values)
                    self._sender.send(block.values, target, self._now())
                    self._blocks[at], self.held = block._replace(values=target), self.held + target.nbytes
        finally:
            self._sender.finish()

    @property
    def is_resident(self) -> bool:
        return isinstance(self._blocks[-1].values, DeviceArray)

    @functools.cached_property
    def _sender(self) -> _Sender:
        return _Sender(self._device, self._first)

    @functools.cached_property
    def _landings(self) -> list[DeviceArray]:
        """Two, so that one block arrives while the kernels read the last."""
        return [self._room_for(self._first) for _ in range(2)]

    def _room_for(self, values: Array) -> DeviceArray:
        return arrays.empty(self._device, values.shape, sent_type(values.dtype))

    def _now(self) -> object:
        event = self._device.event()
        event.record(self._device.stream())
        return event

    def __iter__(self) -> Iterator[Block]:
        """A block that was sent lasts until the next but one."""
        waiting = [block for block in self._blocks if not isinstance(block.values, DeviceArray)]
        yield from self._blocks[: len(self._blocks) - len(waiting)]
        if not waiting:
            return
        landings, released = self._landings, [self._now()] * 2
        try:
            for turn, block in zip(itertools.cycle((0, 1)), waiting, strict=False):
                target = landings[turn][: len(block.values)]
                self._sender.send(block.values, target, released[turn])
                yield block._replace(values=target)
                released[turn] = self._now()
        finally:
            self._sender.finish()
