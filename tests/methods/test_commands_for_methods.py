import json
import re
from pathlib import Path

import customers
import generate
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

import gpukm

X = np.vstack([generate.blobs([[0, 0, 0], [9, 0, 0], [0, 9, 3]], 60), [[30, 30, 30]]])
BASKETS = [["milk", "tea"], ["bread", "jam, red", "tea"], ["milk", "tea", "bread"], ["bread"], ["milk", "tea"]]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)


def summary(folder="out"):
    return json.loads(Path(folder, "summary.json").read_text())


@pytest.mark.parametrize(
    ("options", "model", "extras"),
    [
        ("kmedians -k 3", gpukm.KMedians(3, random_state=0), ["model.npz"]),
        ("kmedoids -k 3 --metric cosine", gpukm.KMedoids(3, metric="cosine", random_state=0), ["model.npz"]),
        ("fuzzy -k 4 --fuzziness 1.5", gpukm.FuzzyCMeans(4, m=1.5, random_state=0), ["memberships.npy", "model.npz"]),
        ("bisecting -k 5", gpukm.BisectingKMeans(5, random_state=0), ["linkage.npy", "model.npz"]),
        ("agglomerative -k 4", gpukm.AgglomerativeClustering(4), ["linkage.npy"]),
        ("agglomerative --distance-threshold 0", gpukm.AgglomerativeClustering(181), ["linkage.npy"]),
        ("dbscan --eps 1.4", gpukm.DBSCAN(1.4), ["model.npz"]),
        ("dbscan --eps 0.001", gpukm.DBSCAN(0.001), ["model.npz"]),
        ("optics --eps 2", gpukm.OPTICS(eps=2, cluster_method="dbscan"), ["ordering.npy", "reachability.npy"]),
    ],
)
def test_fit_equals_the_library(options, model, extras, run):
    assert run(f"fit x.npy -o out --method {options}")[0] == 0
    labels, html = model.fit_predict(X), Path("out/report.html").read_text()
    assert np.array_equal(np.load("out/labels.npy"), labels)
    assert sorted(summary()["files"]) == sorted(["labels.npy", "report.html", *extras])
    assert (summary()["sizes"], summary()["noise"]) == (np.bincount(labels[labels >= 0]).tolist(), (labels < 0).sum())
    assert ('id="dendrogram"' in html, 'id="reachability"' in html) == (
        "linkage.npy" in extras,
        "ordering.npy" in extras,
    )
    assert not re.search(r"\b(nan|inf)\b", html)
    if "model.npz" in extras:
        assert run("predict out/model.npz x.npy -o again")[0] == 0
        assert np.array_equal(np.load("again/labels.npy"), labels)


@pytest.mark.parametrize(
    "method", ["kmedians -k 4", "kmedoids -k 4", "bisecting -k 4", "dbscan --eps 0.15 --scale auto"]
)
def test_a_table_is_scaled_and_its_model_repeats_that(method, run):
    frame, segments = customers.table()
    frame.loc[3, "visits"] = None
    frame.to_csv("c.csv", index=False)
    assert run(f"fit c.csv -o out --missing drop --method {method}")[0] == 0
    lines, centres = pd.read_csv("out/labels.csv", dtype={"customer_id": str}), pd.read_csv("out/centers.csv")
    assert lines.customer_id.tolist() == frame.customer_id.tolist()
    assert adjusted_rand_score(segments, lines.label) > 0.9
    assert (lines.anomaly_score.idxmax(), lines.distance.isna().to_numpy().nonzero()[0].tolist()) == (7, [3])
    assert 1e5 < centres.income.max() < 2e5
    assert run("predict out/model.npz c.csv -o again --missing drop")[0] == 0
    assert pd.read_csv("again/labels.csv").label.tolist() == lines.label.tolist()
    kept = frame.drop(3)[summary()["columns"]]
    assert gpukm.load("out/model.npz").predict(kept).tolist() == lines.label.drop(3).tolist()


def test_a_given_distance_is_in_the_tables_own_units(run):
    pd.DataFrame(X, columns=[*"xyz"]).to_parquet("x.parquet")
    assert run("fit x.parquet -o out --method dbscan --eps 1.4")[0] == 0
    assert pd.read_parquet("out/labels.parquet").label.tolist() == gpukm.DBSCAN(1.4).fit_predict(X).tolist()


def test_fit_of_a_matrix_of_distances(run):
    np.save("d.npy", cdist(X, X))
    assert run("fit d.npy -o out --method kmedoids -k 4 --metric precomputed")[0] == 0
    assert summary()["medoids"] == gpukm.KMedoids(4, random_state=0).fit(X).medoid_indices_.tolist()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit x.npy", "-k is required"),
        ("fit x.npy -k 3 --eps 1", "--eps does not apply to --method kmeans"),
        ("fit x.npy --method dbscan --eps 1 -k 3", "-k does not apply"),
        ("fit x.npy --method dbscan", "needs --eps"),
        ("fit x.npy --method fuzzy -k auto", "needs -k"),
        ("fit x.npy --method kmedians -k 2 --checkpoint", "--checkpoint does not apply"),
        ("reduce x.npy --landmarks 9", "only to --method isomap"),
        ("rules x.npy", "must be of 0 and 1"),
    ],
)
def test_what_does_not_apply_is_refused(command, message, run):
    status, _, error = run(f"{command} -o out")
    assert (status, message in error, Path("out").exists()) == (2, True, False)


def test_one_kind_of_result_does_not_replace_another(run):
    np.save("b.npy", X > 0)
    jobs = "fit x.npy --method optics", "reduce x.npy", "rules b.npy"
    for at, job in enumerate(jobs):
        assert run(f"{job} -o out{at}")[0] == 0
        assert [run(f"{other} -o out{at}")[0] for other in jobs] == [2 * (other != job) for other in jobs]


def test_reduce(run):
    pd.DataFrame(X, columns=[*"xyz"]).assign(id=[f"={at}" for at in range(181)]).to_csv("x.csv", index=False)
    assert run("reduce x.csv -o out")[0] == 0
    lines = pd.read_csv("out/reduced.csv", index_col="id")
    assert lines.to_numpy() == pytest.approx(gpukm.PCA(2).fit_transform((X - X.mean(axis=0)) / X.std(axis=0)))
    assert (lines.index[0], *lines) == ("'=0", "component_1", "component_2")
    status, _, error = run("reduce x.npy -o out --method isomap -n 1 --neighbors 70")
    assert (status, error, summary()["files"]) == (0, "", ["reduced.npy"])
    assert np.array_equal(np.load("out/reduced.npy"), gpukm.Isomap(n_neighbors=70, n_components=1).fit_transform(X))


def _long():
    return pd.DataFrame(
        [(at, item, 1) for at, items in enumerate(BASKETS) for item in items], columns=["order", "item", "n"]
    )


def _padded():
    return pd.DataFrame([[*items, "", ""][:3] for items in BASKETS])


def _flags():
    return pd.crosstab(_long().order, _long().item)


@pytest.mark.parametrize(
    ("name", "save", "options"),
    [
        ("b.csv", lambda path: _padded().to_csv(path, header=False, index=False), ""),
        ("b.txt", lambda path: Path(path).write_text("\r\n".join(map("; ".join, BASKETS)), "utf-8-sig"), ""),
        ("b.csv.gz", lambda path: _padded().to_csv(path, index=False), "--header"),
        ("b.csv", lambda path: _long().sample(frac=1, random_state=0).to_csv(path), "--id order --columns item"),
        ("b.csv", lambda path: _flags().astype(bool).to_csv(path, index=False), ""),
        ("b.csv", lambda path: _padded().replace("", "NA").to_csv(path, header=False, index=False), ""),
        ("b.csv", lambda path: _flags().map(["", "x"].__getitem__).to_csv(path, index=False), ""),
        ("b.tsv", lambda path: _flags().to_csv(path, sep="\t"), "--id order"),
        ("b.parquet", lambda path: pd.DataFrame({"items": BASKETS}).to_parquet(path), ""),
        ("b.parquet", lambda path: _flags().map([None, True].__getitem__).to_parquet(path, index=False), ""),
        ("b.parquet", lambda path: _flags().map([np.nan, 1.0].__getitem__).to_parquet(path, index=False), ""),
        ("b.parquet", lambda path: _long().to_parquet(path), "--id order --exclude n"),
    ],
)
def test_rules_from_every_form_of_file(name, save, options, run):
    save(name)
    assert run(f"rules {name} -o out --min-support 0.4 --min-confidence 0.7 {options}")[0] == 0
    assert (summary()["baskets"], summary()["items"], summary()["itemsets"]) == (5, 4, 5)
    assert pd.read_csv("out/rules.csv").to_numpy().tolist() == [
        ['["milk"]', '["tea"]', 0.6, 1, 1.25],
        ['["tea"]', '["milk"]', 0.6, 0.75, 1.25],
    ]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("order,item\n1,tea\n1,jam\n2,tea\n", "", "may be a header"),
        ("order,item,n\n1,tea,4\n1,jam,2\n", "--id order", "with --columns"),
        ("order,item,n\n1,tea,4\n1,jam,\n", "--id order", "with --columns"),
        ("order,item\n1,tea\n1,jam\n", "--columns item", "no basket in b.csv has two items"),
        ('id,items\n1,"tea,jam"\n2,"tea"\n', "--id id", "no basket in b.csv has two items"),
        ("tea,jam,salt\n3,,2\n,4,1\n", "--header", "not counts"),
        ("1,tea|jam\n2,tea|salt\n", "--no-header", "both"),
        ("A1,tea\nA1,jam\nA2,tea\n", "", "may be an id"),
        ("1001,55\n1001,66\n1002,55\n", "", "may be an id"),
        ("1,tea\n1,jam\n2,tea\n", "", "may be an id"),
        ("tea,jam,salt\n1,0,0\n1,2,1\n", "", "row 2 has '2' in column 'jam'"),
        ('tea,jam\ntea,"salt\n', "", "unclosed quote"),
    ],
)
def test_ambiguous_baskets_are_refused(text, options, message, run):
    Path("b.csv").write_text(text)
    status, _, error = run(f"rules b.csv -o out {options}")
    assert (status, message in error) == (2, True)


def test_an_empty_line_of_flags_is_a_basket(run):
    Path("b.csv").write_text("tea,jam\n1,1\n,\n1,\n,\n")
    assert (run("rules b.csv -o out")[0], summary()["baskets"]) == (0, 4)


def test_spellings_of_an_item(run):
    Path("b.csv").write_text("caf\u00e9,tea\ncafe\u0301,tea\nTea,caf\u00e9\n", "utf-8")
    assert "different items: 'tea' and 'Tea'" in run("rules b.csv -o out")[1]
    assert summary()["items"] == 3
