"""Agglomerative clustering, with SciPy's linkage matrix."""

from typing import Any, NamedTuple

import numpy as np

from gpukm import checks, exchange, pairings, resources
from gpukm.distances import fill
from gpukm.methods import means
from gpukm.methods.spanning import spanning_tree
from gpukm.pairs import Pairs
from gpukm.settings import check_choice, check_count, check_number
from gpukm.sources import Array
from gpukm_kernels.cpu import chain, forest

LINKAGES = "ward", "single", "complete", "average", "centroid"
_ON_MATRIX = {"single": chain.SINGLE, "complete": chain.COMPLETE, "average": chain.AVERAGE, "ward": chain.WARD}
MERGES_A_CALL = 1024
SMALL_ROWS, ROWS_A_COLUMN = 1500, 4
"""With no more rows than either, Ward's matrix is about as small as the data, and faster than its rounds. So is single
linkage's, with half the first."""


class Hierarchy(NamedTuple):
    labels: Array
    n_clusters: int
    linkage: Array
    children: Array
    distances: Array
    n_leaves: int
    backend: str


def linkage(y: Any, method: str = "single", metric: str = "euclidean", p: float = 2, backend: str = "auto") -> Array:
    """Merge the two nearest clusters until one is left, as `scipy.cluster.hierarchy.linkage` does.

    Parameters
    ----------
    y : array of shape (n, d), or SciPy's condensed vector of distances
    method : "single", "complete", "average", "centroid" or "ward", default="single"
        Single, centroid and Ward need memory that is linear in n. The others hold all the distances, 8n² bytes.
    metric : str, default="euclidean"
        One of `pairwise_distances`, or "precomputed" for a square matrix. Centroid and Ward are Euclidean.
    p, backend
        As in `pairwise_distances`.

    Returns
    -------
    float64 array of shape (n − 1, 4), on the host: the two clusters, their distance, and their rows together.
    """
    if metric != "levenshtein" and not exchange.on_device(y) and np.ndim(y) == 1:
        from scipy.spatial.distance import squareform

        y, metric = squareform(checks.as_rows(np.asarray(y)[:, None])[:, 0]), "precomputed"
    return _merges(y, method, metric, p, backend, "method")[0]


def fit(
    rows: Array,
    n_clusters: int | None,
    linkage: str = "ward",
    metric: str = "euclidean",
    p: float = 2,
    distance_threshold: float | None = None,
    backend: str = "auto",
) -> Hierarchy:
    if (n_clusters is None) == (distance_threshold is None):
        raise ValueError("exactly one of n_clusters and distance_threshold must be given, and the other must be None")
    if n_clusters is None:
        check_number("distance_threshold", distance_threshold)
    else:
        check_count("n_clusters", n_clusters)
        checks.check_clusters(n_clusters, len(rows))
    if linkage == "ward" and metric == "precomputed":
        raise ValueError("linkage='ward' needs the rows themselves: pass them, or use linkage='average'")
    tree, where = _merges(rows, linkage, metric, p, backend, "linkage")
    n, children = len(tree) + 1, tree[:, :2].astype(np.int64)
    made = n - n_clusters if n_clusters else np.count_nonzero(np.maximum.accumulate(tree[:, 2]) < distance_threshold)
    roots, edges = np.arange(n + made), np.column_stack([children[:made].ravel(), np.repeat(n + np.arange(made), 2)])
    forest.link(roots, edges, np.empty(len(edges), bool))
    labels = np.unique(roots[:n], return_inverse=True)[1].astype(np.int32)
    return Hierarchy(labels, int(n - made), tree, children, tree[:, 2].copy(), n, where)


def _merges(rows: Any, method: str, metric: str, p: float, backend: str, name: str) -> tuple[Array, str]:
    check_choice(name, method, LINKAGES)
    job = pairings.within(rows, metric, p, backend, symmetric=True)
    job.dtype = np.float64
    if job.shape[0] < 2:
        raise ValueError("a hierarchy needs at least 2 rows, and X has 1 sample")
    if method == "single" and job.shape[0] > SMALL_ROWS // 2:
        edges, keys = job.run(lambda backend: spanning_tree(job, backend))
        heights = job.from_keys(keys)
    elif method in ("single", "complete", "average") or (method, metric) == ("ward", "precomputed"):
        edges, heights = _by_matrix(job, method)
    elif not (metric in ("euclidean", "l2") or (metric, p) == ("minkowski", 2)):
        raise ValueError(f"{name}={method!r} needs rows and the Euclidean metric, not {metric!r}: use 'average'")
    elif method == "ward" and job.shape[0] <= max(SMALL_ROWS, ROWS_A_COLUMN * job.x.shape[1]):
        edges, heights = _by_matrix(job, method)
    else:
        edges, keys = job.run(lambda backend: means.link(job, backend, method))
        heights = np.sqrt(keys)
    order = slice(None) if method == "centroid" else np.argsort(heights, kind="stable")
    return as_matrix(edges[order], heights[order]), job.backend_name


def _by_matrix(job: Pairs, method: str) -> tuple[Array, Array]:
    n = job.shape[0]
    advice = "Single, centroid and Ward linkage of the rows, and BisectingKMeans, need no matrix"
    resources.check_room(8 * n * n, f"the {n:,} x {n:,} distances for {method} linkage", advice)
    matrix = fill(job, job.measure(), slice(0, n), np.empty((n, n)))
    if method == "ward":
        checks.check_total(matrix.max(), 1, n * n)
    merges = chain.Merges(np.empty((n - 1, 2), np.int64), np.empty((n - 1, 2)), np.empty(n - 1))
    state = np.ones(n), np.zeros(n, np.int64), np.zeros(n + 1, np.int64)
    for done in range(0, n - 1, MERGES_A_CALL):
        chain.merge(matrix, _ON_MATRIX[method], *state, merges, done, min(done + MERGES_A_CALL, n - 1))
    return merges.edges, merges.heights


def as_matrix(edges: Array, heights: Array) -> Array:
    """From merges in order, each named by any leaf on either side."""
    out, n = np.empty((len(edges), 4)), len(edges) + 1
    forest.number(edges, np.arange(n), np.arange(n), out)
    out[:, 2] = heights
    return out
