"""Choosing the GPU, and saying why it cannot be used."""

import functools
import gc
import json
import logging
import shutil
import sys
import types
import weakref

import generate
import numpy as np
import pytest

import gpukm
from gpukm import cli, readiness, selection
from gpukm.backends.cuda import device
from gpukm.sources import Source
from gpukm_kernels.cuda import catalogue

pytestmark = pytest.mark.cuda
SECONDS_A_STEP, EXAMINE = selection.SECONDS_A_STEP, readiness._examine
X = generate.mixture(100, 3)
LARGE = Source(np.broadcast_to(np.float32(0), (5_000_000, 128))), selection.Job(1024, passes=30)


@pytest.fixture(autouse=True)
def _a_new_process(monkeypatch):
    monkeypatch.setattr(selection, "SECONDS_A_STEP", SECONDS_A_STEP)
    monkeypatch.setattr(device, "_opened", functools.cache(device.Device))
    selection._say_once.cache_clear()


@pytest.fixture
def unchecked(stand_in, tmp_path, monkeypatch):
    """A machine with every kernel in its cache, and no mark of having passed the check."""
    for name in catalogue.names(90):
        catalogue.cubin(name, 90)
    shutil.copytree(catalogue.folder(90), tmp_path / "kernels", ignore=shutil.ignore_patterns("passed-*"))
    monkeypatch.setattr(catalogue, "folder", lambda _: tmp_path / "kernels")
    monkeypatch.setattr(readiness, "_examine", EXAMINE)
    return stand_in


def no_driver():
    def fail():
        raise RuntimeError("cudaErrorInsufficientDriver: CUDA driver version is insufficient")

    return types.SimpleNamespace(cuda=types.SimpleNamespace(runtime=types.SimpleNamespace(getDevice=fail)))


@pytest.mark.parametrize(
    ("module", "fix"), [(None, r"pip install .*cuda13"), (no_driver(), "InsufficientDriver.*nvidia-smi")]
)
def test_with_no_cupy_or_no_driver(module, fix, monkeypatch, capsys, caplog):
    monkeypatch.setitem(sys.modules, "cupy", module)
    with pytest.raises(ValueError, match=f"backend='cuda' is not usable: .*{fix}"):
        gpukm.KMeans(2, backend="cuda").fit(X)
    assert selection.place("auto", *LARGE)[0].name == "cpu"
    assert not caplog.records
    cli.main(["info", "--json"])
    assert json.loads(capsys.readouterr().out)["cuda"].startswith("not usable: ")


def test_a_small_job_never_touches_cuda(python):
    python(
        "import sys, gpukm, generate; gpukm.KMeans().fit(generate.mixture(50_000, 8)); assert 'cupy' not in sys.modules"
    )


def test_an_old_card_is_refused(stand_in):
    stand_in.card.chip = 70
    with pytest.raises(ValueError, match=r"7\.5 is the oldest"):
        gpukm.KMeans(2, backend="cuda").fit(X)


def test_the_check_runs_once_on_a_machine_and_needs_no_compiler(unchecked, monkeypatch):
    monkeypatch.setitem(sys.modules, "gpukm_kernels.cuda.compiler", None)
    unchecked.calls.clear()
    with gpukm.limits(n_threads=2, memory="1MB"):
        assert selection.place("auto", *LARGE)[0].name == "cuda"
    assert set(catalogue.names(90)) - set(unchecked.calls) == {"direct_peak", "tensor_peak"}
    assert selection.place("auto", Source(X), selection.Job(2))[0].name == "cpu"

    unchecked.calls.clear()
    device._opened.cache_clear()
    assert readiness.cuda_backend().name == "cuda"
    assert not unchecked.calls


def test_a_card_that_disagrees_with_the_cpu_is_not_used(unchecked, caplog):
    unchecked.card.rewrite = lambda name, ptx: (
        ptx.replace("fma.rn.f64", "fma.rz.f64") if name == "residuals_float32" else ptx
    )
    with pytest.raises(ValueError, match="results differ from the CPU's"):
        gpukm.KMeans(2, backend="cuda").fit(X)
    with gpukm.limits(n_threads=2), caplog.at_level(logging.WARNING):
        assert selection.place("auto", *LARGE)[0].name == "cpu"
    assert "using the CPU, as on PTX on a CPU its results differ" in caplog.text
    assert not list(catalogue.folder(90).glob("passed-*"))


def test_a_missing_kernel_and_no_compiler_names_the_fix(unchecked, monkeypatch):
    monkeypatch.setitem(sys.modules, "gpukm_kernels.cuda.compiler", None)
    (catalogue.folder(90) / "sift.cubin").unlink()
    with pytest.raises(ValueError, match="gpukm warm --arch sm_90"):
        gpukm.KMeans(2, backend="cuda").fit(X)


@pytest.mark.parametrize(("plans", "most"), [(False, 1), (True, 100)])
def test_a_job_that_no_plan_can_fit_ends(plans, most, stand_in):
    backend, tries = readiness.cuda_backend(), []

    def job():
        tries.append(plans and backend.hold(X[:0]))
        assert len(tries) <= most
        raise device.DeviceFull("there is no room")

    stand_in.card.taken_by_others += backend.device.free_bytes() - 5000
    with pytest.raises(device.DeviceFull, match="bytes free, and there is no room"):
        backend.run(job)
    assert (len(tries) > 1) == plans


def test_a_kept_verdict_holds_no_callers_data(stand_in, monkeypatch):
    monkeypatch.setattr(readiness, "_examine", lambda _: readiness.Unusable("it is broken"))

    def call(rows):
        with pytest.raises(readiness.Unusable, match="it is broken"):
            readiness.cuda_backend()
        return weakref.ref(rows)

    rows = call(X.copy())
    gc.collect()
    assert rows() is None
