"""Distances, neighbours and the silhouette, each beside its peers."""

import functools

import faiss
import numpy as np
import pytest
import sklearn.metrics
import workloads
from scipy.spatial.distance import cdist

import gpukm

NEIGHBOURS = 10
CASES = [
    (metric, kind, name)
    for metric, kind, names in [
        ("euclidean", "Gaussian", ["scikit-learn", "faiss", "bare sgemm"]),
        ("euclidean", "patches", ["scikit-learn", "faiss"]),
        ("cosine", "Gaussian", ["scikit-learn"]),
        ("cosine", "patches", ["scikit-learn"]),
        ("cityblock", "Gaussian", ["faiss"]),
    ]
    for name in ["gpukm", *names]
]


@functools.cache
def two_sets(kind, quick):
    n, rng = 3000 if quick else 10_000, np.random.default_rng(0)
    rows = workloads.windows(6, 2 * n, rng) if kind == "patches" else rng.standard_normal((2 * n, 108), np.float32)
    return rows[:n], rows[n:]


@pytest.mark.parametrize(("metric", "kind", "name"), CASES)
def test_matrix(benchmark, metric, kind, name, quick):
    X, Y = two_sets(kind, quick)
    run = {
        "gpukm": lambda: gpukm.pairwise_distances(X, Y, metric),
        "scikit-learn": lambda: sklearn.metrics.pairwise_distances(X, Y, metric),
        "faiss": lambda: faiss.pairwise_distances(X, Y, faiss.METRIC_L1 if metric == "cityblock" else faiss.METRIC_L2),
        "bare sgemm": lambda: X @ Y.T,
    }[name]
    found = benchmark.pedantic(run, rounds=7, warmup_rounds=1)[:200]
    benchmark.group, remark = f"{metric} distances of {kind} rows, {len(X)}x{len(Y)}x108 float32", ""
    if name != "bare sgemm":
        exact = cdist(X[:200], Y, metric)
        found = np.sqrt(found.clip(0)) if (name, metric) == ("faiss", "euclidean") else found
        remark = f"worst relative error {np.nanmax(np.abs(found - exact) / np.where(exact > 1e-9, exact, np.nan)):.0e}"
    benchmark.extra_info.update(contender=name, remark=remark)


def flat_index(X, Y, count):
    index = faiss.IndexFlatL2(Y.shape[1])
    index.add(Y)
    return index.search(X, count)


@pytest.mark.parametrize("name", ["gpukm", "faiss"])
@pytest.mark.parametrize("kind", ["Gaussian", "patches"])
def test_nearest(benchmark, kind, name, quick):
    X, Y = two_sets(kind, quick)
    _, ids = benchmark.pedantic(
        {"gpukm": gpukm.nearest, "faiss": flat_index}[name], (X, Y, NEIGHBOURS), rounds=7, warmup_rounds=1
    )
    exact = cdist(X[:1000], Y)
    wrong = np.take_along_axis(exact, ids[:1000], 1) != np.sort(exact, axis=1)[:, :NEIGHBOURS]
    benchmark.group = f"{NEIGHBOURS} nearest of {kind} rows, {len(X)}x{len(Y)}x108 float32"
    benchmark.extra_info.update(contender=name, remark=f"{wrong.mean():.2%} wrong")


@pytest.mark.parametrize("module", [gpukm, sklearn.metrics], ids=["gpukm", "scikit-learn"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_silhouette(benchmark, dtype, module, quick):
    X = workloads.gaussians(3000 if quick else 30_000, 32, 24, dtype, np.random.default_rng(0))
    labels = gpukm.KMeans(16, random_state=0).fit_predict(X)
    module.silhouette_score(X[:3000], labels[:3000])
    score = benchmark.pedantic(module.silhouette_score, (X, labels), rounds=3)
    benchmark.group = f"silhouette of {len(X)}x32 {X.dtype}"
    benchmark.extra_info.update(contender="gpukm" if module is gpukm else "scikit-learn", remark=f"score {score:.12f}")
