"""Customer segments, from columns in unlike units. The customers are generated."""

import numpy as np

import gpukm

rng, names = np.random.default_rng(0), ["age", "income", "visits a month"]
kinds = np.array([[24, 22_000, 9], [35, 95_000, 2], [48, 60_000, 6], [67, 30_000, 1.5]])
customers = kinds[rng.integers(4, size=20_000)] * rng.lognormal(0, [0.08, 0.15, 0.15], (20_000, 3))

model = gpukm.KMeans("auto", scale="auto", random_state=0).fit(customers)
print(f"{model.n_clusters_} segments")
for size, centre in zip(np.bincount(model.labels_), model.cluster_centers_, strict=True):
    print(f"{size:6,} customers:", ", ".join(f"{name} {value:,.0f}" for name, value in zip(names, centre, strict=True)))
