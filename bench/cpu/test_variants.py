"""Sparse rows and mini-batches, beside scikit-learn."""

import statistics

import contenders
import numpy as np
import pytest
import scipy.sparse
import sklearn.cluster
import sklearn.preprocessing

import gpukm

MODULES = {"gpukm": gpukm, "scikit-learn": sklearn.cluster}


@pytest.fixture(scope="module")
def documents(quick):
    """Unit rows of about 100 words from 50,000: half common ones, and half those of one of 150 topics."""
    n, d, words, rng = 20_000 if quick else 200_000, 50_000, 110, np.random.default_rng(0)
    ranks = (d ** rng.random((n, words))).astype(np.int32) - 1
    shifts = rng.integers(d, size=150, dtype=np.int32)[rng.integers(150, size=(n, 1))] * (np.arange(words) % 2)
    columns = ((ranks + shifts) % d).astype(np.int32).ravel()
    rows = scipy.sparse.csr_array(
        (np.ones(n * words, np.float32), columns, np.arange(n + 1, dtype=np.int32) * words), (n, d)
    )
    rows.sum_duplicates()
    return sklearn.preprocessing.normalize(rows)


@pytest.mark.parametrize("name", MODULES)
@pytest.mark.parametrize("job", ["10 updates", "default fit"])
def test_sparse(benchmark, job, name, documents):
    options = {"init": documents[:100].toarray(), "max_iter": 10, "tol": 0} if job == "10 updates" else {}
    MODULES[name].KMeans(2, random_state=0).fit(documents[:100])
    model = benchmark.pedantic(MODULES[name].KMeans(100, n_init=1, random_state=0, **options).fit, (documents,))
    benchmark.group = f"{job} on sparse {documents.shape[0]}x50000, {documents.nnz // documents.shape[0]} a row, k=100"
    benchmark.extra_info.update(contender=name, sse=model.inertia_, updates=model.n_iter_)


@pytest.mark.parametrize("name", MODULES)
def test_mini_batch(benchmark, workload, name):
    models, rows = [], workload.rows

    def fit():
        models.append(MODULES[name].MiniBatchKMeans(len(workload.centres), random_state=len(models)).fit(rows))

    benchmark.pedantic(fit, rounds=3, warmup_rounds=int(name == "gpukm"))
    benchmark.group = f"mini-batch: {workload.title}"
    sse = statistics.median(contenders.sse(rows, model.cluster_centers_) for model in models[-3:])
    benchmark.extra_info.update(contender=name, sse=sse, updates=models[-1].n_steps_)
