"""A job that is cut off and run again ends with the same bits."""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import generate
import numpy as np
import psutil
import pytest

import gpukm
from gpukm import checkpoints, fitting, sweeping

X = generate.mixture(2000, 4)
OPTIONS = {"n_clusters": 12, "init": "random", "refine": False, "n_init": 3, "random_state": 0}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(checkpoints, "LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "COST_SHARE", 1e9)


def bits(model):
    return model.cluster_centers_.tobytes(), model.labels_.tobytes(), model.inertia_, model.n_iter_, model.converged_


def crash(step):
    raise KeyboardInterrupt


@pytest.mark.parametrize("options", [{}, {"max_iter": 3, "scale": "auto", "metric": "cosine"}, {"random_state": None}])
def test_a_fit_that_is_cut_off_after_every_update(options, each_backend):
    model, cuts = gpukm.KMeans(**OPTIONS | {"n_init": 2, "tol": 1e-2} | options), 0
    while True:
        try:
            model.fit(X[:300], checkpoint="state.npz", callback=crash)
            break
        except KeyboardInterrupt:
            cuts += 1
    steps = []
    assert bits(model) == bits(
        gpukm.KMeans(**model.get_params() | {"random_state": model.seed_}).fit(X[:300], callback=steps.append)
    )
    assert cuts == len(steps) > 4


def test_a_sweep_that_is_stopped_after_every_pass():
    source, settings, stops = gpukm.sources.Source(generate.mixture(20_000, 3)), gpukm.settings.Settings(), 0
    while True:
        try:
            found = sweeping.sweep(
                source, [2, 11], settings, 0, checkpoint=checkpoints.Checkpoint("state.npz", lambda: True)
            )
            break
        except gpukm.progress.Stopped:
            stops += 1
    expected = sweeping.sweep(source, [2, 11], settings, 0)
    assert (found.curve, found.models[11].n_iter) == (expected.curve, expected.models[11].n_iter)
    assert stops == max(model.n_iter for model in expected.models.values()) > 2


def _nudged():
    rows = X.copy()
    rows[-1, -1] = np.nextafter(rows[-1, -1], 9, dtype=np.float32)
    return rows


@pytest.mark.parametrize(
    ("rows", "weights", "options", "cause"),
    [
        (_nudged(), None, {}, "other data"),
        (X[::-1], None, {}, "other data"),
        (X.astype(float), None, {}, "other data"),
        (X, 1 + np.arange(2000), {}, "other data"),
        (X, None, {"n_clusters": 11}, r"other n_clusters \(12, not 11\)"),
        (X, None, {"random_state": 1}, r"other seed \(0, not 1\)"),
        (X, None, {"init": X[:12]}, "init"),
    ],
)
def test_a_checkpoint_of_another_job_is_refused_and_kept(rows, weights, options, cause):
    gpukm.KMeans(**OPTIONS).fit(X, checkpoint="state.npz")
    before = Path("state.npz").read_bytes()
    with pytest.raises(ValueError, match=cause):
        gpukm.KMeans(**OPTIONS | options).fit(rows, sample_weight=weights, checkpoint="state.npz")
    assert Path("state.npz").read_bytes() == before


def test_another_kind_of_file_is_not_overwritten():
    gpukm.KMeans(2).fit(X).save("model.npz")
    with pytest.raises(ValueError, match=r"model\.npz is not a gpukm checkpoint"):
        gpukm.KMeans(2).fit(X, checkpoint="model.npz")


def test_format_version_1_resumes(monkeypatch):
    Path("state.npz").write_bytes((Path(__file__).parent / "models" / "checkpoint-1.npz").read_bytes())
    monkeypatch.setattr(fitting, "_start", None)
    rows, steps = np.arange(20.0)[:, None], []
    model = gpukm.KMeans(2, init=rows[:2], random_state=0).fit(rows, checkpoint="state.npz", callback=steps.append)
    assert (steps[0].iteration, model.cluster_centers_.ravel().tolist()) == (2, [4.5, 14.5])


def test_the_library_installs_no_signal_handler(monkeypatch):
    monkeypatch.setattr(signal, "signal", None)
    assert gpukm.KMeans(2).fit(X, checkpoint="state.npz").converged_


FIT = "fit X.npy -k 12 --init random --no-refine --n-init 1 --tol 0 --no-report -o"


def test_a_time_limit_always_leaves_the_job_further_on(run):
    np.save("X.npy", X)
    expected, statuses = json.loads(run(f"{FIT} whole --json")[1]), []
    while not statuses or statuses[-1] == 75:
        statuses.append(run(f"{FIT} out --max-time 0")[0])
    assert statuses == [75] * (expected["n_iter"] + 1) + [0]
    assert Path("out/labels.npy").read_bytes() == Path("whole/labels.npy").read_bytes()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
@pytest.mark.parametrize(
    ("phase", "message"), [("converge", "work so far in out/checkpoint.npz"), ("coreset", "while seeding")]
)
def test_a_signal_asks_for_a_requeue(phase, message, number, run, monkeypatch):
    np.save("X.npy", X)
    begin, handler = getattr(fitting, phase), signal.getsignal(number)
    with monkeypatch.context() as patch:
        patch.setattr(fitting, phase, lambda *args: (os.kill(os.getpid(), number), begin(*args))[1])
        status, _, err = run("fit X.npy -k 12 -o out --checkpoint")
    assert (status, message in err, signal.getsignal(number)) == (75, True, handler)
    assert run("fit X.npy -k 12 -o out --checkpoint")[0] == 0
    np.testing.assert_array_equal(np.load("out/labels.npy"), gpukm.KMeans(12, random_state=0).fit(X).labels_)


@pytest.mark.slow
def test_killed_at_random_moments_and_resumed_on_other_numbers_of_ranks(run, mpiexec):
    np.save("X.npy", np.random.default_rng(0).standard_normal((150_000, 32), np.float32))
    command, rng, kills = (
        "fit X.npy -k 100 --init random --no-refine --n-init 20 --tol 0 --max-iter 200 --no-report -o",
        random.Random(0),
        0,
    )
    expected = json.loads(run(f"{command} whole --json")[1])
    saves, checkpoint = set(), Path("out/checkpoint.npz")

    def saved():
        return checkpoint.read_bytes() if checkpoint.exists() else None

    while True:
        ranks = [*mpiexec, "-n", str(1 + kills % 3)]
        with subprocess.Popen(
            [*ranks, sys.executable, "-m", "gpukm", *command.split(), "out", "--checkpoint", "--mpi"],
            stdout=subprocess.DEVNULL,
        ) as job:
            while kills % 2 and job.poll() is None and saved() in saves | {None}:
                time.sleep(0.05)  # On a busy machine, starting may take longer than any of the waits below.
            try:
                assert job.wait(rng.uniform(*((0, 0.5) if kills % 2 else (1, 3))) if kills < 5 else 300) == 0
                break
            except subprocess.TimeoutExpired:
                for process in psutil.Process(job.pid).children(recursive=True)[::-1]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
                job.kill()
                kills += 1
                saves.add(saved())
    assert len(saves - {None}) >= 2
    assert json.loads(Path("out/summary.json").read_text())["centers"] == expected["centers"]
    assert Path("out/labels.npy").read_bytes() == Path("whole/labels.npy").read_bytes()
