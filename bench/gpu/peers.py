"""Each library's way to run updates from given centres on resident rows.

A contender takes a job and returns `run(updates)`, which ends when the device has. That gives the labels from the last
assignment, the centres, and the number of updates. Preparing the rows is not timed.
"""

import importlib

import cupy
import numpy as np
import shapes


def gpukm(job):
    def run(updates):
        model = shapes.fit(job, updates)
        return model.labels_, model.cluster_centers_, model.n_iter_

    return run


def _flash(module, function, half):
    def contender(job):
        import torch

        fit = getattr(importlib.import_module(module), function)
        rows = job.tensor()[None]
        centres = torch.from_numpy(job.centres).to(rows.device)[None]
        if half:
            rows, centres = rows.half(), centres.half()

        def run(updates):
            labels, found, count = fit(
                rows, len(job.centres), max_iters=updates, tol=0.0, init_centroids=centres.clone()
            )
            if rows.is_cuda:
                torch.cuda.synchronize()
            return labels[0], found[0], count

        return run

    return contender


def plain_cupy(job):
    """What a CuPy user would write: a float32 product, argmin and a scatter-add."""
    xp, rows = (np, job.rows) if shapes.REHEARSAL else (cupy, job.resident)
    k = len(job.centres)
    step = max(1, (1 << 28) // k)

    def run(updates):
        centres = xp.asarray(job.centres)
        for _ in range(updates):
            halves = (centres * centres).sum(axis=1) / 2
            labels = xp.concatenate(
                [(halves - rows[i : i + step] @ centres.T).argmin(axis=1) for i in range(0, len(rows), step)]
            )
            sums, counts = xp.zeros_like(centres), xp.bincount(labels, minlength=k).astype(np.float32)[:, None]
            xp.add.at(sums, labels, rows)
            centres = xp.where(counts > 0, sums / xp.maximum(counts, 1), centres)
        cupy.cuda.get_current_stream().synchronize()
        return labels, centres, updates

    return run


def cuml(job):
    from cuml.cluster import KMeans

    def run(updates):
        model = KMeans(n_clusters=len(job.centres), init=job.centres, n_init=1, max_iter=updates, tol=0).fit(
            job.resident
        )
        cupy.cuda.get_current_stream().synchronize()
        return model.labels_, model.cluster_centers_, int(model.n_iter_)

    return run


HEADLINE = {
    "gpukm": gpukm,
    "flashlib": _flash("flashlib", "flash_kmeans", half=False),
    "flash-kmeans": _flash("flash_kmeans", "batch_kmeans_Euclid", half=False),
}
OTHERS = {
    "flashlib fp16": _flash("flashlib", "flash_kmeans", half=True),
    "flash-kmeans fp16": _flash("flash_kmeans", "batch_kmeans_Euclid", half=True),
    "plain CuPy": plain_cupy,
    "cuML": cuml,
}
ASSIGN_AGAIN = {"gpukm", "cuML"}
"""These label the rows once more, by the centres that they return."""


def to_host(array):
    return array.cpu().numpy() if hasattr(array, "cpu") else array.get() if hasattr(array, "get") else array
