"""Coding rows and centres for the screen."""

import math
from typing import NamedTuple

import numpy as np

from gpukm.backends.cpu.blocks import aligned, counting, frozen, padded, panels
from gpukm.sources import Array
from gpukm_kernels.cpu import coding, error
from gpukm_kernels.cpu.records import NARROW, TILE, Codebook, Codes, Frame
from gpukm_kernels.cpu.tile import DEPTH

SHELLS, GROUPS_A_SHELL = 4, 8
"""Many groups are first parted by distance from the middle, which spares a quarter of the work on token embeddings."""
DOUBTS_A_CENTRE = 4
_NO_PANELS = np.empty((0, 0, TILE))


def frame_around(rows: Array) -> Frame:
    """Centre on the rows' median and scale by their typical spread, neither of which a few sentinels can move."""
    n, d = rows.shape
    origin = np.zeros(padded(d, TILE))
    origin[:d] = np.sort(rows, axis=0)[n // 2]
    with np.errstate(all="ignore"):  # Values that are not finite are refused as soon as they are coded.
        spreads = np.sort(np.abs(rows - origin[:d]).max(axis=1))
    exponent = math.frexp(spreads[n // 2] or spreads[-1])[1]
    return Frame(origin, 2.0 ** -max(exponent, -400))


def code_width(d: int) -> int:
    return max(NARROW, padded(d, DEPTH))


def code_bytes(d: int) -> int:
    return 2 * code_width(d) + 8


def empty_codes(n: int, d: int) -> Codes:
    n = padded(n, TILE)
    return Codes(aligned((n, code_width(d)), np.int16), aligned((n,), np.float32), aligned((n,), np.float32))


class Coded(NamedTuple):
    codes: Codes
    residual: float
    """The longest rounding residual among the rows."""


class Book:
    """The codes of k centres that move, in slots that do not."""

    def __init__(self, centres: Array, frame: Frame, most_groups: int) -> None:
        k, d = centres.shape
        tiles = padded(k, TILE) // TILE
        group_size = TILE << (-(-tiles // most_groups) - 1).bit_length()
        self.frame, self.centres = frame, centres
        self.codebook = Codebook(
            tiles=aligned((tiles, code_width(d) * TILE), np.int16),
            points=np.empty((k, max(d, 2) if d <= NARROW else 0), np.float32),
            scale=np.zeros(tiles * TILE, np.float32),
            norm=np.full(tiles * TILE, error.FAR**2, np.float32),
            drift=np.zeros(tiles * TILE, np.float32),
            group_drift=np.empty(-(-k // group_size), np.float32),
            labels=_slot_order(centres, group_size),
            group_bits=group_size.bit_length() - 1,
        )
        self.codebook.tiles[-1] = 0
        self._codes, self._framed = empty_codes(k, d), framing_scratch(frame)

    def aim(self, centres: Array) -> None:
        self._residual, _, _ = coding.encode(frozen(centres), self.frame, self._codes, self._framed)
        self._scale = coding.arrange(self._codes, centres, self.centres, self.frame.unit, self.codebook)
        self.centres = centres
        self._panels: Array = None

    def panels(self, doubts: int) -> Array:
        """The centres by slot, for measuring whole tiles, if this many doubts repay making them."""
        if self._panels is None and doubts > DOUBTS_A_CENTRE * len(self.centres):
            self._panels = panels(self.centres[self.codebook.labels], TILE)
        return _NO_PANELS if self._panels is None else self._panels

    def slack(self, rows: Coded) -> error.Slack:
        return error.slack(rows.residual, self._residual, self._scale, self.codebook.group_bits)


def framing_scratch(frame: Frame) -> Array:
    return aligned((coding.encoding_scratch(frame),), np.float32)


def _slot_order(centres: Array, size: int) -> Array:
    """Order the centres for groups of `size`, whose shared bound should be nearly as good as one for each centre."""
    labels, groups = counting(len(centres)), len(centres) // size
    if groups < SHELLS * GROUPS_A_SHELL:
        return _grouped(centres, labels, size)
    # In many dimensions the inner centres are near every row and drift little, and the outer ones are the opposite.
    points = _centred(centres)
    labels = labels[np.argsort(np.einsum("ij,ij->i", points, points))]
    shells = np.split(labels, [groups * shell // SHELLS * size for shell in range(1, SHELLS)])
    return np.concatenate([_grouped(centres, shell, size) for shell in shells])


def _centred(centres: Array) -> Array:
    points = centres - centres.mean(axis=0)
    return points / (np.abs(points).max() or 1)


def _grouped(centres: Array, labels: Array, size: int) -> Array:
    """Order centres so that each run of `size` lies close together, by cutting across the widest direction."""
    if len(labels) <= size:
        return labels
    # No BLAS here: its idle threads would spin on the cores that the next pass needs.
    points = _centred(centres[labels])
    along = np.einsum("ij,j->i", points, points[np.einsum("ij,ij->i", points, points).argmax()])
    along = np.einsum("ij,j->i", points, np.einsum("ij,i->j", points, along))
    labels = labels[np.argsort(along)]
    half = padded(len(labels), size) // size // 2 * size
    return np.concatenate([_grouped(centres, labels[:half], size), _grouped(centres, labels[half:], size)])
