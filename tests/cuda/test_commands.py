"""The commands that concern the GPU."""

import json
import sys

import generate
import numpy as np
import pytest

from gpukm import cli
from gpukm.backends.cuda import device
from gpukm.cli import bench_jobs
from gpukm_kernels.cpu.isa import CPU_NAME
from gpukm_kernels.cuda import catalogue

pytestmark = pytest.mark.cuda
BENCH = "bench --rows 300 --columns 9 -k 5 --updates 2 --repeats 1 -o out"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(bench_jobs, "MOST_KS", 1)
    monkeypatch.setattr(bench_jobs, "PAIRED_ROWS", 50)


def runs(folder):
    assert (folder / "out" / "bench.png").read_bytes().startswith(b"\x89PNG")
    return json.loads((folder / "out" / "bench.json").read_text())["runs"]


@pytest.mark.parametrize("data", ["", "X.npy"])
def test_bench_times_both_with_and_without_transfers(data, cupy, tmp_path, capsys):
    np.save("X.npy", np.asfortranarray(generate.mixture(200, 3).astype(">f8")))
    assert cli.main(f"{BENCH} {data}".split()) == 0
    cpu, sent, resident = runs(tmp_path)
    assert cpu["sse"] == sent["sse"] == resident["sse"]
    assert capsys.readouterr().out.count("identical") == 2
    assert all(0 < run[share] < 1 for run in (cpu, resident) for share in ("share_of_compute", "share_of_memory"))
    others = json.loads((tmp_path / "out" / "bench.json").read_text())["others"]
    assert [list(job["seconds"])[:2] for job in others] == [[cpu["name"], resident["name"]]] * 3
    assert "a loop of scikit-learn's fits" in others[2]["seconds"]
    assert sent["peak_bytes"] >= resident["peak_bytes"] > 0


def test_bench_shows_a_difference(stand_in, capsys):
    stand_in.card.rewrite = lambda name, ptx: ptx.replace("fma.rn", "fma.rz") if "residuals" in name else ptx
    cli.main([*BENCH.split(), "--rows", "6", "--columns", "900"])
    assert capsys.readouterr().out.count("DIFFERENT") == 2


def test_bench_with_no_gpu_reports_the_cpu_and_says_why(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert cli.main(BENCH.split()) == 0
    assert "No figure for a GPU: cupy is not installed" in capsys.readouterr().out
    assert len(runs(tmp_path)) == 1
    assert cli.main([*BENCH.split(), "--backend", "cuda"]) == 2


def test_info_names_the_card(cupy, capsys):
    cli.main(["info"])
    assert f"usable: {device.device().name}" in capsys.readouterr().out


@pytest.mark.parametrize("arch", ["90", "sm_70", "h100"])
def test_warm_refuses_a_chip_by_name(arch, capsys):
    assert cli.main(["warm", "--arch", arch]) == 2
    assert arch in capsys.readouterr().err


@pytest.mark.slow
def test_a_warmed_cache_spares_a_node_all_compiling(python, tmp_path):
    cache = {"GPUKM_CACHE_DIR": str(tmp_path / "cache")}
    warm = "import gpukm.cli; assert gpukm.cli.main('warm {}'.split()) == {}"
    python(warm.format(f"--arch sm_90 --cpu {CPU_NAME}", 0), NUMBA_CPU_NAME="generic", **cache)  # Another processor.
    assert {path.stem for path in tmp_path.glob("cache/sm_90-*/*.cubin")} == set(catalogue.names(90))
    assert "compiling" not in python("import fingerprint; fingerprint.fingerprint()", **cache).stderr
    pairs = "import gpukm, generate; X = generate.mixture(3000, 9); gpukm.nearest(X, X)"
    assert "compiling" not in python(f"{pairs}; gpukm.silhouette_score(X, X[:, 0] > 0)", **cache).stderr
    assert "knows no processor" in python(warm.format("--cpu pentium9", 2), **cache).stderr
