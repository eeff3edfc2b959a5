"""One digest of many whole fits, for comparing runs that must give the same bits."""

import hashlib

import generate
import numpy as np

import gpukm

JOBS = [
    # Rows, columns, dtype, hardship, weighted, parameters. The first two are large enough to be sampled.
    (17_001, 3, "float32", "plain", False, {"n_clusters": 20}),
    (16_500, 21, "float32", "two offsets", True, {"n_clusters": 35}),
    (900, 70, "float64", "heavy tails", True, {"n_clusters": 9, "metric": "cosine"}),
    (900, 2, "float64", "near ties", False, {"n_clusters": 6, "init": "density"}),
    (900, 9, "float32", "sentinels", False, {"n_clusters": 17, "init": "random-partition", "refine": False}),
    (900, 33, "float16", "ties", True, {"n_clusters": 40, "init": "random"}),
]


def fingerprint():
    digest = hashlib.sha256()
    for seed, (n, d, dtype, hardship, weighted, parameters) in enumerate(JOBS):
        rng = np.random.default_rng(seed)
        # Products of uniform numbers, as NumPy's normal numbers and exponentials may differ between processors.
        X = rng.random((n, d)) * rng.random((n, d)) * 8 + rng.integers(3, size=(10, d))[rng.integers(10, size=n)]
        X = (
            X * 2.0 ** rng.integers(-20, 20, (n, 1))
            if hardship == "heavy tails"
            else generate.HARDSHIPS[hardship](X, rng)
        )
        X, weights = X.astype(dtype), rng.random(n) if weighted else None
        model = gpukm.KMeans(**parameters, max_iter=15, random_state=seed).fit(X, sample_weight=weights)
        for result in (model.cluster_centers_, model.labels_, model.inertia_, model.n_iter_, model.transform(X[:50])):
            digest.update(np.asarray(result).tobytes())
    return digest.hexdigest()
