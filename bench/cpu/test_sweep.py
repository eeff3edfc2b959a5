"""A sweep, beside a loop of scikit-learn's default fits."""

import time

import contenders
import numpy as np
import sklearn.cluster
import workloads

import gpukm

KS = range(1, 33)


def test_sweep(benchmark, quick):
    rows = workloads.load("table").rows[: 50_000 if quick else 500_000]
    gpukm.sse_sweep(rows[:50_000], KS[:3], random_state=0)
    sweep = benchmark.pedantic(gpukm.sse_sweep, (rows, KS), {"random_state": 0}, rounds=3)

    began = time.perf_counter()
    models = [sklearn.cluster.KMeans(k, random_state=0).fit(rows) for k in KS]
    peer = {"contender": "scikit-learn", "seconds": time.perf_counter() - began}
    ratios = sweep.sse / np.array([contenders.sse(rows, model.cluster_centers_) for model in models])
    remark = f"best_k {sweep.best_k}, SSE {ratios.min():.4f} to {ratios.max():.4f} of the peer's"
    benchmark.group = f"sweep of k=1..{KS[-1]} on table {len(rows)}x32 float32"
    benchmark.extra_info.update(contender="gpukm", remark=remark, peer=peer)
