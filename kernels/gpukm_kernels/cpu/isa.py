"""The one place that knows which instruction set the kernels are built for."""

import platform
from typing import NamedTuple

from numba.core.registry import cpu_target


class InstructionSet(NamedTuple):
    name: str
    rows: int
    """Rows scored at once against a tile of centres: as many as leave the sums in registers."""
    depth: int
    """Columns of a row that one broadcast carries."""
    pair_product: str = ""
    """The LLVM intrinsic that multiplies int16 and adds adjacent products. With VNNI, LLVM fuses it with the sum."""
    pair_lanes: int = 0
    """The int32 lanes that `pair_product` returns."""


def _detect() -> InstructionSet:
    # Numba's own view of the target, so that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES narrow the choice.
    features = set(cpu_target.target_context.codegen().magic_tuple()[2].split(","))
    if {"+avx2", "+avx512f", "+avx512bw"} <= features:
        return InstructionSet("AVX-512", 8, 4, "llvm.x86.avx512.pmaddw.d.512", 16)
    if "+avx2" in features:
        return InstructionSet("AVX2", 4, 2, "llvm.x86.avx2.pmadd.wd", 8)
    # A widening multiply-add of plain LLVM vectors, which is one `smlal` a register on Arm.
    return InstructionSet("NEON" if platform.machine() in ("aarch64", "arm64") else "portable", 4, 1)


ISA = _detect()
