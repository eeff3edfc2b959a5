"""Coding rows and centres for the screen."""

from typing import NamedTuple

import numpy as np

from gpukm.backends.cpu.blocks import aligned, aligned_zeros, counting, frozen, padded, panels
from gpukm.backends.cpu.geometry import group_size, slot_order
from gpukm.sources import Array
from gpukm_kernels.cpu import coding, gaps, lloyd, seeding
from gpukm_kernels.cpu.isa import SCANS_ALONG
from gpukm_kernels.cpu.records import (
    MOST_PAIRS,
    NARROW,
    TILE,
    TOGETHER,
    Bounds,
    Codebook,
    Codes,
    Frame,
    Packed,
    Workspace,
)
from gpukm_kernels.cpu.staging import Stage
from gpukm_kernels.cpu.tile import DEPTH
from gpukm_kernels.scalar import error

DOUBTS_A_CENTRE, FEWEST_GAPPED = 4, 3
ACROSS_SHARE = 3
"""Turning rows into the lanes is repaid by a group with this many centres for each column."""
_NO_PANELS = np.empty((0, 0, TILE))
NOT_PACKED = Packed(
    frozen(np.empty((0, 0), np.uint8)), frozen(np.empty((0, 0), np.int16)), np.empty(0, np.float32), 1.0
)
PACKED_BYTES = 8
"""What a packed row keeps of its code."""


def code_width(d: int) -> int:
    return max(NARROW, padded(d, max(2, DEPTH)))


def is_along(centres: int, d: int) -> bool:
    """Whether a group of so many costs fewer AVX2 instructions with columns in the lanes than with centres."""
    width = code_width(d)
    return SCANS_ALONG and centres * (padded(width, TILE) // 8 + 4) < -(-centres // TILE) * (2 * width + 14) + 12


def code_bytes(d: int) -> int:
    return 2 * code_width(d) + 8


def empty_values(n: int, d: int) -> Array:
    """With rows to spare for `recode` and `gather_words`."""
    return aligned((n + TILE // NARROW, code_width(d)), np.int16)[:n]


def empty_codes(n: int, d: int, has_values: bool = True) -> Codes:
    n = padded(n, TILE)
    return Codes(empty_values(n * has_values, d), aligned((n,), np.float32), aligned((n,), np.float32))


def packed(rows: Array, frame: Frame) -> Packed:
    """Of row-major uint8 or float16."""
    rest = NOT_PACKED._replace(origin=frame.origin.astype(np.float32), unit=frame.unit)
    return (
        rest._replace(bytes=frozen(rows)) if rows.itemsize == 1 else rest._replace(halves=frozen(rows.view(np.int16)))
    )


class Coded(NamedTuple):
    codes: Codes
    residual: float
    """The longest rounding residual among the rows."""


class Book:
    """The codes of k centres that move, in slots that do not."""

    def __init__(
        self, centres: Array, frame: Frame, most_groups: int, grouped: bool = True, gapped: bool = False
    ) -> None:
        """If `gapped`, `renew_gaps` must follow each `aim`."""
        k, d = centres.shape
        tiles = padded(k, TILE) // TILE
        size = group_size(k, TILE, most_groups)
        groups, last = -(-k // size), (k - 1) % size + 1
        self.frame, self.centres = frame, centres
        is_across = d <= 2 * MOST_PAIRS and min(k, size) >= ACROSS_SHARE * d
        self.codebook = Codebook(
            tiles=aligned((tiles, code_width(d) * TILE), np.int16),
            pairs=np.zeros((tiles * TILE // TOGETHER, -(-d // 2) * is_across, TOGETHER), np.int32),
            lines=aligned_zeros((last * is_along(last, d), padded(code_width(d), TILE)), np.int16),
            scale=np.zeros(tiles * TILE, np.float32),
            norm=np.full(tiles * TILE, error.FAR**2, np.float32),
            drift=np.zeros(tiles * TILE, np.float32),
            group_drift=np.empty(groups, np.float32),
            gaps=np.zeros((groups * (gapped and groups >= FEWEST_GAPPED), tiles * TILE), np.float32),
            labels=slot_order(centres, size) if grouped else counting(k),
            group_bits=size.bit_length() - 1,
        )
        self.codebook.tiles[-1], self._relative = 0, error.RELATIVE + size / 2**23
        self._codes, self._framed = empty_codes(k, d), framing_scratch(frame)

    def aim(self, centres: Array) -> None:
        self._fill(centres, centres, self.centres)
        self.centres = centres
        self._panels: Array = None

    def stand_still(self) -> None:
        """Code the rows that it was made with, which may be float32, for a search that keeps no bounds."""
        self._fill(self.centres, nowhere := np.empty((len(self.centres), 0)), nowhere)

    def _fill(self, values: Array, centres: Array, previous: Array) -> None:
        self._residual, _, _ = coding.encode(frozen(values), self.frame, self._codes, self._framed)
        self._scale = coding.arrange(self._codes, centres, previous, self.frame.unit, self.codebook, 0, len(values))

    def renew_gaps(self, slots: range, n: int, scored: int, work: Workspace) -> None:
        slack = self.slack(Coded(self._codes, self._residual))
        gaps.renew(self._codes, self.codebook, slack, work, slots.start, slots.stop, n, float(scored))

    def panels(self, doubts: int) -> Array:
        """The centres by slot, for measuring whole tiles, if this many doubts repay making them."""
        if self._panels is None and doubts > DOUBTS_A_CENTRE * len(self.centres):
            self._panels = panels(self.centres[self.codebook.labels], TILE)
        return _NO_PANELS if self._panels is None else self._panels

    def slack(self, rows: Coded) -> error.Slack:
        return error.slack(rows.residual, self._residual, self._scale, error.CANCELLATION, self._relative)

    def for_seeding(self) -> seeding.Contest:
        """The centres become scratch."""
        k, own = len(self.centres), (self.frame, self._codes, self._framed, self.codebook, self._relative)
        return seeding.Contest(np.empty(k, np.int64), np.empty(k, np.int64), self.centres, frozen(self.centres), *own)

    def for_hurrying(self, rows: Coded, bounds: Bounds, stage: Stage, means: Array) -> lloyd.Coding:
        """Panels are kept up if the last pass wanted them."""
        own = self._codes, self.codebook, self._relative, framing_scratch(self.frame), stage
        return lloyd.Coding(rows.codes, rows.residual, bounds, self.panels(doubts=0), frozen(means), *own)


def framing_scratch(frame: Frame) -> Array:
    return aligned((coding.encoding_scratch(frame),), np.float32)
