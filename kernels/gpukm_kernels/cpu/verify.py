"""Settling the rows that the screen left in doubt, by the reference distance."""

import numpy as np

from gpukm_kernels.cpu.coding import radius
from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.memory import count_ones, prefetch_rows, trailing_zeros
from gpukm_kernels.cpu.pairs import tile_distances
from gpukm_kernels.cpu.records import TILE, Bounds, Codebook, Codes
from gpukm_kernels.cpu.reference import two_distances
from gpukm_kernels.cpu.shared import error
from gpukm_kernels.cpu.tile import row_scores
from gpukm_kernels.cpu.vector import bits, iota, least, lesser, splat, where
from gpukm_kernels.scalar.error import FAR, Slack

CROWD = 7
"""From this many close centres on, it is faster to measure their whole tile at once."""


@inline
def _tighten(bounds: Bounds, row: int, group: int, bound: float) -> None:
    if bound < bounds.lower[row // TILE, group, row % TILE]:
        bounds.lower[row // TILE, group, row % TILE] = bound


@inline
def _contest(
    book: Codebook, bounds: Bounds, row: int, unit: float, nearest: float, winner: int, squared: float, slot: int
) -> tuple[float, int]:
    """The nearer of the winner so far, if any, and another slot. The loser bounds its group."""
    if winner < 0 or squared < nearest or (squared == nearest and book.labels[slot] < book.labels[winner]):
        nearest, winner, squared, slot = squared, slot, nearest, winner
    if slot >= 0:
        _tighten(bounds, row, slot >> book.group_bits, error.reference_at_least(squared, unit))
    return nearest, winner


@kernel
def verify(
    rows: Array,
    picks: Array,
    doubts: Array,
    centres: Array,
    panels: Array,
    unit: float,
    codes: Codes,
    book: Codebook,
    slack: Slack,
    bounds: Bounds,
) -> None:
    """Give each row in `doubts`, whose values are rows[picks], the slot of its nearest centre.

    Only the centres that a row's scores cannot rule out are measured. Their distances also replace the row's bounds,
    so that a close call is not made again until the centres have moved. `panels` holds the centres by slot, as
    float64 [tiles][d][TILE], or is empty where few rows are in doubt.
    """
    k, group_tiles, longest = len(book.labels), (1 << book.group_bits) // TILE, radius(book)
    for at in range(len(doubts)):
        if at + 2 < len(doubts):
            prefetch_rows(rows, picks[at + 2], 1)
            prefetch_rows(codes.values, doubts[at + 2], 1)
        row = doubts[at]
        upper, scale = bounds.upper[row], splat(codes.scale[row], TILE)
        limit = error.score_limit(error.rival_limit(splat(upper, TILE), scale, slack, longest), scale, slack)
        nearest, winner = np.inf, -1
        for group in range(len(book.group_drift)):
            if bounds.lower[row // TILE, group, row % TILE] > upper and group != bounds.slots[row] >> book.group_bits:
                continue
            bounds.lower[row // TILE, group, row % TILE] = FAR
            others = splat(np.float32(FAR * FAR), TILE)
            for tile in range(group * group_tiles, min((group + 1) * group_tiles, len(book.tiles))):
                scores = row_scores(codes, doubts, at, book, tile)
                close = (scores <= limit) & (iota(TILE) < k - tile * TILE)
                others = where(close, others, lesser(others, scores))
                lanes = bits(close)
                if len(panels) and count_ones(lanes) >= CROWD:
                    measured = where(close, tile_distances(rows, picks[at], panels, tile), np.inf)
                    shortest = least(measured)
                    lanes, second = bits(measured == shortest), least(where(measured > shortest, measured, np.inf))
                    _tighten(bounds, row, group, error.reference_at_least(second, unit))
                while lanes:
                    slot, rest = tile * TILE + trailing_zeros(lanes), lanes & lanes - 1
                    other, lanes = tile * TILE + trailing_zeros(rest) if rest else slot, rest & rest - 1
                    a, b = two_distances(rows, picks[at], centres, book.labels[slot], book.labels[other])
                    nearest, winner = _contest(book, bounds, row, unit, nearest, winner, a, slot)
                    if rest:
                        nearest, winner = _contest(book, bounds, row, unit, nearest, winner, b, other)
            _tighten(bounds, row, group, np.float64(least(error.at_least(others, scale, slack))))
        bounds.slots[row], bounds.upper[row] = winner, error.reference_at_most(nearest, unit)
