"""Block sizes, group sizes and what to keep in memory. None of these can change a result."""

from typing import NamedTuple

import numpy as np

from gpukm import resources
from gpukm.backends import budget
from gpukm.backends.cpu import blocks, codes
from gpukm.backends.cpu.blocks import float_type, is_native, padded
from gpukm.lazy import LazyRows
from gpukm.sources import Source, Space
from gpukm_kernels.cpu import narrow
from gpukm_kernels.cpu.records import TILE
from gpukm_kernels.cpu.scan import SPARE
from gpukm_kernels.cpu.screen import NOTE_LENGTH

BLOCK_VALUES = 1 << 22
"""The most values in a block, which bounds a thread's scratch when rows have to be converted."""
BLOCK_ROWS = 1 << 17
"""The most rows in a block."""
BLOCK_WORK = 1 << 31
"""The most products in a block's scan: under a second even by the reference distance, so Ctrl-C is heard."""
THREAD_WORK = 1 << 25
"""The fewest products that repay waking a thread."""
BLOCKS_A_THREAD = 6
"""Enough to even out blocks whose bounds skip unequally."""
TASKS_A_THREAD, TASK_ROWS = 24, 1 << 14
"""The same within a kernel, where a task costs next to nothing, and the most rows in one."""
ROW_OVERHEAD = 24
"""A row's bookkeeping against one centre costs about as much as this many columns."""
CHUNK_BYTES, CHUNK_ROWS = 1 << 19, NOTE_LENGTH - SPARE
"""The codes that the screen keeps in the level-2 cache while the groups pass, and the rows it keeps notes on."""
ACROSS_COLUMNS, ACROSS_CENTRES = 20, 48
"""Rows up to this wide are scored so cheaply that only a group of so many centres repays its bound."""
MOST_GROUPS, SMALL_BLOCKS = 128, 2
READ_BYTES = 8 << 20
"""The most in a block that is read from a file or converted, so that it is used while it is still in cache."""
NARROW_WORK = 256
"""A narrow row's pass costs this many products, and a few for each centre."""
NARROW_COLUMNS, FEW_CENTRES_COLUMNS, FEW_CENTRES = 4, 8, 16
"""Rows go without codes up to the first width, and up to the second if there are few centres."""
RING_LEVELS, ROWS_A_RING = (1, 1, 2, 4, 4), 64
"""The rings that repay a centre in each number of columns, and the fewest rows that repay making one."""
RING_COST, MAKING_COST = 18, 44_000
"""Of a row's walk, for each of d² + 4, and of making a ring, where meeting a centre costs d + 2. Measured on Zen 5."""


class Caches(NamedTuple):
    coded_rows: int
    """The rows whose codes are kept. The rest are coded again in each pass."""
    copied_rows: int
    """The rows that are converted only once."""
    held: int
    """The bytes that those two take."""
    groups: int
    """The most lower bounds that a row may keep, or leases if it is narrow. With none, every pass scores everything."""
    is_packed: bool = False
    """Whether rows keep only the scale and norm of their codes, as their values are quickly made again."""


class Plan(NamedTuple):
    block_rows: int
    chunk_rows: int
    threads: int
    is_narrow: bool
    caches: Caches
    task_rows: int
    """If all the rows are at hand, so that many updates can share a call, those that a thread takes at once. Or 0."""
    patience: int
    """The rows after which that call returns to Python for a moment."""


def ring_levels(n: int, k: int, d: int) -> int:
    """For narrow rows: none where meeting every centre is faster."""
    if d > len(RING_LEVELS):
        return 0
    levels = max(1, min(RING_LEVELS[d - 1], n // (2 * ROWS_A_RING * k)))
    return levels if n * (k * (d + 2) - RING_COST * (d * d + 4)) > MAKING_COST * k * levels else 0


def _is_narrow(n: int, k: int, d: int) -> bool:
    if d <= NARROW_COLUMNS:
        return k <= narrow.MOST_MET or n >= ROWS_A_RING * k
    has_all_rings = d <= len(RING_LEVELS) and n >= 2 * ROWS_A_RING * k * RING_LEVELS[d - 1]
    return has_all_rings or (d <= FEW_CENTRES_COLUMNS and k <= FEW_CENTRES)


def plan(source: Source, space: Space, k: int, threads: int, reserved: int) -> Plan:
    """Fit the caches within the size of X plus 32 bytes a row, and everything within the memory limit."""
    (n, d), values = source.shape, source.values
    is_narrow, is_lazy, code_bytes = _is_narrow(n, k, d), isinstance(values, LazyRows), codes.code_bytes(d)
    row_work = (d + ROW_OVERHEAD) * padded(k, TILE)
    block_rows, cache = min(BLOCK_ROWS, BLOCK_VALUES // d), budget.cache_bytes(source)
    # Rows that are no more than a block or two of scratch may as well stay there, and their caches too. So may the
    # bounds of packed rows whose row-major copy takes up their share.
    spare_blocks = 0 if resources.memory_limit() else SMALL_BLOCKS
    is_small = n <= spare_blocks * block_rows
    if is_small or (blocks.is_packed(values) and not (values.flags.c_contiguous or space.changes_rows)):
        cache += 2 * spare_blocks * BLOCK_VALUES // n

    scratch, block_rows = 20 * d + code_bytes + 96, min(block_rows, BLOCK_WORK // row_work)
    if space.changes_rows or is_lazy:
        block_rows = min(block_rows, READ_BYTES // (8 * d))
    elif not (is_small or is_native(values)):
        block_rows = min(block_rows, READ_BYTES // (2 * _converted_bytes(source)))

    wanted = reserved + n * (source.row_bytes + 32) + 96 * k * (d + 16)
    limit = resources.memory_limit() or resources.tight_memory(wanted, least=wanted - n * cache)
    if limit is not None:
        spare = budget.spare_bytes(source, k, limit, reserved, TILE * scratch)
        threads = max(1, min(threads, spare // 4 // (TILE * scratch + 32 * k * d)))
        block_rows = min(block_rows, spare // 4 // threads // scratch)
        cache = min(cache, spare // 2 // n)

    row_work = min(row_work, NARROW_WORK + 2 * min(k, narrow.MOST_MET) * (d + 2)) if is_narrow else row_work
    threads = max(1, min(threads, n * row_work // THREAD_WORK))
    rounds = max(1, min(BLOCKS_A_THREAD, n * row_work // (2 * THREAD_WORK * threads))) if threads > 1 else 1
    count = padded(max(rounds * threads, -(-n // max(block_rows, 1))), threads)
    block_rows = padded(-(-n // count), TILE)

    if is_narrow:
        chunk_rows, caches = narrow.CHUNK_ROWS, _narrow_caches(source, space, cache)
    else:
        chunk_rows = min(block_rows, CHUNK_ROWS, padded(CHUNK_BYTES // code_bytes + 1, TILE))
        caches = _coded_caches(source, space, k, cache, is_small)
    most_rows = min(TASK_ROWS, CHUNK_BYTES // code_bytes + 1) if caches.is_packed else TASK_ROWS
    task_rows = min(block_rows, padded(min(most_rows, -(-n // (TASKS_A_THREAD * threads))), chunk_rows))
    hurries = limit is None and _is_at_hand(source, space, caches, is_narrow)
    return Plan(block_rows, chunk_rows, threads, is_narrow, caches, task_rows * hurries, BLOCK_WORK // row_work + 1)


def _is_at_hand(source: Source, space: Space, caches: Caches, is_narrow: bool) -> bool:
    """Whether kernels can reach or stage every row, in the space, and all that its search keeps."""
    (n, d), values = source.shape, source.values
    is_ready = caches.copied_rows == n or not _converted_bytes(source)
    if not caches.groups or not (is_narrow or caches.coded_rows == n):
        return False
    if space.changes_rows:
        return caches.copied_rows == n if is_narrow else is_ready and 8 * n * d <= 2 * READ_BYTES
    if is_ready or is_narrow or not isinstance(values, np.ndarray):
        return is_ready
    return values.flags.c_contiguous if caches.is_packed else is_native(values.T)


def _converted_bytes(source: Source) -> int:
    """What a row's copy as floats takes, or 0 if it needs none."""
    is_usable = isinstance(source.values, np.ndarray) and is_native(source.values)
    return 0 if is_usable else source.shape[1] * np.dtype(float_type(source.dtype)).itemsize


def _narrow_caches(source: Source, space: Space, cache: int) -> Caches:
    """Leases come first, then converted rows, and then the codes that seeding wants."""
    (n, d), room = source.shape, source.shape[0] * max(0, cache - 4)
    copy_bytes, code_bytes = 8 * d if space.changes_rows else _converted_bytes(source), codes.code_bytes(d)
    copied = copy_bytes and min(n, room // copy_bytes)
    coded = min(n, (room - copied * copy_bytes) // code_bytes)
    return Caches(coded, copied, coded * code_bytes + copied * copy_bytes, int(cache >= 4))


def _coded_caches(source: Source, space: Space, k: int, cache: int, is_small: bool) -> Caches:
    (n, d), values = source.shape, source.values
    most_groups = min(MOST_GROUPS, max(1, k // ACROSS_CENTRES) if d <= ACROSS_COLUMNS else -(-k // TILE))
    if blocks.is_packed(values) and not (is_small or space.changes_rows):
        copy_bytes = 0 if values.flags.c_contiguous else source.row_bytes
        groups, room = budget.divide(n, cache, codes.PACKED_BYTES + copy_bytes, most_groups)
        coded = min(n, room // codes.PACKED_BYTES)
        copied = copy_bytes and min(n, (room - coded * codes.PACKED_BYTES) // copy_bytes)
        return Caches(coded, copied, coded * codes.PACKED_BYTES + copied * copy_bytes, groups, is_packed=True)
    groups, room = budget.divide(n, cache, code_bytes := codes.code_bytes(d), most_groups)
    copy_bytes = _converted_bytes(source) * (is_small and isinstance(values, np.ndarray))
    coded, copied = min(n, room // code_bytes), n * (copy_bytes > 0)
    return Caches(coded, copied, coded * code_bytes + copied * copy_bytes, groups)
