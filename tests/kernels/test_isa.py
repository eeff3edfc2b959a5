"""The code that the screen becomes on processors other than this one."""

import platform

import pytest

ASSEMBLE = """
import sys, numpy, gpukm, llvmlite.binding as llvm
from gpukm_kernels.cpu.screen import screen
llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
gpukm.KMeans(2).fit(numpy.eye(9))
machine = llvm.Target.from_triple({triple!r}).create_target_machine({cpu!r})
module = llvm.parse_assembly(screen.inspect_llvm(screen.signatures[0]))
module.triple, module.data_layout = machine.triple, str(machine.target_data)
print(machine.emit_assembly(module))
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="starts from code for x86")
@pytest.mark.parametrize(
    ("features", "triple", "cpu", "instruction"),
    [
        ("+sse4.2", "aarch64-linux-gnu", "neoverse-n1", "smlal"),
        ("+avx2,+fma", "x86_64-linux-gnu", "haswell", "vpmaddwd"),
    ],
)
def test_the_products_are_vector_instructions(features, triple, cpu, instruction, python, tmp_path):
    variables = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features, "GPUKM_CACHE_DIR": str(tmp_path)}
    assert python(ASSEMBLE.format(triple=triple, cpu=cpu), **variables).stdout.count(instruction) >= 8
