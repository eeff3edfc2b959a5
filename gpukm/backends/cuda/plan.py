"""Which screen to use, how large its tiles and blocks are, and what stays on the device. None can change a result.

No size here has been measured on a GPU yet. They come from counting bytes and instructions; `ci/gpu` searches them.
"""

from typing import NamedTuple

from gpukm.backends import budget
from gpukm.backends.cpu.blocks import padded
from gpukm.backends.cuda import rows
from gpukm.backends.cuda.arrays import DeviceArray, sent_type
from gpukm.sources import Source, Space
from gpukm_kernels.cuda.catalogue import TENSOR_CHIP
from gpukm_kernels.cuda.records import (
    CANDIDATES,
    COMPACT_BYTES,
    COMPACT_COLUMNS,
    DIRECT_TILE,
    MOST_GROUPS,
    SCREEN_THREADS,
    SEGMENT,
    TENSOR_TILES,
    compact_bytes,
)
from gpukm_kernels.scalar import error
from gpukm_kernels.scalar.exact import PARTS

TENSOR_COLUMNS = range(5, (1 << 14) + 1)
"""With fewer, float16 leaves too much in doubt. With more, so does the bound on truncated sums."""
TRUNCATION = 1.4 * 2.0**-23
"""For each column, the share of ‖x‖‖c‖ that tensor cores and the norms' sums may lose. `docs/gpu.md` derives it."""
TILES_WANTED = 8
"""Wide tiles read a row's code fewer times, and narrow ones skip more. Take the narrowest that gives no more."""
NARROW_TILE_CLUSTERS = 32
"""Above this k, the narrowest tile would spend its time reading codes."""
COMPACT_CLUSTERS = 288
"""Up to this k, one kernel with one bound a row should cost less than the scores that more bounds would spare."""
DIRECT_GROUP = 32
PAIRS_A_MEASURE = 32
"""A reference distance costs about as much as the direct screen does for this many pairs of a row and a centre."""
BURST = 10
"""Updates that the host sends before it looks at their record."""
BLOCK_ROWS, BLOCK_BYTES = 1 << 22, 1 << 29
"""The most rows in a block, and the most scratch for one."""
FEWEST_SEGMENT_ROWS = 512
"""Shorter segments would leave their tiles half empty."""
_SEARCH_BYTES, _TEMPORARY_BYTES = 36 + 4 * CANDIDATES, 48


class Screen(NamedTuple):
    kernel: str
    tile: int
    smallest_group: int
    width: int
    half: int
    cancellation: float
    relative: float

    @property
    def code_bytes(self) -> int:
        return 2 * self.width + 8 if self.half else 4 * self.width + 4

    def compact(self, k: int) -> tuple[str, int] | None:
        """The kernel that does a whole search among one group of k centres, if any can, and its shared memory."""
        if not self.half:
            return "direct_search", 0
        columns = next((columns for columns in COMPACT_COLUMNS if self.width <= columns), 0)
        fits = columns and (size := compact_bytes(columns, k)) <= COMPACT_BYTES
        return (f"tensor_search_{columns}", size) if fits else None

    def most_groups(self, k: int) -> int:
        return 1 if k <= COMPACT_CLUSTERS and self.compact(k) else min(MOST_GROUPS, -(-k // self.smallest_group))


def direct_screen(d: int) -> Screen:
    # Differences do not cancel. What is left of that term covers the underflow of their squares.
    return Screen("direct_screen", DIRECT_TILE, DIRECT_GROUP, d, 0, 2.0**-50, error.RELATIVE + d * 2.0**-24)


def screen(chip: int, d: int, k: int) -> Screen:
    if chip < TENSOR_CHIP or d not in TENSOR_COLUMNS:
        return direct_screen(d)
    tiles = TENSOR_TILES[k > NARROW_TILE_CLUSTERS :]
    tile, width = next((tile for tile in tiles if k <= TILES_WANTED * tile), tiles[-1]), padded(d, PARTS)
    lost = TRUNCATION * padded(d, 16)
    return Screen(
        f"tensor_screen_{tile}", tile, tile, width, 1, error.CANCELLATION + 2.25 * lost, error.RELATIVE + 4 * lost
    )


def segment_rows(n: int, blocks_wanted: int) -> int:
    return min(SEGMENT, max(FEWEST_SEGMENT_ROWS, padded(n // blocks_wanted, SCREEN_THREADS)))


class Plan(NamedTuple):
    block_rows: int
    resident_rows: int
    """The rows of a host source that stay on the device. The rest are sent again in each pass."""
    code_room: int
    """Bytes for keeping codes. The rest are made again in each pass."""
    groups: int
    """The most lower bounds that a row may keep. With none, every pass scores everything."""
    most_groups: int
    """The most that k and the screen have a use for."""


def plan(source: Source, space: Space, k: int, chosen: Screen, limit: int, reserved: int) -> Plan:
    """Fit the caches within the size of X plus 32 bytes a row, and everything within `limit` bytes of the device."""
    n, d = source.shape
    values, dtype = source.blocks(n)[0].values, sent_type(source.dtype)
    sent = 0 if isinstance(values, DeviceArray) else d * dtype.itemsize
    converts = rows.needs_converting(dtype, bool(sent) or values.contiguous, space)
    most_groups = chosen.most_groups(k)
    usual = (
        _SEARCH_BYTES
        + _TEMPORARY_BYTES
        + 4 * most_groups
        + 2 * converts * d * rows.converted_type(dtype, space).itemsize
    )
    worst = usual + max(chosen.code_bytes, direct_screen(d).code_bytes) + 2 * sent
    spare = budget.spare_bytes(source, k, limit, reserved, SCREEN_THREADS * worst)

    cache = budget.cache_bytes(source)
    everything_fits = n * (cache + sent) <= spare // 2 and cache - 8 >= chosen.code_bytes
    scratch = usual if everything_fits else worst
    block_rows = min(BLOCK_ROWS, max(SCREEN_THREADS, min(BLOCK_BYTES, spare // 4) // scratch))
    block_rows = -(-n // -(-n // block_rows))
    room = spare - max(spare // 8, block_rows * scratch)
    # Sending rows again costs far more than coding them again, so they come first.
    resident_rows = min(n, room // sent) if sent else 0
    groups, code_room = budget.divide(n, min(cache, (room - resident_rows * sent) // n), chosen.code_bytes, most_groups)
    return Plan(block_rows, resident_rows, code_room, groups, most_groups)
