"""Saving and loading."""

import json
from pathlib import Path

import generate
import numpy as np
import pandas as pd
import pytest

import gpukm
from gpukm import model

X = generate.mixture(300, 4)


@pytest.fixture
def saved(tmp_path):
    gpukm.KMeans(3, random_state=0).fit(X).save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


@pytest.mark.parametrize("rows", [X, X.astype(float), pd.DataFrame(X, columns=["a", "b", "ü", "=1+1"])])
@pytest.mark.parametrize("parameters", [{"metric": "cosine", "n_init": np.int64(2)}, {"init": X[:3], "tol": 0}])
def test_a_model_comes_back_whole(rows, parameters, tmp_path):
    original = gpukm.KMeans(3, random_state=7, **parameters).fit(rows)
    original.save(tmp_path / "any name")
    loaded = gpukm.load(tmp_path / "any name")
    np.testing.assert_equal(loaded.get_params(), original.get_params())
    for name in (name for name in vars(original) if name.endswith("_") and name != "labels_"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(original, name), strict=True)
    np.testing.assert_array_equal(loaded.predict(rows), original.labels_)


def test_format_version_1_opens():
    loaded = gpukm.load(Path(__file__).parent / "models" / "version-1.npz")
    assert loaded.cluster_centers_.tolist() == [[1, 5], [103, 5]]
    assert (loaded.inertia_, loaded.n_iter_, loaded.converged_, loaded.seed_) == (24, 2, True, 7)
    assert (loaded.init.tolist(), loaded.max_iter, loaded.backend_) == ([[0, 5], [100, 5]], 50, "cpu")
    assert loaded.predict(pd.DataFrame({"width": [90, 9], "height": [5, 5]})).tolist() == [1, 0]


def test_format_version_2_opens():
    loaded = gpukm.load(Path(__file__).parent / "models" / "version-2.npz")
    assert (loaded.scale, loaded.cluster_centers_.tolist()) == ("minmax", [[2, 5], [126, 5]])
    assert loaded.anomaly_scores(pd.DataFrame({"width": [8, 126], "height": [5, 5]})).tolist() == [3, 0]


def test_a_file_cut_anywhere_is_refused(saved):
    whole = saved.read_bytes()
    for size in range(0, len(whole), 37):
        saved.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"model\.npz is (truncated|not a gpukm model)"):
            gpukm.load(saved)


def test_a_changed_centre_is_refused(saved):
    centres = gpukm.load(saved).cluster_centers_
    saved.write_bytes(saved.read_bytes().replace(centres.tobytes(), (centres + 1).tobytes()))
    with pytest.raises(ValueError, match=r"model\.npz is truncated or damaged"):
        gpukm.load(saved)


@pytest.mark.parametrize(
    "write",
    [
        lambda file: np.save(file, X),
        lambda file: np.savez(file, centers=X),
        lambda file: np.savez(file, header=np.array([{"format": model.FORMAT}])),
        lambda file: file.write(b"a,b\n1,2\n"),
    ],
)
def test_a_foreign_file_is_refused(write, saved):
    with saved.open("wb") as file:
        write(file)
    with pytest.raises(ValueError, match=r"model\.npz is not a gpukm model"):
        gpukm.load(saved)


def test_a_newer_file_is_refused(saved):
    np.savez(saved, header=json.dumps({"format": model.FORMAT, "version": model.VERSION + 1}))
    with pytest.raises(ValueError, match=r"model\.npz has format version 3, from a newer gpukm"):
        gpukm.load(saved)


def test_a_failed_save_keeps_the_earlier_file(saved, monkeypatch):
    def fill_the_disk(_, file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(model, "write", fill_the_disk)
    with pytest.raises(OSError, match="No space left"):
        gpukm.KMeans(2).fit(X).save(saved)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]
