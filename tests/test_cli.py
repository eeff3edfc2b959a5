import json
from pathlib import Path

import generate
import numpy as np
import pytest
from PIL import Image

import gpukm
from gpukm import model

X = generate.mixture(400, 3)


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("X.npy", X)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_fit_writes_what_the_library_finds(run):
    status, out, err = run("fit X.npy -k 5 -o out --json")
    expected, summary = gpukm.KMeans(5, random_state=0).fit(X), json.loads(Path("out/summary.json").read_text())
    assert (status, json.loads(out), err) == (0, summary, "")
    np.testing.assert_array_equal(np.load("out/labels.npy"), expected.labels_, strict=True)
    np.testing.assert_array_equal(gpukm.load("out/model.npz").cluster_centers_, expected.cluster_centers_, strict=True)
    assert summary.items() >= {
        "k": 5,
        "sse": expected.inertia_,
        "n_iter": expected.n_iter_,
        "sizes": np.bincount(expected.labels_).tolist(),
        "centers": expected.cluster_centers_.tolist(),
        "columns": [0, 1, 2],
        "backend": "cpu",
        "seed": 0,
    }.items()  # fmt: skip


def test_options_reach_the_fit(run):
    np.save("w.npy", weights := np.arange(400.0))
    options = "--init random --n-init 3 --max-iter 2 --tol 0 --metric cosine --no-refine --seed 4 --weights w.npy"
    assert run(f"fit X.npy -k 5 -o out {options} --threads 1 --memory 50MB")[0] == 0
    expected = gpukm.KMeans(
        5, init="random", n_init=3, max_iter=2, tol=0, metric="cosine", refine=False, random_state=4
    )
    assert gpukm.load("out/model.npz").inertia_ == expected.fit(X, sample_weight=weights).inertia_


def test_a_fit_continues_from_a_model(run):
    run("fit X.npy -k 9 -o whole --no-refine --tol 0")
    run("fit X.npy -k 9 -o parts --no-refine --max-iter 1")
    assert contents("parts")["labels.npy"] != contents("whole")["labels.npy"]
    run("fit X.npy -k 9 -o parts --init parts/model.npz --tol 0")
    assert contents("parts")["labels.npy"] == contents("whole")["labels.npy"]


def test_predict_repeats_the_labels(run):
    run("fit X.npy -k 5 -o out --metric cosine")
    assert run("predict out/model.npz X.npy -o new")[0] == 0
    assert contents("new")["labels.npy"] == contents("out")["labels.npy"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit nan.npy -k 2 -o out", "NaN at row 400, column 0"),
        ("fit cut.npy -k 2 -o out", "cut.npy is not a readable .npy array of numbers: it is truncated"),
        ("fit twice.npy -k 2 -o out", "bytes after its first array"),
        ("fit objects.npy -k 2 -o out", "objects.npy must hold real numbers"),
        ("fit out/summary.json -k 2 -o out", "not of a kind that gpukm reads"),
        ("fit missing.npy -k 2 -o out", "missing.npy: No such file"),
        ("fit X.npy -k 0 -o out", "at least 1"),
        ("fit X.npy -k 401 -o out", "more than the number of rows"),
        ("fit X.npy -k two -o out", "a whole number"),
        ("fit X.npy -k 2 -o X.npy", "not a folder"),
        ("fit X.npy -k 2 -o out --memory lots", "memory must be a size"),
        ("fit X.npy -k 2 -o out --memory 1kB", "too small"),
        ("fit X.npy -k 2 -o out --init out/model.npz", "init must have shape"),
        ("fit X.npy -k 2 -o out --weights out/labels.npy", "is an input"),
        ("fit X.npy -k 2 -o out --init typo.npz", "typo.npz is neither a file"),
        ("demo -o out/summary.json", "must end in .png"),
        ("predict X.npy X.npy -o new", "X.npy is not a gpukm model"),
        ("predict out/model.npz narrow.npy -o new", "has 2 columns"),
        ("predict out/model.npz X.npy -o out", "holds a fit"),
    ],
)
def test_bad_input_gets_one_line_and_loses_nothing(command, cause, run):
    np.save("nan.npy", np.vstack([X, [[np.nan] * 3]]))
    np.save("narrow.npy", X[:, :2])
    np.save("objects.npy", X.astype(object))
    Path("cut.npy").write_bytes(Path("X.npy").read_bytes()[:-9])
    Path("twice.npy").write_bytes(Path("X.npy").read_bytes() * 2)
    run("fit X.npy -k 3 -o out")
    before = contents("out")
    status, out, err = run(command)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert contents("out") == before
    assert not Path("new").exists()


@pytest.mark.parametrize(
    ("failure", "status"), [(OSError(28, "No space left on device"), 2), (KeyboardInterrupt(), 130)]
)
def test_a_failure_while_writing_leaves_every_earlier_result(failure, status, run, monkeypatch):
    def fail(*_):
        raise failure

    run("fit X.npy -k 3 -o out")
    before = contents("out")
    monkeypatch.setattr(model, "write", fail)
    assert run("fit X.npy -k 4 -o out")[0] == status
    assert contents("out") == before


def test_demo_draws_the_photo_in_k_colours(run):
    status, out, _ = run("demo -k 5")
    assert status == 0
    assert "into 5 clusters" in out
    with Image.open("gpukm-demo.png") as picture:
        assert len(picture.crop((picture.width // 2, 0, picture.width, picture.height)).getcolors()) == 5


def test_info_reports_the_threads(run):
    assert json.loads(run("info --json --threads 3")[1])["threads"] == 3


def test_a_fit_does_not_import_scikit_learn(python):
    python(
        "import sys, gpukm.cli; gpukm.cli.main('fit X.npy -k 2 -o out'.split()); assert 'sklearn' not in sys.modules"
    )
    assert Path("out/labels.npy").exists()
