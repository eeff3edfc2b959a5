"""What a fit may keep in memory, on any backend."""

from gpukm.sources import Source


class TooLittleMemory(ValueError):
    def __init__(self, limit: int, need: str) -> None:
        super().__init__(limit, need)
        self.need = need

    def __str__(self) -> str:
        return f"a memory limit of {self.args[0]:,} bytes is too small: {self.need}"


def _essential_bytes(source: Source) -> int:
    """For each row, slots take 4, the labels that are returned 4, the weights' float64 copy 8, and padding a little."""
    return 17 if source.weighted else 9


def cache_bytes(source: Source) -> int:
    """What codes and bounds may take for each row, so that a fit adds at most the row's own size and 32 bytes."""
    return source.row_bytes + 32 - _essential_bytes(source)


def spare_bytes(source: Source, k: int, limit: int, reserved: int, least_scratch: int) -> int:
    """What a limit leaves for caches and scratch."""
    n, d = source.shape
    needed = reserved + _essential_bytes(source) * n + 96 * k * (d + 16)
    if limit < needed + least_scratch:
        raise TooLittleMemory(limit, f"{n:,} rows, {d:,} columns and {k:,} centres need {needed + least_scratch:,}")
    return limit - needed


def divide(n: int, cache: int, code_bytes: int, most_groups: int) -> tuple[int, int]:
    """Share `cache` bytes a row. Returns the lower bounds that each row keeps, and the bytes left for codes."""
    # Bounds come first, as they spare the codes from being read. They leave half to the codes, if that keeps many.
    room = cache if 4 * cache < code_bytes else max(cache - code_bytes, cache // 2)
    groups = min(most_groups, max(0, (room - 4) // 4))
    return groups, n * (cache - (4 + 4 * groups if groups else 0))
