"""From a table to results that people can join to it."""

import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import customers
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import gpukm
from gpukm import anomalies

TABLE, SEGMENTS = customers.table()


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(anomalies, "CHUNK_ROWS", 150)
    TABLE.to_csv("t.csv", index=False)


def test_a_customer_table_gives_its_segments_by_default(run):
    status, out, _ = run("fit t.csv -k auto -o out")
    assert status == 0
    assert "Left out: customer_id (an identifier, by its name), name (not numbers), postcode (an identifier" in out
    assert "Clipped cells: 1 in age" in out
    labels = pd.read_csv("out/labels.csv", dtype={"customer_id": str})
    assert labels.columns.tolist() == ["customer_id", "label", "distance", "anomaly_score"]
    assert labels.customer_id.tolist() == TABLE.customer_id.tolist()
    assert adjusted_rand_score(np.delete(SEGMENTS, 7), labels.label.drop(7)) > 0.98
    assert labels.anomaly_score.idxmax() == 7

    model, features = gpukm.load("out/model.npz"), TABLE[["age", "income", "visits"]]
    np.testing.assert_array_equal(labels.label, np.load("out/labels.npy"))
    np.testing.assert_allclose(labels.distance, model.transform(features).min(axis=1), 1e-6)
    np.testing.assert_allclose(labels.anomaly_score, model.anomaly_scores(features), 1e-6)
    centres = pd.read_csv("out/centers.csv")
    np.testing.assert_allclose(centres[features.columns], model.cluster_centers_, 1e-15)
    assert centres.rows.tolist() == np.bincount(labels.label).tolist()


def test_parquet_in_gives_parquet_out_with_ids_of_their_own_type(run):
    table = TABLE.assign(customer_id=2**60 + np.arange(400))
    table.to_parquet("t.parquet")
    run("fit t.csv -k 4 -o out")
    assert run("fit t.parquet -k 4 -o out --no-report")[0] == 0
    pd.testing.assert_series_equal(pd.read_parquet("out/labels.parquet").customer_id, table.customer_id)
    assert sorted(os.listdir("out")) == ["centers.csv", "labels.npy", "labels.parquet", "model.npz", "summary.json"]


@pytest.mark.parametrize("columns", [["age", "income"], ["customer_id", "age", "income"]])
def test_dropped_rows_keep_their_lines(columns, run):
    gaps, table = [0, 8, 150, 151, 398, 399], TABLE[columns].astype({"age": float})
    table.loc[gaps, "age"] = np.nan
    table.to_csv("t.csv", index=False)
    assert "Dropped 6 rows" in run("fit t.csv -k 4 -o out --missing drop")[1]
    labels = pd.read_csv("out/labels.csv")
    assert np.flatnonzero(labels.label < 0).tolist() == np.flatnonzero(labels.distance.isna()).tolist() == gaps
    assert labels.iloc[:, 0].tolist() == (
        TABLE.customer_id.astype(int).tolist() if len(columns) > 2 else list(range(400))
    )
    np.testing.assert_array_equal(labels.label, np.load("out/labels.npy"))
    assert re.search(r"<td>7<td>.*\n.*<b>age</b> 999", Path("out/report.html").read_text("utf-8"))


def test_formulas_stay_text(run):
    ids = ["=1+1", "+1", "-5", "@x", "-2+3", " =A1", 'a,"b"', "plain"]
    pd.DataFrame({"=id": ids, "@a": np.arange(8) % 2 + 0.5, "<script>": np.arange(8) / 3}).to_csv("t.csv", index=False)
    assert run("fit t.csv -k 2 -o out")[0] == 0
    assert pd.read_csv("out/labels.csv")["'=id"].tolist() == [
        "'=1+1",
        "'+1",
        "-5",
        "'@x",
        "'-2+3",
        "' =A1",
        'a,"b"',
        "plain",
    ]
    assert pd.read_csv("out/centers.csv").columns.tolist() == ["label", "rows", "'@a", "<script>"]
    assert "<script>" not in Path("out/report.html").read_text("utf-8")


def test_predict_repeats_columns_scaling_and_fills_and_notices_other_units(run):
    run("fit t.csv -k 4 -o out --missing mean")
    new = TABLE.iloc[:, ::-1].assign(extra=1.5)
    new.loc[0, "visits"] = np.nan
    new.to_csv("new.csv", index=False)
    status, out, err = run("predict out/model.npz new.csv -o new")
    assert (status, err, "Filled missing values: 1 in visits" in out) == (0, "", True)
    assert Path("new/labels.csv").read_text().splitlines()[2:] == Path("out/labels.csv").read_text().splitlines()[2:]
    run("predict out/model.npz t.csv --columns visits,age,income -o new")
    assert Path("new/labels.csv").read_text() == Path("out/labels.csv").read_text()
    TABLE.assign(age=12 * TABLE.age).to_csv("months.csv")
    assert "100% of these rows lie over 3 times as far" in run("predict out/model.npz months.csv -o new")[2]
    TABLE.drop(columns="age").to_csv("less.csv")
    assert "lacks the model's column 'age'" in run("predict out/model.npz less.csv -o new")[2]


def test_only_a_tables_own_columns_are_scaled_by_default(run):
    rows = TABLE[["age", "income"]].to_numpy()
    pd.DataFrame({"vector": list(rows)}).to_parquet("v.parquet")
    np.save("x.npy", rows)
    for given, scale in [("t.csv", "auto"), ("t.csv --metric cosine", None), ("v.parquet", None), ("x.npy", None)]:
        summary = json.loads(run(f"fit {given} -k 2 -o out --json")[1])
        assert summary["scale"] == scale
    assert summary["notes"] == ["column 1 holds 100.0% of the variance, so it alone decides the clusters: see --scale"]
    run("fit v.parquet -k 2 -o out")
    assert run("predict out/model.npz v.parquet -o new")[0] == 0


def test_a_sample_is_fitted_and_all_rows_are_labelled(run):
    summary = json.loads(run("fit t.csv -k 4 --sample 100 -o out --json")[1])
    model = gpukm.load("out/model.npz")
    assert (summary["rows"], summary["sse"]) == (400, -model.score("t.csv"))
    assert summary["sse"] > json.loads(run("fit t.csv -k 4 -o all --json")[1])["sse"]
    np.testing.assert_array_equal(np.load("out/labels.npy"), model.predict("t.csv"))


def test_a_users_file_is_never_replaced(run):
    os.rename("t.csv", "labels.csv")
    assert "labels.csv is an input" in run("fit labels.csv -k 2 -o .")[2]
    TABLE.to_csv("t.csv")
    assert "labels.csv is not an earlier result" in run("fit t.csv -k 2 -o .")[2]


def test_a_full_disk_leaves_the_earlier_results_and_checkpoint_whole(run):
    run("fit t.csv -k 4 -o out --checkpoint")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    for size, name in ((300, "checkpoint.npz"), (5000, "labels.csv")):
        done = subprocess.run(
            [sys.executable, "-m", "gpukm", *["fit", "t.csv", "-k", "4", "-o", "out", "--checkpoint"]],
            preexec_fn=lambda size=size: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
            capture_output=True,
            text=True,
        )
        assert (done.returncode, done.stderr) == (2, f"gpukm: error: cannot write out/{name}: File too large\n")
        assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


@pytest.mark.parametrize(
    "job", ["reduce t.csv", "sweep t.csv", "rules t.csv", "fit t.csv -k 2", "reduce new/labels.csv"]
)
def test_a_prediction_is_replaced_only_by_another(job, run):
    run("fit t.csv -k 2 -o out --no-report")
    assert [run("predict out/model.npz t.csv -o new")[0] for _ in range(2)] == [0, 0]
    assert "new holds a prediction" in run(f"{job} -o new")[2]
    assert sorted(os.listdir("new")) == ["labels.csv", "labels.npy", "summary.json"]


def test_an_outdated_result_is_not_removed_if_it_is_an_input(run):
    os.mkdir("out")
    np.save("out/memberships.npy", TABLE[["age", "income"]].to_numpy())
    Path("out/summary.json").write_text('{"files": ["memberships.npy"]}')
    assert "memberships.npy is an input" in run("fit out/memberships.npy -k 2 -o out")[2]
