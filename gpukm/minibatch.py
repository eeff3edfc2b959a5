"""Mini-batch K-means (D. Sculley, "Web-scale k-means clustering", 2010), for streams and for quick, rough fits."""

import math
import numbers
from typing import Any, Self

import numpy as np

from gpukm import fitting, selection
from gpukm.backends.cpu import CpuBackend
from gpukm.backends.seam import Backend
from gpukm.centres import Centres, training_data
from gpukm.dataset import Dataset
from gpukm.model import Model
from gpukm.partition import Partition
from gpukm.randomness import Stream, resolve_seed
from gpukm.reading.data import Data
from gpukm.settings import Settings, check_count
from gpukm.sources import Source

FIRST_ROWS, FIRST_ROWS_A_CENTRE, FIRST_UPDATES = 16384, 10, 6
FIRST_WORK = 1 << 29
"""The first batch, which gets a fit of its own, has fewer rows if a pass would have more products than this."""
REFINED_WORK = 1 << 25
"""That fit is refined if a pass over it has no more products than this."""
ROWS, ROWS_A_CENTRE, MOST_PASSES = 1 << 17, 1024, 2
"""`fit` ends when the centres are the means of this many rows, whose chance errors add 0.1% to the SSE, or after
so many passes' worth."""


class MiniBatchKMeans(Centres):
    """K-means whose centres are running means over batches of rows.

    `fit` clusters a first batch as `KMeans` would, and then takes in batches that each hold as many rows as all before,
    until more could gain only about 0.1%. So its cost, apart from the last labelling, does not grow with the data.

    Parameters
    ----------
    n_clusters, init, n_init, random_state, metric, backend
        As in `KMeans`, for the first batch.
    max_iter : int, default=100
        The most passes' worth of rows that `fit` takes in. It never needs more than 2.
    batch_size : int, default=1024
        The fewest rows in a batch of `fit`.
    init_size : int, optional
        The rows in the first batch. By default up to 16,384, and at least 10 for each cluster.
    tol : float, default=0
        `fit` also ends when a batch's summed squared shift of the centres is at most this times the mean variance.
    reassignment_ratio : float, default=0.01
        In `partial_fit`, a centre with less than this share of the heaviest one's weight moves to a row of the batch.
    compute_labels : bool, default=True
        Whether to count `labels_` and `inertia_` on the rows that were given.
    max_no_improvement, verbose
        Accepted from scikit-learn programs, with no effect.

    Attributes
    ----------
    Those of `KMeans`, and `n_steps_`, the batches taken in.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        metric: str = "euclidean",
        backend: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.backend = backend

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X, which are anything that `KMeans.fit` takes."""
        self._check_parameters()
        found = training_data(X)
        with found.in_use():
            source, k = found.source(sample_weight), int(self.n_clusters)
            n, stream = source.total, Stream(seed := resolve_seed(self.random_state))
            usual = max(FIRST_ROWS_A_CENTRE * k, min(FIRST_ROWS, FIRST_WORK // (k * (source.row_bytes // 4 + 24))))
            seen = min(n, max(k, self.init_size or usual))
            fitted, steps = self._first(_batch(source, seen, stream.child(0)), seed), 1
            enough = min(min(self.max_iter, MOST_PASSES) * n, max(ROWS, ROWS_A_CENTRE * k)) if seen < n else 0
            while seen < enough:
                batch = _batch(source, min(n, max(self.batch_size, min(seen, enough - seen))), stream.child(steps))
                fitted, is_settled = _take_in(fitted, batch, float(self.tol))
                seen, steps = enough if is_settled else seen + batch.total, steps + 1
            self._finish(X, found, source, fitted._replace(n_iter=-(-seen // n), converged=True), steps)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take in one batch. The first gets a fit of its own, so it needs at least `n_clusters` rows."""
        self._check_parameters()
        fitted, found = self._with_new_rows(X) if hasattr(self, "n_steps_") else (None, training_data(X))
        with found.in_use():
            source = found.source(sample_weight)
            if fitted is None:
                fitted, steps = self._first(source, resolve_seed(self.random_state)), 1
            else:
                lots, steps = Stream(fitted.seed).child("reassigned", self.n_steps_), self.n_steps_ + 1
                fitted = _take_in(_reassigned(fitted, source, float(self.reassignment_ratio), lots), source, 0)[0]
            self._finish(X, found, source, fitted, steps, is_whole=False)
        return self

    def _check_parameters(self) -> None:
        check_count("n_clusters", self.n_clusters)
        check_count("batch_size", self.batch_size)
        self._settings()
        if self.init_size is not None:
            check_count("init_size", self.init_size)
        if not (isinstance(self.reassignment_ratio, numbers.Real) and 0 <= self.reassignment_ratio < 1):
            raise ValueError(f"reassignment_ratio must be at least 0 and below 1, not {self.reassignment_ratio!r}")

    def _first(self, batch: Source, seed: int) -> Model:
        is_cheap = batch.total * (batch.row_bytes // 4 + 24) * self.n_clusters <= REFINED_WORK and batch.shape[1] < 4096
        n_init = 1 if isinstance(self.n_init, str) else self.n_init
        settings = self._settings(
            max_iter=FIRST_UPDATES, tol=Settings.tol, refine="auto" if is_cheap else False, n_init=n_init
        )
        return fitting.fit(batch, settings, seed).model

    def _finish(self, X: Any, found: Data, source: Source, fitted: Model, steps: int, is_whole: bool = True) -> None:
        result = (
            fitting.label_all(source, fitted) if self.compute_labels else fitting.Fit(fitted, np.empty(0, np.int32))
        )
        if not is_whole:  # The clusters are those of all the batches, and the labels and SSE this one's.
            result = result._replace(model=fitted._replace(sse=result.model.sse))
            found.columns = self._model.columns if steps > 1 else found.columns
        self._adopt_fit(X, found, result, warns=is_whole)
        self.n_steps_ = steps
        if not self.compute_labels:
            del self.labels_


def _batch(source: Source, size: int, stream: Stream) -> Source:
    if size >= source.total:
        return source
    _, values, weights = source.sample(size, stream.read)
    if weights is not None and not weights.any():
        return source
    return Source(values, weights)


def _take_in(fitted: Model, batch: Source, tol: float) -> tuple[Model, bool]:
    """Make each centre the mean of its rows so far and in the batch. Also says if they moved by under `tol`."""
    centres = fitted.centres.astype(np.float64)
    before = np.zeros(len(centres)) if fitted.weights is None else fitted.weights

    def work(backend: Backend, placed: Source) -> tuple[Model, bool]:
        data = Dataset(placed, fitted.space, len(centres), backend)
        partition = Partition(data, centres)
        _, weights, errors, _ = partition.solution()
        shares = np.divide(weights, before + weights, out=np.zeros_like(weights), where=weights > 0)
        shifts = (partition.means() - centres) * shares[:, None]
        moved = data.as_centres(centres + shifts).astype(fitted.centres.dtype)
        is_settled = tol > 0 and math.fsum((shifts * shifts).sum(axis=1)) <= tol * partition.variance()
        errors += 0 if fitted.errors is None else fitted.errors
        return fitted._replace(centres=moved, weights=before + weights, errors=errors, backend=backend.name), is_settled

    return selection.run(fitted.settings.backend, batch, selection.Job(len(centres), passes=2), work)


def _reassigned(fitted: Model, batch: Source, ratio: float, stream: Stream) -> Model:
    """The lightest centres move to rows of the batch, with the weight of the lightest that stays."""
    if fitted.weights is None or fitted.errors is None:
        return fitted
    rows = np.arange(batch.total) if batch.weights is None else np.flatnonzero(batch.weights)
    light = np.flatnonzero(fitted.weights < ratio * fitted.weights.max())[: len(rows) // 2]
    if not len(light):
        return fitted
    rows = rows[np.argsort(stream.read(0, len(rows)), kind="stable")[: len(light)]]
    points = CpuBackend().convert(batch.take(rows).values, fitted.space)
    usable = np.isfinite(points).all(axis=1) & (points.any(axis=1) | (not fitted.space.cosine))
    centres, weights, errors = fitted.centres.copy(), fitted.weights.copy(), fitted.errors.copy()
    lightest = np.delete(np.arange(len(weights)), light)[np.delete(weights, light).argmin()]
    light = light[usable]
    centres[light], weights[light], errors[light] = points[usable], weights[lightest], errors[lightest]
    return fitted._replace(centres=centres, weights=weights, errors=errors)
