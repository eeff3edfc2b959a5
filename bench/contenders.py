"""Each library's way to run the same job. For K-means, that gives the centres and the number of updates."""

import faiss
import numpy as np
import skfuzzy
import sklearn.cluster
from scipy.spatial.distance import cdist

import gpukm
from gpukm import resources


def _estimator(module):
    def run(rows, centres, updates):
        model = module.KMeans(len(centres), init=centres, n_init=1, max_iter=updates, tol=0).fit(rows)
        return model.cluster_centers_, model.n_iter_

    return run


def _faiss(rows, centres, updates):
    """In float32, which is all it has, with its subsampling off. It makes one pass fewer, as it returns no labels."""
    faiss.omp_set_num_threads(resources.thread_count())
    model = faiss.Kmeans(
        rows.shape[1], len(centres), niter=updates, min_points_per_centroid=1, max_points_per_centroid=len(rows)
    )
    model.train(rows.astype(np.float32, copy=False), init_centroids=centres.astype(np.float32))
    return model.centroids, len(model.obj)


LLOYD = {"gpukm": _estimator(gpukm), "scikit-learn": _estimator(sklearn.cluster), "faiss": _faiss}


def sse(rows, centres):
    """The SSE of any contender's centres, counted alike for all: in float64, with NumPy."""
    centres = centres.astype(np.float64)
    total = 0.0
    for block in np.array_split(rows, len(rows) // 4096 + 1):
        nearest = ((centres * centres).sum(axis=1) - 2 * block @ centres.T).argmin(axis=1)
        total += float(((block - centres[nearest]) ** 2).sum())
    return total


def numpy_medians(rows, centres, updates):
    """Returns the loss."""
    for _ in range(updates):
        labels = cdist(rows, centres, "cityblock").argmin(axis=1)
        parts = (rows[labels == j] for j in range(len(centres)))
        centres = np.array(
            [np.median(part, axis=0) if len(part) else old for part, old in zip(parts, centres, strict=True)]
        )
    return cdist(rows, centres, "cityblock").min(axis=1).sum()


def scikit_fuzzy(rows, centres, updates):
    shares = 1 / cdist(centres, rows, "sqeuclidean")
    return skfuzzy.cmeans(rows.T, len(centres), 2, 0, updates, init=shares / shares.sum(axis=0))[0]
