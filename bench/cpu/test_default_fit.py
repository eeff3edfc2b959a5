"""`KMeans(k).fit(X)` with every default, over several seeds."""

import hashlib
import platform
import statistics
import time

import contenders
import pytest
import sklearn.cluster
import threadpoolctl

import gpukm


@pytest.fixture
def seeds(quick):
    return range(1 if quick else 5)


def fit(module, workload, seed):
    return module.KMeans(len(workload.centres), random_state=seed).fit(workload.rows)


def outcome(models, workload):
    return {
        "sse": statistics.median(contenders.sse(workload.rows, model.cluster_centers_) for model in models),
        "updates": statistics.median(model.n_iter_ for model in models),
    }


def scikit_learn(workload, seeds, cache):
    """This takes minutes, so it is kept for as long as the machine, the libraries and the data are the same."""
    pools = sorted(repr(sorted(pool.items())) for pool in threadpoolctl.threadpool_info())
    setting = repr((platform.node(), sklearn.__version__, pools, workload.title, seeds))
    key = f"default-fit/{hashlib.sha256(setting.encode()).hexdigest()}"
    if kept := cache.get(key, None):
        return {**kept, "contender": "scikit-learn (kept)"}
    models, seconds = [], []
    for seed in seeds:
        began = time.perf_counter()
        models.append(fit(sklearn.cluster, workload, seed))
        seconds.append(time.perf_counter() - began)
    cache.set(key, result := {"seconds": statistics.median(seconds), **outcome(models, workload)})
    return {**result, "contender": "scikit-learn"}


def test_default_fit(benchmark, workload, seeds, cache):
    fit(gpukm, workload, 0)
    models = []
    benchmark.pedantic(lambda: models.append(fit(gpukm, workload, seeds[len(models)])), rounds=len(seeds))
    peer = scikit_learn(workload, seeds[:1] if len(workload.rows) > 10_000 else seeds, cache)
    benchmark.group = f"default fit: {workload.title}"
    benchmark.extra_info.update(contender="gpukm", **outcome(models, workload), peer=peer)
