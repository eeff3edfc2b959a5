"""How far each centre lies from each group. A row within r of a centre is at least that, less r, from the group."""

import numpy as np

from gpukm_kernels.cpu.compiler import kernel
from gpukm_kernels.cpu.memory import gather, load, store
from gpukm_kernels.cpu.records import TILE, Codebook, Codes, Workspace
from gpukm_kernels.cpu.scan import SPARE, scan
from gpukm_kernels.cpu.shared import error
from gpukm_kernels.cpu.vector import view
from gpukm_kernels.scalar.error import DOWN, Slack

ROWS_A_CENTRE = 10
"""Measuring the gaps is like scoring a row for each centre. It is repaid by a pass that scores this many."""
UPKEEP = 0.2
"""What keeping a bound costs, against scoring its group."""


@kernel
def renew(
    codes: Codes, book: Codebook, slack: Slack, work: Workspace, start: int, stop: int, n: int, scored: float
) -> None:
    """Bring the gaps of these slots up to date, once all the centres, whose codes these are, have been arranged.

    If n rows are few, and so are the pairs of a row and a group that were last scored, gaps are only loosened.
    """
    gaps = book.gaps
    if scored + UPKEEP * n * len(gaps) < ROWS_A_CENTRE * len(book.labels) * len(gaps):
        for group in range(len(gaps)):
            for slot in range(start, stop, TILE):
                place = group * gaps.shape[1] + slot
                nearer = load(gaps, place, TILE) * DOWN - load(book.drift, slot, TILE)
                store(gaps, place, nearer * DOWN - book.group_drift[group])
        return
    for first in range(start, stop, len(work.queue) - SPARE):
        count = min(len(work.queue) - SPARE, stop - first)
        for at in range(count):
            work.queue[at] = book.labels[first + at]
        for group in range(len(gaps)):
            scan(codes, book, group, work, count, 0, 0)
            for at in range(0, count, TILE):
                scores, scale = view(load(work.firsts, at, TILE), np.float32), gather(codes.scale, work.queue, at, TILE)
                store(gaps, group * gaps.shape[1] + first + at, error.at_least(scores, scale, slack))
