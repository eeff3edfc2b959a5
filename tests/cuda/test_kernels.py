"""The machine code for each chip."""

import importlib.metadata
import re
import subprocess

import pytest

from gpukm_kernels.cuda import catalogue

pytestmark = pytest.mark.cuda
VARIANTS = [
    pytest.param(name, chip, marks=[] if chip == 90 else [pytest.mark.slow])
    for chip in (90, 75, 80, 100)
    for name in catalogue.names(chip)
]


@pytest.mark.parametrize(("name", "chip"), VARIANTS)
def test_compiles_with_no_spill_and_no_product_that_may_be_fused(name, chip, tmp_path):
    pytest.importorskip("numba_cuda_mlir")
    source = catalogue.cubin(name, chip).with_suffix(".ptx")
    (ptxas,) = (file.locate() for file in importlib.metadata.files("nvidia-cuda-nvcc") if file.name == "ptxas")
    command = [ptxas, "-v", "-c", f"-arch=sm_{chip}", source, "-o", tmp_path / "out.cubin"]
    report, ptx = subprocess.run(command, capture_output=True, text=True, check=True).stderr, source.read_text()
    assert re.search(rf"properties for {name}\s+0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads", report)
    assert "call" not in ptx
    assert ("mma.sync" in ptx) == name.startswith("tensor")
    assert ".ftz" not in ptx
    assert ".approx" not in ptx

    # ptxas may fuse a product and a sum that name no rounding, which the PTX runner would not see.
    ptx = ptx[ptx.index(".entry") :].partition("\n}")[0]
    products = set(re.findall(r"mul\.f64\s+(%\w+),", ptx))
    addends = {register for pair in re.findall(r"(?:add|sub)\.f64\s+%\w+, (\S+), (\S+);", ptx) for register in pair}
    assert not products & addends


def test_only_tensor_cores_need_sm_80():
    assert all(name.startswith("tensor") for name in set(catalogue.names(80)) - set(catalogue.names(75)))
