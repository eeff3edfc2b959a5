"""Several Lloyd updates in one call, for rows so few that each kernel's call would cost more than its work."""

from typing import Any, NamedTuple

from gpukm_kernels.cpu import narrow
from gpukm_kernels.cpu.atlas import chart
from gpukm_kernels.cpu.coding import arrange, encode
from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.records import Atlas, Bounds, Codebook, Codes, Frame, Packed, Sheet, Workspace
from gpukm_kernels.cpu.reference import squared_distance
from gpukm_kernels.cpu.screen import screen
from gpukm_kernels.cpu.shared import error
from gpukm_kernels.cpu.sums import divide, move
from gpukm_kernels.cpu.verify import verify
from gpukm_kernels.scalar.error import CANCELLATION


class State(NamedTuple):
    rows: Array
    weights: Array
    slots: Array
    labels: Array
    centres: Array
    """They are moved in place."""
    means: Array
    """Scratch of the same shape."""
    sums: Array
    splitters: Array
    work: Workspace
    frame: Frame


class Coding(NamedTuple):
    codes: Codes
    residual: float
    bounds: Bounds
    no_packed: Packed
    no_panels: Array
    frozen_means: Array
    centre_codes: Codes
    scratch: Array
    book: Codebook
    relative: float


class Charting(NamedTuple):
    atlas: Atlas
    """Of the state's means."""
    scratch: Array
    leases: Array
    sheet: Sheet


@inline
def _by_codes(state: State, way: Coding, moved: int) -> int:
    rows, work, book, unit = state.rows, state.work, way.book, state.frame.unit
    residual = encode(way.frozen_means, state.frame, way.centre_codes, way.scratch)[0]
    scale = arrange(way.centre_codes, state.means, state.centres, unit, book)
    slack = error.slack(way.residual, residual, scale, CANCELLATION, way.relative)
    doubts, movers, _ = screen(way.codes, way.no_packed, book, slack, way.bounds, work, len(rows), moved < 0)
    in_doubt = work.doubts[:doubts]
    verify(rows, in_doubt, in_doubt, state.means, way.no_panels, unit, way.codes, book, slack, way.bounds)
    return movers


@inline
def _by_atlas(state: State, way: Charting, moved: int) -> int:
    chart(state.frame, way.atlas, state.centres, way.scratch)
    return narrow.assign(state.rows, state.frame, way.atlas, state.slots, way.leases, state.work, way.sheet, moved)


def _hurrier(assign: Any) -> Any:
    def hurry(state: State, way: Any, single: bool, most: int, few_moved: int, least_shift: float) -> tuple[int, int]:
        """See `gpukm.backends.seam.Tracker.hurry`. Returns the updates made, and the rows that the last one moved."""
        rows, weights, slots, labels, centres, means, sums, splitters, work, _ = state
        moved = len(rows)
        for done in range(most):
            if divide(sums, splitters, single, means):
                return done, moved
            shift = 0.0
            for j in range(len(means)):
                shift += squared_distance(means, j, centres, j)
            if shift <= least_shift:
                return done, moved
            movers = work.movers[: assign(state, way, moved)]
            for j in range(len(means)):
                for column in range(means.shape[1]):
                    centres[j, column] = means[j, column]
            moved = move(rows, movers, movers, weights, work.before, slots, labels, splitters, sums)
            if moved <= few_moved:
                return done + 1, moved
        return most, moved

    hurry.__name__ = hurry.__qualname__ = f"hurry{assign.__name__}"
    return kernel(hurry)


hurry_by_codes, hurry_by_atlas = _hurrier(_by_codes), _hurrier(_by_atlas)
