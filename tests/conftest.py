import functools
import importlib.util
import math
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

from gpukm import cli, metrics, readiness, selection
from gpukm.backends.cpu import plan, strips
from gpukm.backends.cuda import device
from gpukm.backends.cuda import plan as cuda_plan
from gpukm.backends.cuda import strips as cuda_strips

pytest.register_assert_rewrite("parity")
STAND_IN = Path(__file__).parent / "stand_in"


@pytest.fixture
def small_blocks(monkeypatch):
    """Give small inputs the many blocks, chunks, groups, rings and threads of large ones."""
    for name, value in {"BLOCK_ROWS": 112, "CHUNK_ROWS": 48, "THREAD_WORK": 1, "ACROSS_CENTRES": 16}.items():
        monkeypatch.setattr(plan, name, value)
    for name, value in {"SMALL_BLOCKS": 0, "RING_COST": 1, "MAKING_COST": 1, "ROWS_A_RING": 1}.items():
        monkeypatch.setattr(plan, name, value)
    monkeypatch.setattr(cuda_plan, "BLOCK_ROWS", 200)


@pytest.fixture
def small_tiles(monkeypatch):
    """Many strips, blocks and threads, and the choice of arithmetic that large jobs get."""
    monkeypatch.setattr(metrics, "LEAST_WORK", 0)
    for name, value in {"STRIP_ROWS": 70, "SCRATCH_ROWS": 70, "BLOCK_ROWS": 32, "THREAD_WORK": 1}.items():
        monkeypatch.setattr(strips, name, value)
    monkeypatch.setattr(cuda_strips, "STRIP_ROWS", 70)
    monkeypatch.setattr(cuda_strips, "SCRATCH_PAIRS", 70 * 130)


@pytest.fixture(scope="session")
def python():
    """Run code in a new interpreter that can import the test modules, and return the finished process."""

    def run(code, **variables):
        folders = [str(Path(__file__).parent), variables.pop("PYTHONPATH", ""), os.environ.get("PYTHONPATH", "")]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, folders)), **variables}
        done = subprocess.run(
            [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture(autouse=True)
def _auto_leaves_host_arrays_on_the_cpu(monkeypatch):
    monkeypatch.setattr(selection, "SECONDS_A_STEP", math.inf)


@functools.cache
def _cupy():
    """The real one if there is a card. Otherwise the stand-in, which executes the kernels' PTX on the CPU."""
    try:
        with warnings.catch_warnings(action="ignore"):
            device.device()
    except Exception:
        if os.environ.get("GPUKM_TESTS_NEED_CUPY"):
            raise
        for name in [name for name in sys.modules if name.partition(".")[0] == "cupy"]:
            del sys.modules[name]
        sys.path.insert(0, str(STAND_IN))
        module = importlib.import_module("cupy")
        sys.path.remove(str(STAND_IN))
        return sys.modules.pop(module.__name__)
    return sys.modules["cupy"]


@pytest.fixture
def cupy(monkeypatch):
    """CuPy, without the check at first use, which has its own tests and here would only hide where a fault is."""
    if sys.platform != "linux":
        pytest.skip("the CUDA compiler is tested on Linux")
    monkeypatch.setitem(sys.modules, "cupy", _cupy())
    monkeypatch.setattr(readiness, "_examine", lambda _: None)
    return _cupy()


@pytest.fixture
def stand_in(cupy, monkeypatch):
    """For tests that count calls or change the card. Their changes are undone."""
    if not hasattr(cupy, "card"):
        pytest.skip("needs the stand-in for CuPy, and this is a real card")
    for name in ("chip", "total", "taken_by_others", "order", "rewrite"):
        monkeypatch.setattr(cupy.card, name, getattr(cupy.card, name))
    monkeypatch.setattr(device, "_opened", functools.cache(device.Device))
    return cupy


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def each_backend(request, monkeypatch):
    """Run a test once on each backend, whatever its estimators ask for."""
    if request.param == "cuda":
        request.getfixturevalue("cupy")
    place = selection.place
    monkeypatch.setattr(selection, "place", lambda _, source, job: place(request.param, source, job))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def backend(request):
    """Each backend's name in turn."""
    if request.param == "cuda":
        request.getfixturevalue("cupy")
    return request.param


@pytest.fixture
def run(capsys):
    """Run a gpukm command, and return its status and what it printed."""

    def run(command):
        try:
            status = cli.main(command.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def mpiexec():
    """The one beside this Python, which the mpich wheel installs, or else the machine's."""
    found = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    if not found:
        pytest.skip("needs mpiexec")
    return [found]
