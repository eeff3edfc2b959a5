"""What each rank does in the MPI tests. It asserts for itself, and the first names each part that passed."""

import contextlib
import sys
from unittest import mock

import generate
import numpy as np
import pytest
import scipy.sparse
from mpi4py import MPI

import gpukm
from gpukm import mpi, resources

COMM = MPI.COMM_WORLD


def own(n, shares=(0, 0.15, 0.15, 0.5)):
    """Uneven, and with 3 or 4 ranks, one has no rows. With 2, that is the first."""
    edges = [0, *(int(n * share) for share in ((0,) if COMM.size == 2 and n < 5000 else shares[1 : COMM.size])), n]
    return slice(edges[COMM.rank], edges[COMM.rank + 1])


def same_fit(X, weights=None, backend="cpu", **options):
    rows, options = own(X.shape[0]), {"n_clusters": 6, "random_state": 0, **options}
    steps, expected_steps = [], []
    expected = gpukm.KMeans(**options).fit(X, sample_weight=weights, callback=expected_steps.append)
    model = gpukm.KMeans(**options, backend=backend)
    model.fit(X[rows], sample_weight=None if weights is None else weights[rows], comm=COMM, callback=steps.append)
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_, strict=True)
    np.testing.assert_array_equal(model.labels_, expected.labels_[rows], strict=True)
    assert (model.inertia_, [step.n_moved for step in steps]) == (
        expected.inertia_,
        [step.n_moved for step in expected_steps],
    )


def fits():
    for n in (700, 20_000):
        X, weights = generate.mixture(n, 5), np.arange(n) * (np.arange(n) > n // 5) / 7
        X[::9] = 0
        same_fit(X)
        same_fit(X, weights, metric="cosine", init="density")
        same_fit(X, weights, scale="standard", init="random-partition", refine=False, n_init=2)
        same_fit(np.exp(X), scale="auto", n_clusters=1)
        same_fit(X, init=np.r_[X[1:4], np.full((3, 5), 1e3)])
        same_fit(scipy.sparse.csr_array(X * (X > 0)), metric="cosine", refine=False)
    same_fit(generate.blobs(12 * np.eye(3), 100), n_clusters="auto")
    model = gpukm.KMeans(3, init=lambda rows, k, random_state: rows[:k]).fit(X[own(n)], comm=COMM)
    assert len(set(COMM.allgather((model.seed_, model.inertia_)))) == 1


def sweep():
    X = generate.mixture(20_000, 4, groups=3)
    expected = gpukm.sse_sweep(X, range(1, 6), random_state=0)
    found = gpukm.sse_sweep(X[own(len(X))], range(1, 6), random_state=0, comm=COMM)
    assert (found.sse.tolist(), found.best_k) == (expected.sse.tolist(), expected.best_k)
    np.testing.assert_array_equal(found.model(3).labels_, expected.model(3).labels_[own(len(X))])


def errors():
    X, is_last = generate.mixture(100, 3), COMM.rank == COMM.size - 1

    def fail(step):
        if is_last:
            raise ZeroDivisionError(lambda: "cannot be pickled")

    with pytest.raises(ValueError, match="NaN at row 0, column 0"):
        gpukm.KMeans(3).fit(X * (np.nan if is_last else 1), comm=COMM)
    with pytest.raises(ValueError, match="n_clusters must be"):
        gpukm.KMeans(0 if is_last else 3).fit(X, comm=COMM)
    with pytest.raises((ZeroDivisionError, RuntimeError)):
        gpukm.KMeans(3).fit(X, comm=COMM, callback=fail)
    with pytest.raises(ValueError, match=r"no rank has any rows|no rows"):
        gpukm.KMeans(3).fit(X[:0], comm=COMM)
    for rows, options, cause in [
        (X[:, : 3 - is_last], {}, "rows differ"),
        (X.astype(float) if is_last else X, {}, "rows differ"),
        (X, {"max_iter": 5 + is_last}, "same parameters"),
        (X, {"random_state": COMM.rank}, "same random_state"),
    ] * (COMM.size > 1):
        with pytest.raises(ValueError, match=cause):
            gpukm.KMeans(3, **options).fit(rows, comm=COMM)


def traffic():
    """An update sends the sums and two counts, whatever the number of rows."""
    marks = []
    with contextlib.ExitStack() as stack:
        spies = {
            name: stack.enter_context(
                mock.patch.object(mpi.Ranks, name, autospec=True, side_effect=getattr(mpi.Ranks, name))
            )
            for name in ("sum", "gather", "merge")
        }

        def mark(step):
            marks.append(
                {name: [np.size(call.args[1]) for call in spy.call_args_list] for name, spy in spies.items()}
                if step.iteration > 1
                else None
            )
            for spy in spies.values():
                spy.reset_mock()

        for n in (1000, 30_000):
            X = np.random.default_rng(0).integers(256, size=(n, 15)).astype(np.float32)
            gpukm.KMeans(20, init=X[:20], max_iter=2, tol=0).fit(X[own(n)], comm=COMM, callback=mark)
    assert marks[1] == marks[3] == {"sum": [1, 20 * 16, 1] if COMM.size > 1 else [1, 1], "gather": [], "merge": []}


def shares():
    alone = resources.thread_count()
    with mpi.Ranks(COMM).job():
        assert resources.thread_count() == max(1, alone // COMM.size)


def gpus():
    from gpukm import readiness

    readiness._examine = lambda _: None
    X = generate.mixture(400, 6)
    same_fit(X, backend="cuda", refine=False, max_iter=3)
    same_fit(X, backend="cuda" if COMM.rank else "cpu", init=np.r_[X[:5], np.full((1, 6), 1e3)], max_iter=3)
    with mpi.Ranks(COMM).job():
        count = sys.modules["cupy"].cuda.runtime.getDeviceCount()
        assert readiness.cuda_backend().device.number == COMM.rank % count


if __name__ == "__main__":
    for part in sys.argv[1:]:
        globals()[part]()
        if COMM.allreduce(1) == COMM.size and COMM.rank == 0:
            print(part)
