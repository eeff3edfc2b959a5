"""The methods beside K-means, each with its peers. A contender returns a remark on its result."""

import functools

import contenders
import dbscan
import fastcluster
import kmedoids
import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
import sklearn.decomposition
import sklearn.manifold
import sklearn.metrics
import workloads
from mlxtend import frequent_patterns
from mlxtend.preprocessing import TransactionEncoder

import gpukm

K, UPDATES = 16, 10
CASES = []


def gaussians(n, d, dtype=np.float64):
    return lambda share: workloads.gaussians(n // share, d, 24, dtype, np.random.default_rng(0))


def case(title, data, **contenders):
    CASES.extend(pytest.param(title, data, name, run, id=f"{title}-{name}") for name, run in contenders.items())


def estimators(title, data, name, remark, peer=sklearn.cluster, **options):
    runs = (lambda X, module=module: remark(getattr(module, name)(**options).fit(X)) for module in (gpukm, peer))
    case(title, data, **dict(zip(("gpukm", "scikit-learn"), runs, strict=True)))


def our_fuzzy(X):
    model = gpukm.FuzzyCMeans(K, init=X[:K] + 0.1, max_iter=UPDATES, tol=0).fit(X)
    model.predict_proba(X)
    return f"centre {model.cluster_centers_[0, 0]:.7g}"


def clusters(labels):
    return f"{labels.max() + 1} clusters, {np.mean(labels < 0):.2%} noise"


def decaying(n, d, dtype):
    return lambda share: (gaussians(n, d)(share) / np.sqrt(1 + np.arange(d)) + 3).astype(dtype)


def baskets(share):
    """About ten of 1,000 items each: a few by popularity, and most of two of 300 habits."""
    rng = np.random.default_rng(0)
    popularity, fashion = (np.diff(np.log(np.arange(n + 1) + 10)) for n in (1000, 300))
    habits = [rng.choice(1000, rng.integers(2, 7), p=popularity / popularity.sum()) for _ in fashion]
    picks = rng.choice(300, (100_000 // share, 2), p=fashion / fashion.sum())
    extras = rng.choice(1000, (len(picks), 3), p=popularity / popularity.sum())
    wanted = (np.concatenate([habits[a], habits[b], more]) for (a, b), more in zip(picks, extras, strict=True))
    return [np.unique(items[rng.random(len(items)) < 0.9]).tolist() for items in wanted]


def their_rules(given, miner):
    sets = miner(pd.DataFrame(TransactionEncoder().fit_transform(given)), 0.005)
    return f"{len(sets)} itemsets, {len(frequent_patterns.association_rules(sets))} rules"


for dtype in ("float32", "float64"):
    case(
        f"KMedians, {UPDATES} updates of 1Mx32 {dtype}",
        gaussians(1_000_000, 32, dtype),
        gpukm=lambda X: f"loss {gpukm.KMedians(K, init=X[:K], max_iter=UPDATES).fit(X).inertia_:.7g}",
        numpy=lambda X: f"loss {contenders.numpy_medians(X, X[:K], UPDATES):.7g}",
    )
    case(
        f"KMedoids of 10000x32 {dtype}",
        gaussians(10_000, 32, dtype),
        gpukm=lambda X: f"loss {gpukm.KMedoids(K, random_state=0).fit(X).inertia_:.7g}",
        kmedoids=lambda X: (
            f"loss {kmedoids.fasterpam(sklearn.metrics.pairwise_distances(X), K, random_state=0).loss:.7g}"
        ),
    )
    for n, d, count in ((1_000_000, 64, 8), (50_000, 500, 20), (5000, 10_000, 10)):
        estimators(
            f"PCA, {count} components of {n}x{d} {dtype}",
            decaying(n, d, dtype),
            "PCA",
            lambda model: f"variance {model.explained_variance_.sum():.7g}",
            sklearn.decomposition,
            n_components=count,
            random_state=0,
        )
case(
    f"FuzzyCMeans, {UPDATES} updates of 200000x32",
    gaussians(200_000, 32),
    gpukm=our_fuzzy,
    skfuzzy=lambda X: f"centre {contenders.scikit_fuzzy(X, X[:K] + 0.1, UPDATES)[0, 0]:.7g}",
)
for method in ("single", "complete", "average", "centroid", "ward"):
    links = {"gpukm": gpukm.linkage, "fastcluster": fastcluster.linkage}
    links |= {"fastcluster-vector": fastcluster.linkage_vector} if method not in ("complete", "average") else {}
    runs = {name: lambda X, f=f, method=method: f"height {f(X, method)[:, 2].sum():.10g}" for name, f in links.items()}
    case(f"{method} linkage of 15000x32", gaussians(15_000, 32), **runs)
for title, data, k in (
    ("1Mx32 float32", gaussians(1_000_000, 32, np.float32), K),
    ("200000x108 patches", lambda share: workloads.windows(6, 200_000 // share, np.random.default_rng(0)), 64),
):
    estimators(
        f"BisectingKMeans, k={k} of {title}",
        data,
        "BisectingKMeans",
        lambda model: f"SSE {model.inertia_:.7g}",
        n_clusters=k,
        random_state=0,
    )
for n, d, eps in ((300_000, 2, 0.03), (300_000, 2, 0.1), (50_000, 64, 9.0)):
    title, data = f"DBSCAN of {n}x{d}, eps={eps}", gaussians(n, d)
    estimators(title, data, "DBSCAN", lambda model: clusters(model.labels_), eps=eps, min_samples=10, n_jobs=-1)
    if d == 2:  # It takes at most 20 columns.
        case(title, data, dbscan=lambda X, eps=eps: clusters(dbscan.DBSCAN(X, eps, 10)[0]))
estimators("OPTICS of 20000x8", gaussians(20_000, 8), "OPTICS", lambda model: clusters(model.labels_))
estimators(
    "Isomap of 5000x32",
    gaussians(5000, 32),
    "Isomap",
    lambda model: f"spread {model.embedding_.std():.7g}",
    sklearn.manifold,
)
case(
    "rules of 100000 baskets",
    baskets,
    gpukm=lambda given: (
        f"{len(sets := gpukm.apriori(given, 0.005))} itemsets, {len(gpukm.association_rules(sets))} rules"
    ),
    **{
        "mlxtend apriori": lambda given: their_rules(
            given, functools.partial(frequent_patterns.apriori, low_memory=True)
        ),
        "mlxtend fpgrowth": lambda given: their_rules(given, frequent_patterns.fpgrowth),
    },
)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("title", "data", "name", "run"), CASES)
def test_method(benchmark, title, data, name, run, quick):
    given = data(workloads.QUICK_SHARE if quick else 1)
    run(given[: len(given) // 10])
    benchmark.group = title
    benchmark.extra_info.update(contender=name, remark=benchmark.pedantic(run, (given,), rounds=3))
