"""Room for the codes of rows, and the codes of centres."""

import numpy as np

from gpukm.backends.cpu.blocks import padded
from gpukm.backends.cpu.geometry import group_size, slot_order
from gpukm.backends.cuda import arrays
from gpukm.backends.cuda.arrays import DeviceArray
from gpukm.backends.cuda.device import Device
from gpukm.backends.cuda.plan import Screen
from gpukm.sources import Array
from gpukm_kernels.cuda.records import COUNTERS, PEAKS, Codebook, Codes, Frame
from gpukm_kernels.scalar.error import FAR
from gpukm_kernels.scalar.exact import PARTS


def empty_codes(device: Device, n: int, screen: Screen) -> Codes:
    values = arrays.empty(device, (n, screen.width), np.float16 if screen.half else np.float32)
    scale, norm = arrays.empty(device, (n,), np.float32), arrays.empty(device, (n * screen.half,), np.float32)
    return Codes(values, scale, norm, screen.width, screen.half)


class Book:
    """The codes of k centres that move, in slots that do not, and the record of the pass that searches them."""

    def __init__(
        self, device: Device, centres: Array, frame: Frame, screen: Screen, most_groups: int, grouped: bool
    ) -> None:
        self._device, self._frame, self.screen = device, frame, screen
        k = len(centres)
        size = group_size(k, screen.smallest_group, min(most_groups, screen.most_groups(k)))
        # One allocation, so that one call clears it and one copy reads the counters with the next update's shifts.
        self._record = arrays.empty(device, (PEAKS // 2 + COUNTERS + k,), np.int64)
        self.report = self._record[PEAKS // 2 :]
        self.shifts = self.report[COUNTERS:]
        self.codebook = Codebook(
            *self._room(k),
            drift=arrays.empty(device, (k,), np.float32),
            labels=arrays.upload(device, slot_order(centres, size) if grouped else np.arange(k, dtype=np.int32)),
            peaks=self._record,
            k=k,
            groups=-(-k // size),
            group_bits=size.bit_length() - 1,
        )
        self.centres = arrays.upload(device, centres)

    def _room(self, k: int) -> tuple[DeviceArray, DeviceArray]:
        """For the codes and their terms."""
        slots, dtype = padded(k, self.screen.tile), np.float16 if self.screen.half else np.float32
        terms = np.tile(np.array([0, 0, FAR * FAR, FAR * FAR], np.float32), slots // 2)
        return arrays.zeros(self._device, (slots, self.screen.width), dtype), arrays.upload(self._device, terms)

    def change_screen(self, screen: Screen) -> None:
        """To one whose tiles fit the same groups."""
        self.screen = screen
        self.codebook = Codebook(*self._room(self.codebook.k), *self.codebook[2:])

    def aim(self, centres: DeviceArray, course: DeviceArray | None = None) -> None:
        """Begin a pass. Given a course, the device first decides whether to."""
        device, screen, book, (k, d) = self._device, self.screen, self.codebook, centres.shape
        if course is None:
            device.clear(self._record.ptr, self.shifts.ptr - self._record.ptr)
        else:
            device.launch("steer", 1, book, self.report, self.shifts, course)
        arguments = centres, self.centres, d, self._frame, screen.width, screen.half, book, self.report
        device.launch("aim", device.striding(PARTS * k), *arguments)
