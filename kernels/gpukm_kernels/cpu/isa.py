"""The one place that knows which instruction set the kernels are built for."""

import platform
from typing import NamedTuple

import llvmlite.binding as llvm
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


TRIPLE, CPU_NAME, FEATURES = cpu_target.target_context.codegen().magic_tuple()
"""Numba's own view of the target, so that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES narrow the choice."""


def _features() -> set[str]:
    if FEATURES:
        return set(FEATURES.split(","))
    # Only the processor's name is known. See what registers LLVM gives it for a product of int16.
    probe = """define void @probe(ptr %p) {
        %a = load <32 x i16>, ptr %p
        %b = mul <32 x i16> %a, %a
        store <32 x i16> %b, ptr %p
        ret void
    }"""
    code = llvm.Target.from_triple(TRIPLE).create_target_machine(CPU_NAME).emit_assembly(llvm.parse_assembly(probe))
    return {"+avx2", "+avx512f", "+avx512bw"} if "zmm" in code else {"+avx2"} if "ymm" in code else set()


def _detect() -> InstructionSet:
    features = _features()
    if {"+avx2", "+avx512f", "+avx512bw"} <= features:
        return InstructionSet("AVX-512", 8, 4, "llvm.x86.avx512.pmaddw.d.512", 16)
    if "+avx2" in features:
        return InstructionSet("AVX2", 4, 2, "llvm.x86.avx2.pmadd.wd", 8)
    # A widening multiply-add of plain LLVM vectors, which is one `smlal` a register on Arm.
    return InstructionSet("NEON" if platform.machine() in ("aarch64", "arm64") else "portable", 4, 1)


ISA = _detect()
HAS_MASKS = ISA.name == "AVX-512"
"""Whether a masked load or store costs no more than a whole one. Elsewhere most become a branch for each lane."""
SCANS_ALONG = ISA.name == "AVX2"
"""Whether a few centres are scored with columns in the lanes. It has been timed on no other set."""
READS_HALVES = ISA.name in ("AVX-512", "NEON") or "+f16c" in FEATURES.split(",")
"""Whether an instruction widens float16. Elsewhere LLVM would call a library that may not be there."""
