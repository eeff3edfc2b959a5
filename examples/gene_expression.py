"""Genes that rise and fall together, and the samples' main axes. The expression levels are generated."""

import numpy as np

import gpukm

rng = np.random.default_rng(0)
programmes, members = rng.standard_normal((5, 48)), rng.integers(5, size=3000)
strengths, baselines = rng.uniform(1, 3, (3000, 1)), rng.uniform(2, 12, (3000, 1))
log_levels = baselines + strengths * programmes[members] + 0.6 * rng.standard_normal((3000, 48))

# Correlation ignores each gene's own baseline and strength. SciPy's dendrogram can draw model.linkage_.
model = gpukm.AgglomerativeClustering(None, metric="correlation", linkage="average", distance_threshold=0.5)
print(f"{model.fit(log_levels).n_clusters_} modules, of", *np.bincount(model.labels_), "genes")

samples = gpukm.PCA(0.85).fit(log_levels.T)
print(f"{samples.n_components_} components hold {samples.explained_variance_ratio_.sum():.0%} of the variance")
