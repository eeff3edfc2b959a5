"""Every public call and command, with its peers.

A job says which shapes the slowest peer can finish in a few seconds. For one of those, it returns a function for each
contender. A name that begins with ~ is approximate, and is shown but not compared.
"""

import importlib.util
import pickle
import subprocess
import sys

import contenders
import dbscan
import faiss
import fastcluster
import kmedoids
import numpy as np
import pandas as pd
import sklearn.cluster
import sklearn.decomposition
import sklearn.manifold
import sklearn.metrics
import sklearnex.cluster
from mlxtend import frequent_patterns
from PIL import Image
from scipy.spatial.distance import cdist

import gpukm

UPDATES = 10
HAS_SUPERKMEANS = importlib.util.find_spec("superkmeans")
JOBS = {}
PEERS = {"scikit-learn": sklearn.cluster, "intelex": sklearnex.cluster}


def job(name, fits):
    return lambda make: JOBS.setdefault(name, (fits, make))


def singles(shape):
    return np.ascontiguousarray(shape.loaded(), np.float32)


def doubles(shape):
    return np.ascontiguousarray(shape.loaded(), np.float64)


def by_module(shape, run, peers):
    """run(module, X), for libraries with the same names."""
    others = {name: lambda module=module: run(module, shape.loaded()) for name, module in peers.items()}
    return {"gpukm": lambda: run(gpukm, shape.given), **others}


def updates(s):
    def approximate():
        import superkmeans

        options = {"hierarchical": False, "iters": UPDATES, "sampling_fraction": 1.0, "max_points_per_cluster": s.n}
        return superkmeans.SuperKMeans(s.k, s.d, **options, early_termination=False).train(singles(s))

    def run(module, X):
        return module.KMeans(s.k, init=s.centres, n_init=1, max_iter=UPDATES, tol=0).fit(X).cluster_centers_

    others = {"faiss": lambda: contenders.LLOYD["faiss"](singles(s), s.centres, UPDATES)[0]}
    return by_module(s, run, PEERS) | others | ({"~superkmeans": approximate} if s.d >= 64 and HAS_SUPERKMEANS else {})


job("updates", lambda s: s.work < 2e10)(updates)
job("large updates", lambda s: 3e8 < s.work < 5e10)(updates)


@job("default fit", lambda s: s.work < 1e9)
def _(s):
    return by_module(s, lambda module, X: module.KMeans(s.k, random_state=0).fit(X).cluster_centers_, PEERS)


@job("mini-batch", lambda s: s.work < 1e9 and s.n < 3e5)
def _(s):
    peers = {"scikit-learn": sklearn.cluster}
    return by_module(s, lambda module, X: module.MiniBatchKMeans(s.k, random_state=0).fit(X).cluster_centers_, peers)


def applying(method, one_row=False):
    def make(s):
        some = s.rows[: 4 * s.k]
        models = {
            module: module.KMeans(s.k, init=s.centres, n_init=1, max_iter=1).fit(some)
            for module in (gpukm, *PEERS.values())
        }
        if one_row:
            s.given, s.layout = s.rows[:1], "C"
        return by_module(s, lambda module, X: getattr(models[module], method)(X), PEERS)

    return make


job("predict one row", lambda s: s.n < 1e6 and s.k * s.k * s.d < 1e10)(applying("predict", one_row=True))
job("predict", lambda s: s.work < 5e10)(applying("predict"))
job("score", lambda s: s.work < 5e10)(applying("score"))
job("transform", lambda s: s.work < 5e10 and s.n * s.k < 5e7)(applying("transform"))


@job("distances", lambda s: s.work < 5e10 and s.n * s.k < 5e7)
def _(s):
    runs = by_module(s, lambda module, X: module.pairwise_distances(X, s.centres), {"scikit-learn": sklearn.metrics})
    return runs | ({"scipy": lambda: cdist(s.loaded(), s.centres)} if s.work < 1e9 else {})


@job("nearest", lambda s: s.work < 5e10)
def _(s):
    """k queries among the n rows."""
    queries = s.centres.astype(np.float32)
    return {"gpukm": lambda: gpukm.nearest(s.centres, s.given, 5), "faiss": lambda: faiss.knn(queries, singles(s), 5)}


@job("sweep", lambda s: s.k <= 40 and s.k * s.work < 2e9)
def _(s):
    def run(module, X):
        if module is gpukm:
            return gpukm.sse_sweep(X, range(1, s.k + 1), random_state=0)
        return [module.KMeans(k, random_state=0).fit(X) for k in range(1, s.k + 1)]

    return by_module(s, run, PEERS)


def scoring(name):
    def make(s):
        labels = np.arange(s.n) % s.k
        return by_module(s, lambda module, X: getattr(module, name)(X, labels), {"scikit-learn": sklearn.metrics})

    return make


def pairs_fit(most):
    return lambda s: s.n * s.n * (s.d + 64) < most


job("silhouette", pairs_fit(2e10))(scoring("silhouette_score"))
for _name in ("calinski_harabasz_score", "davies_bouldin_score"):
    job(_name.partition("_")[0], lambda s: s.n * s.k < 1e9 and s.k < 5000 and s.n * s.d < 3e7)(scoring(_name))


@job("KMedians", lambda s: s.work < 2e8 and s.k <= s.n // 20 and s.kind != "duplicates")
def _(s):
    return {
        "gpukm": lambda: gpukm.KMedians(s.k, init=s.centres, max_iter=UPDATES).fit(s.given),
        "numpy": lambda: contenders.numpy_medians(np.asarray(s.loaded()), s.centres, UPDATES),
    }


@job("KMedoids", pairs_fit(1e10))
def _(s):
    return {
        "gpukm": lambda: gpukm.KMedoids(s.k, random_state=0).fit(s.given),
        "kmedoids": lambda: kmedoids.fasterpam(sklearn.metrics.pairwise_distances(s.loaded()), s.k, random_state=0),
    }


@job("FuzzyCMeans", lambda s: s.n * s.k < 3e6 and s.work < 3e8)
def _(s):
    start = s.centres + 0.1
    return {
        "gpukm": lambda: gpukm.FuzzyCMeans(s.k, init=start, max_iter=UPDATES, tol=0).fit(s.given),
        "scikit-fuzzy": lambda: contenders.scikit_fuzzy(doubles(s), start, UPDATES),
    }


@job("linkage", lambda s: s.n * s.n * (s.d + 64) < 5e9)
def _(s):
    method = ("single", "complete", "average", "centroid", "ward")[s.seed % 5]
    runs = {"gpukm": lambda: gpukm.linkage(s.given, method), method: lambda: fastcluster.linkage(doubles(s), method)}
    return runs | (
        {}
        if method in ("complete", "average")
        else {f"{method} vector": lambda: fastcluster.linkage_vector(doubles(s), method)}
    )


@job("BisectingKMeans", lambda s: s.n * (s.d + 16) < 5e7 and s.k < 1000 and s.kind != "duplicates")
def _(s):
    peers = {"scikit-learn": sklearn.cluster}
    return by_module(s, lambda module, X: module.BisectingKMeans(s.k, random_state=0).fit(X).cluster_centers_, peers)


@job(
    "DBSCAN",
    lambda s: s.n < 5e5 and (s.d <= 3 or pairs_fit(1e11)(s)) and (s.n < 2e4 or s.dtype in ("float32", "float64")),
)
def _(s):
    eps = float(np.median(np.sort(cdist(s.rows[:20], s.rows), axis=1)[:, 10])) * 1.001 + 1e-9
    runs = by_module(s, lambda module, X: module.DBSCAN(eps, n_jobs=-1).fit(X), {"scikit-learn": sklearn.cluster})
    return runs | ({"dbscan": lambda: dbscan.DBSCAN(doubles(s), eps, 5)} if 2 <= s.d <= 20 and eps > 1e-8 else {})


@job("OPTICS", lambda s: s.n < 4000 and pairs_fit(3e9)(s))
def _(s):
    return by_module(s, lambda module, X: module.OPTICS().fit(X), {"scikit-learn": sklearn.cluster})


@job("PCA", lambda s: s.k <= s.d and s.n * s.d * s.d < 1e11)
def _(s):
    return by_module(s, lambda module, X: module.PCA(s.k).fit_transform(X), {"scikit-learn": sklearn.decomposition})


@job("Isomap", lambda s: s.n < 3000 and s.d > 2 and s.k < 20 and s.kind != "duplicates")
def _(s):
    return by_module(s, lambda module, X: module.Isomap(n_neighbors=10).fit(X), {"scikit-learn": sklearn.manifold})


@job("apriori", lambda s: 10 <= s.d <= 500 and s.n * s.d * s.d < 2e9)
def _(s):
    table = pd.DataFrame(s.rows > np.quantile(s.rows[:1000], 0.85, axis=0))
    return {
        "gpukm": lambda: gpukm.apriori(table, 0.03, max_len=2 + (s.d < 50)),
        "mlxtend": lambda: frequent_patterns.apriori(table, 0.03, max_len=2 + (s.d < 50)),
    }


_LOAD = "import numpy as np; X = np.load('rows.npy'); "
_CLUSTER = _LOAD + "from sklearn.cluster import KMeans; "
COMMANDS = {
    "fit rows.npy -k {k} -o fit": _CLUSTER + "np.save('a', KMeans({k}).fit_predict(X))",
    "predict model.npz rows.npy -o new": _LOAD
    + "import pickle; np.save('a', pickle.load(open('peer', 'rb')).predict(X))",
    "sweep rows.npy -k 1..8 -o sweep": _CLUSTER + "[KMeans(k).fit(X) for k in range(1, 9)]",
    "distances rows.npy centres.npy -o d.npy": _LOAD
    + "from sklearn.metrics import pairwise_distances as f; np.save('a', f(X, np.load('centres.npy')))",
    "reduce rows.npy -n 1 -o reduced": _LOAD
    + "from sklearn.decomposition import PCA; np.save('a', PCA(1).fit_transform(X))",
    "segment photo.png -o out.png": _CLUSTER + "from PIL import Image; P = np.asarray(Image.open('photo.png')); "
    "m = KMeans(8).fit(P.reshape(-1, 3)); "
    "Image.fromarray(m.cluster_centers_.astype('u1')[m.labels_].reshape(P.shape)).save('a.png')",
    "rules flags.npy --min-support 0.03 --max-len 2 -o rules": "import numpy as np, pandas as pd; "
    "import mlxtend.frequent_patterns as m; "
    "s = m.apriori(pd.DataFrame(np.load('flags.npy')), 0.03, max_len=2); "
    "m.association_rules(s, min_threshold=0.5).to_csv('a')",
}


def commanding(ours, theirs):
    def make(s):
        some = s.rows[: 4 * s.k]
        gpukm.KMeans(s.k, init=s.centres, max_iter=1).fit(some).save(s.folder / "model.npz")
        (s.folder / "peer").write_bytes(pickle.dumps(sklearn.cluster.KMeans(s.k, init=s.centres, max_iter=1).fit(some)))
        np.save(s.folder / "centres.npy", s.centres)
        np.save(s.folder / "flags.npy", s.rows[:, :100] > np.quantile(s.rows[:1000, :100], 0.85, axis=0))
        side = int(s.n**0.5)
        Image.fromarray(np.resize(s.rows, (side, side, 3)).astype(np.int64).astype(np.uint8)).save(
            s.folder / "photo.png"
        )
        commands = {"gpukm": ["-m", "gpukm", *ours.format(k=s.k).split()], "a script": ["-c", theirs.format(k=s.k)]}
        return {
            name: lambda command=command: subprocess.run(
                [sys.executable, *command], cwd=s.folder, check=True, capture_output=True
            )
            for name, command in commands.items()
        }

    return make


for _ours, _theirs in COMMANDS.items():
    job(f"gpukm {_ours.split()[0]}", lambda s: s.work < 5e8 and s.layout == "file")(commanding(_ours, _theirs))
