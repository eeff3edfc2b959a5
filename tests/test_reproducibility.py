"""One seed gives the same bits, whatever runs the fit."""

import platform

import generate
import pytest
from fingerprint import fingerprint

import gpukm
from gpukm.backends.cpu import plan
from gpukm_kernels.cpu.isa import ISA

ON_X86 = platform.machine() in ("x86_64", "AMD64")


@pytest.fixture(scope="module")
def expected():
    with gpukm.limits(n_threads=1):
        return fingerprint()


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("block_rows", [400, 4096])
def test_threads_and_block_sizes(threads, block_rows, expected, small_blocks, monkeypatch):
    monkeypatch.setattr(plan, "BLOCK_ROWS", block_rows)
    with gpukm.limits(n_threads=threads):
        assert fingerprint() == expected


@pytest.mark.parametrize("memory", ["1.6MB", "2MB"])
def test_memory_limits(memory, expected):
    with gpukm.limits(memory=memory):
        assert fingerprint() == expected


@pytest.mark.parametrize(
    ("name", "cpu", "features"),
    [
        ("AVX2", "haswell", "+avx2,+fma"),
        pytest.param("AVX-512", "skylake-avx512", "+avx2,+fma,+avx512f,+avx512bw", marks=pytest.mark.slow),
        pytest.param("portable", "nehalem", "+sse4.2", marks=pytest.mark.slow),
    ],
)
def test_instruction_sets(name, cpu, features, expected, python):
    runnable = ["portable", "AVX2", "AVX-512"]
    if not ON_X86 or runnable.index(name) > runnable.index(ISA.name):
        pytest.skip(f"this processor cannot run {name}")
    code = "import fingerprint, gpukm_kernels.cpu.isa as isa; print(isa.ISA.name, fingerprint.fingerprint())"
    assert python(code, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features).stdout.split() == [name, expected]


def test_seeds_differ_and_the_recorded_one_repeats_a_fit():
    X = generate.mixture(2000, 5)
    first, second = (gpukm.KMeans(30).fit(X) for _ in range(2))
    assert first.inertia_ != second.inertia_
    assert (gpukm.KMeans(30, random_state=first.seed_).fit(X).cluster_centers_ == first.cluster_centers_).all()
