"""Which rows lie within a radius of which, as int16 words of bits [rows][tiles], and joining those that do."""

import numpy as np

from gpukm_kernels.cpu.compiler import Array, inline, kernel
from gpukm_kernels.cpu.forest import root_of, unite
from gpukm_kernels.cpu.memory import load, load_until, store, trailing_zeros
from gpukm_kernels.cpu.records import TILE, Codebook, Codes
from gpukm_kernels.cpu.reference import squared_distance
from gpukm_kernels.cpu.shared import error
from gpukm_kernels.cpu.tile import ROWS, batch_scores, spread, store_mask
from gpukm_kernels.cpu.vector import bits, greater, lesser, splat, sqrt, where
from gpukm_kernels.scalar.error import TRUSTED, Slack

CHUNK_BYTES = 1 << 18
"""The tiles that stay in the level-2 cache while the rows pass."""
_WORDS = 32


@inline
def _limits(codes: Codes, limit: float, unit: float, slack: Slack, out: Array) -> None:
    """For each row, the highest score that may be within the radius, and one that surely is."""
    outer = splat(np.float32(error.reference_at_most(limit, unit)), TILE)
    inner = lesser(splat(np.float32(error.reference_at_least(limit, unit)), TILE), TRUSTED / 2)
    for at in range(0, out.shape[1], TILE):
        scale = load(codes.scale, at, TILE)
        guess = greater(inner - (sqrt(error.score_limit(inner, scale, slack)) - inner) * 1.5, 0.0)
        store(out, at, error.score_limit(outer, scale, slack))
        is_sure = error.at_most(guess * guess, scale, slack) <= inner
        store(out, out.shape[1] + at, where(is_sure, guess * guess, -np.inf))


@kernel
def mark(
    x: Array,
    y: Array,
    codes: Codes,
    book: Codebook,
    slack: Slack,
    unit: float,
    limit: float,
    queue: Array,
    limits: Array,
    masks: Array,
    out: Array,
) -> None:
    """Set the bits of the pairs whose squared reference distance is at most `limit`, by the screen.

    `queue` lists the rows of x, padded to a multiple of TILE. `limits` is float32 [2][that] and `masks` is int16
    [2][tiles × ROWS], as scratch.
    """
    _limits(codes, limit, unit, slack, limits)
    tiles, chunk = len(book.tiles), max(1, CHUNK_BYTES // book.tiles.strides[0])
    for first in range(0, tiles, chunk):
        last = min(first + chunk, tiles)
        for at in range(0, len(x), ROWS):
            for tile in range(first, last):
                scores = batch_scores(codes, queue, at, book, tile)
                store_mask(masks, tile * ROWS, scores <= spread(limits[0], queue, at, ROWS))
                store_mask(masks, masks.shape[1] + tile * ROWS, scores <= spread(limits[1], queue, at, ROWS))
            for tile in range(first, last):
                rows = bits(load(masks, tile * ROWS, ROWS) != 0) & (1 << min(ROWS, len(x) - at)) - 1
                while rows:
                    row = trailing_zeros(rows)
                    rows &= rows - 1
                    word = np.int64(masks[1, tile * ROWS + row])
                    doubts = masks[0, tile * ROWS + row] & ~word & (1 << min(TILE, len(y) - tile * TILE)) - 1
                    while doubts:
                        lane = trailing_zeros(doubts)
                        doubts &= doubts - 1
                        word |= np.int64(squared_distance(x, at + row, y, tile * TILE + lane) <= limit) << lane
                    out[at + row, tile] = word


@kernel
def weigh(marks: Array, weights: Array, out: Array) -> None:
    """Add to each row's total the weights of its marked columns."""
    for i in range(len(marks)):
        for tile in range(marks.shape[1]):
            lanes = marks[i, tile] & (1 << TILE) - 1
            while lanes:
                out[i] += weights[tile * TILE + trailing_zeros(lanes)]
                lanes &= lanes - 1


@kernel
def join(marks: Array, first_row: int, first_column: int, parents: Array) -> None:
    """Unite each row with its marked columns. A column whose parent is the row's root costs no step of its own."""
    for i in range(len(marks)):
        root = root_of(parents, first_row + i)
        for start in range(0, marks.shape[1], _WORDS):
            tiles = bits(load_until(marks, i * marks.shape[1] + start, (i + 1) * marks.shape[1], _WORDS) != 0)
            while tiles:
                tile = start + trailing_zeros(tiles)
                tiles &= tiles - 1
                first = first_column + tile * TILE
                lanes = marks[i, tile] & bits(load_until(parents, first, len(parents), TILE) != root)
                while lanes:
                    j = first + trailing_zeros(lanes)
                    lanes &= lanes - 1
                    parents[j] = root = unite(parents, root, j)
