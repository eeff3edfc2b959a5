"""Threads and memory."""

import sys
import tracemalloc

import generate
import numpy as np
import pytest

import gpukm
from gpukm import resources
from gpukm.backends.cpu import plan


def peak_bytes(X, k, weights=None, **parameters):
    """Every array of a fit is NumPy's, so Python's tracer sees them all."""
    gpukm.KMeans(2, **parameters).fit(X[:100])  # Loads the kernels.
    tracemalloc.start()
    try:
        gpukm.KMeans(k, max_iter=4, random_state=0, **parameters).fit(X, sample_weight=weights)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_limits_nest_and_end(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    with gpukm.limits(n_threads=3, memory="1.5 GiB"), gpukm.limits(memory="2GB"):
        assert (resources.thread_count(), resources.memory_limit()) == (3, 2 * 10**9)
    assert (resources.thread_count(), resources.memory_limit()) == (5, None)


def test_slurm_caps_the_threads(python):
    code = "from gpukm import resources; print(resources.thread_count())"
    assert python(code, OMP_NUM_THREADS="", SLURM_CPUS_PER_TASK="1").stdout == "1\n"


@pytest.mark.parametrize("limit", [{"n_threads": 0}, {"n_threads": 1.5}, {"memory": "much"}, {"memory": -1}])
def test_bad_limits(limit):
    with pytest.raises(ValueError, match=next(iter(limit))), gpukm.limits(**limit):
        pass


@pytest.mark.parametrize(
    ("d", "dtype", "k", "parameters"),
    [
        (1, "uint8", 8, {}),
        (3, "float32", 200, {"n_init": 2}),
        (24, "uint8", 64, {"init": "random-partition"}),
        (24, "float16", 64, {"metric": "cosine"}),
        (24, "float64", 300, {"init": "density"}),
    ],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_a_row_adds_at_most_its_size_and_32_bytes(d, dtype, k, parameters, weighted, monkeypatch):
    monkeypatch.setattr(plan, "BLOCK_ROWS", 4096)  # So that both sizes have the same fixed scratch.
    X = (generate.mixture(400_000, d) * 12 + 128).astype(dtype)
    weights = np.ones(len(X), np.float32) + (X[:, 0] > 128)
    with gpukm.limits(n_threads=1):
        half, whole = (
            peak_bytes(X[:n], k, weights[:n] if weighted else None, **parameters) for n in (200_000, 400_000)
        )
    assert whole - half <= X[200_000:].nbytes + 32 * 200_000
    assert whole <= X.nbytes + 32 * len(X) + 20e6


@pytest.mark.parametrize("megabytes", [15, 24])
@pytest.mark.parametrize("parameters", [{}, {"metric": "cosine"}, {"init": "density"}])
def test_a_memory_limit_is_kept(megabytes, parameters):
    X = generate.mixture(200_000, 64)
    with gpukm.limits(memory=f"{megabytes}MB"):
        assert peak_bytes(X, 50, **parameters) <= megabytes * 1e6 < peak_unlimited(X)


def peak_unlimited(X):
    with gpukm.limits(memory="1TB"):
        return peak_bytes(X, 50)


@pytest.mark.slow
def test_many_centres_within_256_megabytes():
    with gpukm.limits(memory="256MB"):
        assert peak_bytes(generate.mixture(500_000, 4), 5000) <= 256e6


def test_a_limit_counts_the_longer_sums_of_a_wide_range_of_exponents():
    X = np.random.default_rng(0).random((20_000, 256))
    X[0, 0] = 1e-300
    with gpukm.limits(2, "14MB"), pytest.raises(ValueError, match="too small"):
        gpukm.KMeans(200, init=X[:200]).fit(X)
    with gpukm.limits(2, "45MB"):
        assert peak_bytes(X, 200, init="random", refine=False, n_init=1) <= 45e6


def test_density_takes_fewer_rows_when_they_are_wide():
    X = np.random.default_rng(0).integers(255, size=(2000, 10_000), dtype=np.uint8)
    with gpukm.limits(n_threads=1):
        assert peak_bytes(X, 2, init="density", refine=False) <= X.nbytes + 64e6


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_by_default_a_command_keeps_to_the_jobs_share_of_memory(python, tmp_path):
    np.save(path := tmp_path / "X.npy", np.tile(generate.mixture(100_000, 128), (12, 1)))
    code = f"""if True:
        import gpukm.cli, pathlib
        assert gpukm.cli.main("fit {path} -k 40 --max-iter 3 -o {tmp_path / "out"}".split()) == 0
        print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    """
    python(code, SLURM_MEM_PER_NODE="400")  # Compiling takes memory too.
    assert int(python(code, SLURM_MEM_PER_NODE="400").stdout.split()[-1]) < 400 * 1024 < path.stat().st_size / 1024
