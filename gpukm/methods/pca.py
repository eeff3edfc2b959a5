"""Principal components. Rows are moved to a sample's median before any product, so that little can cancel."""

import contextlib
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from gpukm import checks, resources, selection
from gpukm.backends.cpu import CpuBackend
from gpukm.backends.seam import Backend
from gpukm.methods import krylov, passes
from gpukm.randomness import Stream, resolve_seed
from gpukm.settings import BACKENDS, check_choice, check_count
from gpukm.sources import PLAIN, Array, Block, Source, is_single
from gpukm.sparse import SparseRows

SOLVERS = "auto", "covariance_eigh", "full", "randomized", "arpack"
SAMPLE_ROWS, SMALL_WORK, MOST_COVARIANCE_COLUMNS = 63, 1 << 22, 512
LEAST_SINGLE_SHARE = 1e-3


class Components(NamedTuple):
    components: Array
    explained_variance: Array
    explained_variance_ratio: Array
    singular_values: Array
    mean: Array
    noise_variance: float
    n_components: int
    n_samples: int
    backend: str


def fit(
    rows: Array, n_components: Any = None, svd_solver: str = "auto", random_state: Any = 0, backend: str = "auto"
) -> Components:
    check_choice("svd_solver", svd_solver, SOLVERS)
    check_choice("backend", backend, BACKENDS)
    (n, d), source, seed = rows.shape, Source(rows), resolve_seed(random_state)
    is_share = isinstance(n_components, numbers.Real) and 0 < float(n_components) < 1
    if n_components is not None and not is_share:
        check_count("n_components", n_components, "None, a share of the variance between 0 and 1, or ")
    count = min(n, d) if n_components is None or is_share else int(n_components)
    if n < 2 or count > min(n, d):
        raise ValueError(f"{count} components need more than n_samples={n} rows and n_features={d} columns can give")
    solver = _usual_solver(source, count, backend) if svd_solver in ("auto", "arpack") else svd_solver
    if solver == "full" and backend == "cuda":
        raise ValueError("svd_solver='full' runs only on the CPU: pass another, or backend='auto'")
    if solver != "randomized":
        size = 24 * d * (n if solver == "full" else d + 2 * resources.thread_count() * d // 3)
        resources.check_room(
            size, f"the matrices for {n:,} x {d:,} values", "Ask for fewer components, or 'randomized'"
        )

    def work(backend: Backend, placed: Source) -> tuple[Any, ...]:
        if isinstance(rows, SparseRows) and solver == "randomized":
            return *_sparse_by_krylov(rows, count, seed), backend.name
        moments = _Moments(CpuBackend() if isinstance(rows, SparseRows) else backend, placed)
        if solver == "full":
            return *moments.by_svd(count), backend.name
        while True:
            found = moments.by_krylov(count, seed) if solver == "randomized" else moments.by_covariance(count)
            if not moments.widen(found[0][:count], found[1][:count]):
                return *found, backend.name

    job = selection.Job(d if solver == "covariance_eigh" else count * krylov.MOST_PASSES, passes=4)
    squares, axes, total, mean, where = selection.run("cpu" if solver == "full" else backend, source, job, work)
    squares = squares[: min(n, d)].clip(0)
    ratios = squares / (total or 1)
    if is_share:
        count = min(count, int(np.searchsorted(ratios.cumsum(), n_components, "right")) + 1)
    noise = max(0.0, total - squares[:count].sum()) / (n - 1) / max(1, min(n, d) - count) * (count < min(n, d))
    found = signed(axes[:count]), squares[:count] / (n - 1), ratios[:count], np.sqrt(squares[:count])
    return Components(*found, mean, float(noise), count, n, where)


def _usual_solver(source: Source, count: int, backend: str) -> str:
    n, d = source.shape
    is_tall = d <= 1000 and n >= 10 * d  # Where scikit-learn's is exact too.
    if not is_tall and min(n, d) > MOST_COVARIANCE_COLUMNS and 16 * (count + krylov.SPARE_COLUMNS) < min(n, d):
        return "randomized"
    if d > n and (backend == "cuda" or isinstance(source.values, SparseRows)):
        return "randomized"
    return "full" if backend != "cuda" and (d > n or (n < 10 * d and n * d * d < SMALL_WORK)) else "covariance_eigh"


def signed(axes: Array) -> Array:
    """With each row's largest entry positive."""
    return axes * np.copysign(1, axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None]


Found = tuple[Array, Array, float, Array]
"""The sums of squares along some axes, largest first; those axes; the sum along all; and the mean."""


class _Moments:
    def __init__(self, backend: Backend, source: Source) -> None:
        self._backend, self._source, (self._n, self._d) = backend, source, source.shape
        sample = np.asarray(source.sample(SAMPLE_ROWS, Stream(0).read).values, np.float64)
        self._origin = np.nan_to_num(np.sort(sample, axis=0)[len(sample) // 2], posinf=0, neginf=0)
        is_narrow = is_single(source.dtype) and 1e-12 < np.abs(sample - self._origin).max() < 1e12
        self._dtype: type[Any] = np.float32 if is_narrow else np.float64
        self._diagonal: Array | None = None

    def widen(self, squares: Array, axes: Array) -> bool:
        """Go over to float64, if float32 has left too little of a component, as it does for near copies of a column."""
        sizes = squares[0] if self._diagonal is None else axes**2 @ self._diagonal
        is_poor = self._dtype == np.float32 and bool((squares < LEAST_SINGLE_SHARE * sizes).any())
        self._dtype = np.float64
        return is_poor

    def _summed(self, function: Callable[[Array, Array], Array]) -> Array:
        def product(block: Block, rows: Array) -> Array:
            found = function(rows, self._backend.centred(rows, self._origin, self._dtype))
            return (
                found if np.isfinite(found).all() else function(rows, self._backend.centred(rows, self._origin, float))
            )

        return passes.summed(self._backend, self._source, self._d + 1, product)

    def by_covariance(self, count: int) -> Found:
        sums, d = self._summed(lambda _, moved: self._backend.multiply(moved.T, moved)), self._d
        shift, self._diagonal = sums[d, :d] / self._n, sums.diagonal()[:d]
        scatter = sums[:d, :d] - np.outer(shift, sums[d, :d])
        with passes.one_blas_thread() if d <= MOST_COVARIANCE_COLUMNS else contextlib.nullcontext():
            squares, axes = (
                scipy.linalg.eigh(scatter, subset_by_index=(d - count, d - 1))
                if 8 * count < d
                else np.linalg.eigh(scatter)
            )
        return squares[::-1], axes.T[::-1], max(0.0, scatter.trace()), self._origin + shift

    def by_svd(self, count: int) -> Found:
        rows = self._backend.convert(self._source.values, PLAIN)
        checks.check_total(checks.largest_in(Block(0, rows, None)), self._d, self._n)
        moved = rows - self._origin
        moved -= (shift := moved.mean(axis=0))
        total = float(np.vdot(moved, moved))
        if self._d > self._n > count:  # The rows' own products are few, and enough unless a component is very faint.
            squares, mixtures = (found[..., : -count - 1 : -1] for found in np.linalg.eigh(moved @ moved.T))
            if squares[-1] > 1e-7 * squares[0]:
                return squares, mixtures.T @ moved / np.sqrt(squares)[:, None], total, self._origin + shift
        _, values, axes = np.linalg.svd(moved, full_matrices=False)
        return values**2, axes, total, self._origin + shift

    def by_krylov(self, count: int, seed: int) -> Found:
        backend, d, first = self._backend, self._d, list[Any]()
        self._source = Source(backend.hold(self._source.values))

        def times(basis: Array) -> Array:
            """The first pass also notes the trace and the mean."""
            extended = np.zeros((d + 1, basis.shape[1] + 1))
            extended[:d, :-1], extended[d, -1] = basis, 1

            def product(rows: Array, moved: Array) -> Array:
                found = backend.multiply(moved.T, backend.multiply(moved, extended)).astype(np.float64)
                if not first:  # The count of rows is known, so its place carries the trace.
                    found[d, -1] = np.sum(
                        np.asarray(backend.residuals(rows, self._origin[None], backend.zero_labels(len(rows))))
                    )
                return found

            sums = self._summed(product)
            shift = sums[:d, -1] / self._n
            first[:] = first or [max(0.0, sums[d, -1] - self._n * shift @ shift), self._origin + shift]
            return sums[:d, :-1] - np.outer(shift, sums[d, :-1])

        return *krylov.leading(times, d, count, seed), first[0], first[1]


def _sparse_by_krylov(rows: SparseRows, count: int, seed: int) -> Found:
    matrix, n = _checked_matrix(rows), len(rows)
    mean, filled = matrix.sum(axis=0) / n, np.bincount(matrix.indices, minlength=rows.shape[1])
    total = float(((matrix.data - mean[matrix.indices]) ** 2).sum() + (n - filled) @ mean**2)

    def times(basis: Array) -> Array:
        scores = matrix @ basis - mean @ basis
        return matrix.T @ scores - np.outer(mean, scores.sum(axis=0))

    return *krylov.leading(times, rows.shape[1], count, seed), total, mean


def _checked_matrix(rows: SparseRows) -> Any:
    matrix = rows.matrix().astype(np.float64)
    checks.check_values(Block(0, rows, None), float(np.abs(matrix.data).max(initial=0)))
    return matrix


def project(rows: Array, found: Components, whiten: bool, backend: str) -> Array:
    """On the host. Whitening leaves zeros along an axis whose spread is only rounding."""
    mean, axes, spreads = found.mean, found.components, np.sqrt(found.explained_variance)
    if whiten:
        axes = axes / np.where(spreads > 1e-14 * spreads[0], spreads, np.inf)[:, None]
    source, dtype = Source(rows), np.float32 if is_single(rows.dtype) else np.float64
    if isinstance(rows, SparseRows):
        return (_checked_matrix(rows) @ axes.T - mean @ axes.T).astype(dtype)
    extended = np.vstack([axes.T, np.zeros(len(axes))])

    def work(backend: Backend, placed: Source) -> Array:
        def product(block: Block, rows: Array) -> Array:
            return backend.multiply(backend.centred(rows, mean, dtype), extended)

        return passes.stacked(backend, placed, len(axes), dtype, product)

    return selection.run(backend, source, selection.Job(len(axes), passes=4), work)
