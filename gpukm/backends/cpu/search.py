"""Finding a block's neighbours in a strip: the nearest, or all within a radius."""

import numpy as np

from gpukm.backends.cpu import blocks
from gpukm.backends.cpu.codes import Book, Coded, empty_codes, framing_scratch
from gpukm.backends.cpu.direct import all_pairs
from gpukm.backends.cpu.geometry import frame_around
from gpukm.backends.cpu.index import workspace
from gpukm.backends.cpu.strips import in_form
from gpukm.backends.seam import Marker, Search, Strip
from gpukm.sources import PLAIN, Array, Source
from gpukm_kernels.cpu import coding, neighbours, radius
from gpukm_kernels.cpu.records import TILE, Codebook, Codes, Heaps
from gpukm_kernels.cpu.tile import ROWS
from gpukm_kernels.scalar.error import Slack

GROUPS, CHUNK_ROWS = 128, 64


def heaps_of(keys: Array, ids: Array) -> Heaps:
    return Heaps(keys.reshape(-1), ids.reshape(-1), keys.shape[1])


def search_in(strip: Strip, ids: Array) -> Search:
    """By all the distances, in float64."""
    return lambda values, *heaps: neighbours.keep(strip.distances(values), ids, heaps_of(*heaps))


def marker_in(strip: Strip, limit: float) -> Marker:
    """By all the distances, in float64."""

    def mark(values: Array) -> Array:
        found = np.packbits(strip.distances(values) <= limit, axis=1, bitorder="little")
        return np.pad(found, ((0, 0), (0, found.shape[1] % 2))).view(np.int16)

    return mark


def direct_search(strip_values: Array, ids: Array, form: int) -> Search:
    """For so few rows that coding the strip would cost more than all their reference distances."""
    y = in_form(strip_values, form)

    def search(values: Array, *heaps: Array) -> None:
        found = all_pairs(y, in_form(values, form))
        neighbours.keep_down(found, ids, np.empty(blocks.padded(len(values), TILE)), heaps_of(*heaps))

    return search


class ScreenedStrip:
    """It works by the screen of K-means, and the reference distance for the few rows that that leaves."""

    def __init__(self, values: Array, form: int) -> None:
        self._form, self._rows = form, in_form(values, form)
        self._frame = frame_around(Source(self._rows), PLAIN)
        self._book = Book(self._rows, self._frame, GROUPS, grouped=False)
        self._book.stand_still()

    def _coded(self, x: Array) -> tuple[Codes, Codebook, Slack, float]:
        frame, codes = self._frame, empty_codes(*x.shape)
        slack = self._book.slack(Coded(codes, coding.encode(x, frame, codes, framing_scratch(frame))[0]))
        return codes, self._book.codebook, slack, frame.unit

    def search(self, ids: Array) -> Search:
        def search(values: Array, *heaps: Array) -> None:
            x, work = in_form(values, self._form), workspace(0, CHUNK_ROWS)
            keys = blocks.aligned((len(self._book.codebook.group_drift), 2, CHUNK_ROWS), np.int32)
            neighbours.search(x, self._rows, ids, *self._coded(x), work, keys, heaps_of(*heaps))

        return search

    def marker(self, limit: float) -> Marker:
        def mark(values: Array) -> Array:
            x, tiles = in_form(values, self._form), len(self._book.codebook.tiles)
            queue, out = (
                np.minimum(blocks.counting(blocks.padded(len(x), TILE)), len(x) - 1),
                np.zeros((len(x), tiles), np.int16),
            )
            scratch = np.empty((2, len(queue)), np.float32), np.empty((2, tiles * ROWS), np.int16)
            radius.mark(x, self._rows, *self._coded(x), limit, queue, *scratch, out)
            return out

        return mark
