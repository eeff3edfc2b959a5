"""Several Lloyd updates in one call, for rows so few that each kernel's call would cost more than its work."""

from typing import NamedTuple

from gpukm_kernels.cpu.coding import arrange, encode
from gpukm_kernels.cpu.compiler import Array, kernel
from gpukm_kernels.cpu.records import Bounds, Codebook, Codes, Frame, Workspace
from gpukm_kernels.cpu.reference import squared_distance
from gpukm_kernels.cpu.screen import screen
from gpukm_kernels.cpu.shared import error
from gpukm_kernels.cpu.sums import divide, move
from gpukm_kernels.cpu.verify import verify
from gpukm_kernels.scalar.error import CANCELLATION


class Rows(NamedTuple):
    values: Array
    weights: Array
    codes: Codes
    residual: float
    bounds: Bounds
    work: Workspace


class Centres(NamedTuple):
    values: Array
    means: Array
    """The same memory as `frozen_means`, as scratch."""
    frozen_means: Array
    no_panels: Array
    frame: Frame
    codes: Codes
    framed: Array
    book: Codebook
    relative: float


@kernel
def hurry(
    rows: Rows,
    centres: Centres,
    splitters: Array,
    sums: Array,
    single: bool,
    most: int,
    few_moved: int,
    least_shift: float,
) -> tuple[int, int]:
    """See `gpukm.backends.seam.Tracker.hurry`. Returns the updates made, and the rows that the last one moved."""
    book, work, means, unit, moved = centres.book, rows.work, centres.means, centres.frame.unit, 0
    for done in range(most):
        if divide(sums, splitters, single, means):
            return done, moved
        shift = 0.0
        for j in range(len(means)):
            shift += squared_distance(means, j, centres.values, j)
        if shift <= least_shift:
            return done, moved
        residual = encode(centres.frozen_means, centres.frame, centres.codes, centres.framed)[0]
        scale = arrange(centres.codes, means, centres.values, unit, book)
        for j in range(len(means)):
            for column in range(means.shape[1]):
                centres.values[j, column] = means[j, column]
        slack = error.slack(rows.residual, residual, scale, CANCELLATION, centres.relative)
        doubts, movers, _ = screen(rows.codes, book, slack, rows.bounds, work, len(rows.values), done < 0)
        in_doubt, moving = work.doubts[:doubts], work.movers[:movers]
        verify(rows.values, in_doubt, in_doubt, means, centres.no_panels, unit, rows.codes, book, slack, rows.bounds)
        moved = move(
            rows.values, moving, moving, rows.weights, work.before, rows.bounds.slots, book.labels, splitters, sums
        )
        if moved <= few_moved:
            return done + 1, moved
    return most, moved
