"""Finding a block's nearest neighbours in a strip."""

import numpy as np

from gpukm.backends.cpu import blocks
from gpukm.backends.cpu.codes import Book, Coded, empty_codes, framing_scratch
from gpukm.backends.cpu.geometry import frame_around
from gpukm.backends.cpu.index import workspace
from gpukm.backends.cpu.strips import in_form
from gpukm.backends.seam import Search, Strip
from gpukm.sources import PLAIN, Array, Source
from gpukm_kernels.cpu import coding, neighbours
from gpukm_kernels.cpu.records import Heaps

GROUPS, CHUNK_ROWS = 128, 64


def heaps_of(keys: Array, ids: Array) -> Heaps:
    return Heaps(keys.reshape(-1), ids.reshape(-1), keys.shape[1])


def search_in(strip: Strip, ids: Array) -> Search:
    """By all the distances, in float64."""
    return lambda values, *heaps: neighbours.keep(strip.distances(values), ids, heaps_of(*heaps))


def screened_search(strip_values: Array, ids: Array, form: int) -> Search:
    """By the screen of K-means, and the reference distance for the few rows that it leaves."""
    y = in_form(strip_values, form)
    frame, centres = frame_around(Source(y), PLAIN), y.astype(np.float64)
    book = Book(centres, frame, GROUPS, grouped=False)
    book.aim(centres)

    def search(values: Array, *heaps: Array) -> None:
        x = in_form(values, form)
        codes, work = empty_codes(*x.shape), workspace(0, CHUNK_ROWS)
        slack = book.slack(Coded(codes, coding.encode(x, frame, codes, framing_scratch(frame))[0]))
        keys = blocks.aligned((len(book.codebook.group_drift), 2, CHUNK_ROWS), np.int32)
        neighbours.search(x, y, ids, codes, book.codebook, slack, frame.unit, work, keys, heaps_of(*heaps))

    return search
