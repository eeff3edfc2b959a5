"""Every variant of every kernel, and the cache of their compiled code.

n, d and k are always run-time arguments, so the list is short and a machine with no GPU can compile all of it.
"""

import functools
import tempfile
from pathlib import Path
from typing import NamedTuple

from gpukm_kernels import folders
from gpukm_kernels.cuda.records import (
    COMPACT_BYTES,
    COMPACT_COLUMNS,
    COMPACT_THREADS,
    SCREEN_THREADS,
    TENSOR_TILES,
    THREADS,
    X_PANELS,
    ring_bytes,
)

OLDEST_CHIP, TENSOR_CHIP = 75, 80


class NoCompiler(ValueError):
    """A kernel is not in the cache, and cannot be compiled here."""


class Variant(NamedTuple):
    module: str
    function: str
    dtype: str = ""
    """What its `Varied` pointers point to."""
    threads: int = THREADS
    resident: int = 4
    """Blocks that its registers must leave room for on a multiprocessor: the most with which none spill."""
    shared_bytes: int = 0
    """Dynamic shared memory, unless a launch asks for less."""
    oldest_chip: int = OLDEST_CHIP

    def resident_on(self, chip: int) -> int:
        """The same code takes more registers before sm_90."""
        return max(1, self.resident - (chip < 90))

    def threads_on(self, chip: int) -> int:
        """So a block that is already alone there has fewer threads."""
        return min(self.threads, THREADS) if chip < 90 and self.resident == 1 else self.threads


_PLAIN = {
    "algebra": ["centre", "multiply", "memberships"],
    "baskets": ["count_common"],
    "coding": ["aim"],
    "columns": ["combine", "truncate", "uniforms", "select"],
    "reading": ["normalise"],
    "packing": ["reform", "map_columns"],
    "measuring": ["minkowski"],
    "reducing": ["fold", "sum_down"],
    "peaks": ["direct_peak"],
    "seeding": ["tally", "choose"],
    "bounds": ["prime", "sift", "conclude"],
    "sums": ["add_terms", "average"],
}
_FOR_ROWS = {
    "coding": ["encode"],
    "reading": ["convert", "gather", "largest"],
    "reference": ["residuals", "all_pairs", "verify"],
    "packing": ["pack"],
    "measuring": ["remeasure"],
    "reducing": ["keep", "mark"],
    "seeding": ["weigh", "absorb"],
    "sums": ["move"],
}
_RESIDENT = {"move": 2, "verify": 3, "average": 2, "all_pairs": 1, "keep": 3, "remeasure": 3, "minkowski": 3}
_RESIDENT |= {"mark": 3, "multiply": 2, "memberships": 3}
VARIANTS = {
    **{
        name: Variant(module, name, resident=_RESIDENT.get(name, 4))
        for module, names in _PLAIN.items()
        for name in names
    },
    **{
        f"{name}_{dtype}": Variant(module, name, dtype, resident=_RESIDENT.get(name, 4))
        for kernels, dtypes in (
            (_FOR_ROWS, ("float32", "float64")),
            ({"columns": ["take", "put"]}, ("int32", "float64")),
        )
        for module, names in kernels.items()
        for name in names
        for dtype in dtypes
    },
    **{f"measure_{dtype}": Variant("measuring", f"measure_{dtype}", dtype, resident=2) for dtype in X_PANELS},
    "tensor_peak": Variant("peaks", "tensor_peak", oldest_chip=TENSOR_CHIP),
    "draw": Variant("seeding", "draw", threads=32),
    "steer": Variant("steering", "steer", threads=32),
    "direct_search": Variant("compact", "direct_search", threads=COMPACT_THREADS[0]),
    **{
        f"tensor_search_{columns}": Variant(
            "compact", f"tensor_search_{columns}", "", COMPACT_THREADS[columns], resident, COMPACT_BYTES, TENSOR_CHIP
        )
        for columns, resident in zip(COMPACT_COLUMNS, (2, 1, 1), strict=True)
    },
    "direct_screen": Variant("direct", "direct_screen", threads=SCREEN_THREADS, resident=5),
    **{
        f"tensor_screen_{tile}": Variant(
            "tensor", f"tensor_screen_{tile}", "", SCREEN_THREADS, resident, ring_bytes(tile), TENSOR_CHIP
        )
        for tile, resident in zip(TENSOR_TILES, (4, 3, 2), strict=True)
    },
}


def names(chip: int) -> list[str]:
    """The variants for a compute capability, such as 90."""
    return [name for name, variant in VARIANTS.items() if chip >= variant.oldest_chip]


def folder(chip: int) -> Path:
    """Where these sources' kernels are kept. It depends on no version of Python or of a library."""
    return folders.cache_root() / f"sm_{chip}-{folders.source_digest('cuda')}"


def cubin(name: str, chip: int) -> Path:
    """A variant's machine code, with its PTX beside it. Only a miss needs the compiler."""
    path = folder(chip) / f"{name}.cubin"
    if path.exists():
        return path
    try:
        from gpukm_kernels.cuda.compiler import compile_variant
    except ImportError as error:
        raise NoCompiler(
            f"{path.parent} lacks the kernel {name}, and {error.name} is not installed to compile it: install gpukm's "
            f"cuda12 or cuda13 extra, or run gpukm warm --arch sm_{chip} on a machine that has it"
        ) from error

    folders.announce(f"sm_{chip}", folder(chip))
    try:
        ptx, code = compile_variant(name, chip)
    except Exception as error:  # Such as for a chip that it does not know.
        raise NoCompiler(f"compiling {name} for sm_{chip} failed: {' '.join(str(error).split())[:400]}") from error
    try:
        return _store(path, ptx, code)
    except OSError:
        return _store(Path(_spare_folder().name) / f"sm_{chip}" / path.name, ptx, code)


def _store(path: Path, ptx: str, code: bytes) -> Path:
    folders.publish(path.with_suffix(".ptx"), ptx.encode())
    folders.publish(path, code)
    return path


@functools.cache
def _spare_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="gpukm-")
