"""Block sizes, group sizes and what to keep in memory. None of these can change a result."""

from typing import NamedTuple

from gpukm import resources
from gpukm.backends import budget
from gpukm.backends.cpu import codes
from gpukm.backends.cpu.blocks import is_native, padded
from gpukm.lazy import LazyRows
from gpukm.sources import Source, Space
from gpukm_kernels.cpu.records import TILE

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
ROW_OVERHEAD = 24
"""A row's bookkeeping against one centre costs about as much as this many columns."""
CHUNK_BYTES, CHUNK_ROWS = 1 << 19, 1024
"""The codes that the screen keeps in the level-2 cache while the groups pass, and the rows it keeps notes on."""
GROUP_WORK = 128
"""The fewest products in a group that repay its bound."""
MOST_GROUPS, SMALL_BLOCKS = 128, 2
READ_BYTES = 8 << 20
"""The most in a block that is read from a file or converted, so that it is used while it is still in cache."""


class Plan(NamedTuple):
    block_rows: int
    chunk_rows: int
    threads: int
    coded_rows: int
    """The rows whose codes are kept. The rest are coded again in each pass."""
    groups: int
    """The most lower bounds that a row may keep. With none, every pass scores everything."""
    keeps_rows: bool
    """Whether rows that are not native floats are converted only once."""
    hurries: bool
    """Whether they are one block, of so little work that several updates should share a call."""


def plan(source: Source, space: Space, k: int, threads: int, reserved: int) -> Plan:
    """Fit the caches within the size of X plus 32 bytes a row, and everything within the memory limit."""
    n, d = source.shape
    code_bytes = codes.code_bytes(d)
    row_work = (d + ROW_OVERHEAD) * padded(k, TILE)
    block_rows = min(BLOCK_ROWS, BLOCK_VALUES // d)
    cache, is_read = budget.cache_bytes(source), space.changes_rows or isinstance(source.values, LazyRows)
    # Rows that are no more than a block or two of scratch may as well stay there, and their caches too.
    is_small = n <= SMALL_BLOCKS * block_rows and not resources.memory_limit()
    if is_small:
        cache += 4 * BLOCK_VALUES // n

    scratch, block_rows = 20 * d + code_bytes + 96, min(block_rows, BLOCK_WORK // row_work)
    if is_read or not (is_small or is_native(source.values)):
        block_rows = min(block_rows, READ_BYTES // (8 * d))

    wanted = reserved + n * (source.row_bytes + 32) + 96 * k * (d + 16)
    limit = resources.memory_limit() or resources.tight_memory(wanted, least=wanted - n * cache)
    if limit is not None:
        spare = budget.spare_bytes(source, k, limit, reserved, TILE * scratch)
        threads = max(1, min(threads, spare // 4 // (TILE * scratch + 32 * k * d)))
        block_rows = min(block_rows, spare // 4 // threads // scratch)
        cache = min(cache, spare // 2 // n)

    threads = max(1, min(threads, n * row_work // THREAD_WORK))
    rounds = max(1, min(BLOCKS_A_THREAD, n * row_work // (2 * THREAD_WORK * threads))) if threads > 1 else 1
    count = padded(max(rounds * threads, -(-n // max(block_rows, 1))), threads)
    block_rows = padded(-(-n // count), TILE)

    most_groups = min(MOST_GROUPS, -(-k // TILE), max(1, k * d // GROUP_WORK))
    groups, code_room = budget.divide(n, cache, code_bytes, most_groups)
    chunk_rows = min(block_rows, CHUNK_ROWS, padded(CHUNK_BYTES // code_bytes + 1, TILE))
    hurries = is_small and n <= block_rows and n * row_work < 2 * THREAD_WORK and groups > 0
    return Plan(block_rows, chunk_rows, threads, min(n, code_room // code_bytes), groups, is_small, hurries)
