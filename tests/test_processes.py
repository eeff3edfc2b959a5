"""Running inside other people's jobs: forks, threads, signals and cold starts."""

import _thread
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import generate
import numpy as np
import pytest

import gpukm
from gpukm import fitting
from gpukm.backends.cpu import index, plan
from gpukm_kernels.cpu import lloyd

FIT = "import gpukm, generate; print(gpukm.KMeans(5, random_state=0).fit(generate.mixture(500, 5)).inertia_)"
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


@pytest.fixture(scope="module")
def printed_sse():
    return f"{gpukm.KMeans(5, random_state=0).fit(generate.mixture(500, 5)).inertia_}\n"


def test_import_is_light(python):
    python("import sys, gpukm; assert not {'numba', 'sklearn', 'cupy', 'matplotlib'} & set(sys.modules)")


@needs_posix
def test_fits_in_workers_forked_after_a_fit(python):
    python("""if True:
        import multiprocessing, generate, gpukm
        X = generate.mixture(100_000, 16)
        def sse(seed):
            with gpukm.limits(n_threads=2):
                return gpukm.KMeans(40, random_state=seed).fit(X).inertia_
        serial = [sse(seed) for seed in range(4)]
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map_async(sse, range(4)).get(120) == serial
    """)


def test_fits_in_four_threads():
    X = generate.mixture(100_000, 16)

    def centres(seed):
        with gpukm.limits(n_threads=2):
            return gpukm.KMeans(40, random_state=seed).fit(X).cluster_centers_

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(centres, range(4))), [centres(seed) for seed in range(4)])


@pytest.mark.parametrize("phase", ["coreset", "refine", "converge"])
def test_ctrl_c_is_heard_within_a_block(phase, small_blocks, monkeypatch):
    X, armed, late, once = generate.mixture(20_000, 9), [], [], threading.Lock()
    search, begin = index.CpuIndex.screen, getattr(fitting, phase)

    def interrupted_search(*args, **options):
        if armed:
            late.append(None)
            if threading.current_thread() is threading.main_thread() and once.acquire(blocking=False):
                late.clear()
                _thread.interrupt_main()
        return search(*args, **options)

    monkeypatch.setattr(fitting, phase, lambda *args: (armed.append(None), begin(*args))[1])
    monkeypatch.setattr(index.CpuIndex, "screen", interrupted_search)
    with gpukm.limits(n_threads=2), pytest.raises(KeyboardInterrupt):
        gpukm.KMeans(20, random_state=0).fit(X)
    assert len(late) <= 1


def test_a_crew_returns_to_python_while_it_measures_gaps(monkeypatch):
    monkeypatch.setattr(plan, "BLOCK_WORK", 1)
    X, phases, kernel = np.random.default_rng(0).standard_normal((2000, 30)), [], lloyd.hurry_by_codes
    monkeypatch.setattr(
        lloyd, "hurry_by_codes", lambda state, *rest: (kernel(state, *rest), phases.append(state.board[0]))[0]
    )
    gpukm.KMeans(96, init=X[:96], max_iter=1).fit(X)
    assert phases.count(lloyd._GAPS) == 5  # After each of the six groups but the last.


def test_ctrl_c_ends_a_crew_within_an_update(small_blocks, monkeypatch):
    X, states, kernel = np.random.default_rng(0).standard_normal((20_000, 9)), [], lloyd.hurry_by_codes

    def interrupted_kernel(state, *rest):
        if threading.current_thread() is not threading.main_thread():
            begun.wait()
            return kernel(state, *rest)
        is_over = kernel(state, *rest)
        states.append(state)
        threading.Timer(0.2, begun.set).start()  # The helper comes late, and must find the crew ended.
        raise AssertionError("the kernel never returned to Python") if is_over else KeyboardInterrupt

    begun = threading.Event()
    monkeypatch.setattr(plan, "BLOCK_WORK", 1 << 18)
    monkeypatch.setattr(lloyd, "hurry_by_codes", interrupted_kernel)
    with gpukm.limits(n_threads=2), pytest.raises(KeyboardInterrupt):
        gpukm.KMeans(20, init=X[:20], tol=0).fit(X)
    assert states[0].findings[-1, lloyd.UPDATES] <= 1


@needs_posix
@pytest.mark.slow
def test_ctrl_c_ends_the_command_and_writes_nothing(tmp_path):
    np.save(tmp_path / "X.npy", np.random.default_rng(0).standard_normal((200_000, 64), np.float32))
    code = "import gpukm.cli, gpukm.fitting, sys; print(flush=True); sys.exit(gpukm.cli.main())"
    command = [sys.executable, "-c", code, *["fit", "X.npy", "-k", "2000", "--n-init", "1000", "-o", "out"]]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        child.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(3)
        child.send_signal(signal.SIGINT)
        assert child.communicate()[1].endswith("gpukm: interrupted\n")
    assert (child.returncode, os.listdir(tmp_path)) == (130, ["X.npy"])


@pytest.mark.slow
def test_with_no_folder_to_cache_in(python, printed_sse, tmp_path):
    (tmp_path / "file").touch()  # Nobody can make a folder under a file, not even root.
    nowhere = str(tmp_path / "file" / "folder")
    done = python(FIT, HOME=nowhere, XDG_CACHE_HOME=nowhere, NUMBA_CACHE_DIR=nowhere, GPUKM_CACHE_DIR=nowhere)
    assert done.stdout == printed_sse


@pytest.mark.slow
def test_eight_cold_starts_fill_one_cache_that_heals(python, printed_sse, tmp_path):
    def start(_=None):
        done = python(FIT, GPUKM_CACHE_DIR=str(tmp_path))
        assert done.stdout == printed_sse
        return "compiling" in done.stderr

    with ThreadPoolExecutor(8) as pool:
        assert any(list(pool.map(start, range(8))))
    assert not start()
    for kernel in tmp_path.glob("*/*sums.move*"):
        kernel.write_bytes(kernel.read_bytes()[:1000])
    assert [start(), start()] == [True, False]
