"""The SSE sweep, as users of the library call it."""

from typing import Any

import numpy as np

from gpukm import reducers, sweeping
from gpukm.checkpoints import Checkpoint
from gpukm.estimators.centres import training_data
from gpukm.estimators.kmeans import KMeans, unfitted
from gpukm.fitting import Fit
from gpukm.prediction import Predictor
from gpukm.reading.data import Data
from gpukm.settings import Settings


class Sweep:
    """What `sse_sweep` found.

    Attributes
    ----------
    ks : int ndarray, rising
    sse : float64 ndarray
        For each k, counted over all the rows. It never rises.
    best_k : int or None
        Where the curve has a clear bend, if it has.
    backend : str
        Where the sweep ran.
    seed : int
        The `random_state` that repeats it.
    """

    def __init__(self, X: Any, found: Data, swept: sweeping.Swept) -> None:
        self._X, self._found, (self._models, self._curve) = X, found, swept
        self.ks, self.sse, self.best_k = np.array(self._curve.ks), np.array(self._curve.sse), self._curve.best_k
        first = self._models[self._curve.ks[0]]
        self.backend, self.seed = first.backend, first.seed

    def model(self, k: int) -> KMeans:
        """The fitted estimator for this k. Its `labels_` are found now, from the X that was swept."""
        if k is None:
            raise ValueError("best_k is None, as the sweep has no clear k: choose one of its ks")
        if k not in self._models:
            raise ValueError(f"k={k!r} is not in this sweep, whose ks go from {self.ks[0]} to {self.ks[-1]}")
        fitted = self._models[k]
        with self._found.in_use():
            rows = self._found.values
            labels = Predictor.of(fitted, fitted.settings.backend).labels(rows) if len(rows) else np.empty(0, np.int32)
        estimator = unfitted(fitted).set_params(backend=fitted.settings.backend)
        estimator._adopt_fit(self._X, self._found, Fit(fitted, labels, self._curve))
        return estimator

    def plot(self, ax: Any = None) -> Any:
        """Draw the curve and its `best_k` on Matplotlib axes, which are returned. By default they are new."""
        from matplotlib import pyplot, ticker

        ax = ax or pyplot.subplots()[1]
        ax.plot(self.ks, self.sse, marker="o", markersize=4)
        if self.best_k is not None:
            ax.axvline(self.best_k, color="C1", linestyle="--")
        title = "No clear k" if self.best_k is None else f"Best k: {self.best_k}"
        ax.set(xlabel="k", ylabel="SSE", title=title, yscale="log" if self.sse[-1] > 0 else "linear")
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        return ax

    def __repr__(self) -> str:
        return f"<Sweep of {len(self.ks)} k from {self.ks[0]} to {self.ks[-1]}, best_k={self.best_k}>"


def sse_sweep(
    X: Any,
    ks: Any = range(1, 21),
    *,
    sample_weight: Any = None,
    random_state: Any = None,
    metric: str = Settings.metric,
    scale: str | None = None,
    max_iter: int = Settings.max_iter,
    tol: float = Settings.tol,
    backend: str = Settings.backend,
    verbose: int = 0,
    comm: Any = None,
    checkpoint: Any = None,
) -> Sweep:
    """Fit K-means for each number of clusters in `ks`. The other parameters are those of `KMeans` and its `fit`."""
    reducer = reducers.for_comm(comm)
    with reducer.job():
        settings = Settings(max_iter=max_iter, tol=tol, metric=metric, backend=backend, scale=scale)
        found, saver = training_data(X, reducer), Checkpoint(checkpoint)
        with found.in_use():
            swept = sweeping.sweep(
                found.source(sample_weight, reducer), ks, settings, random_state, bool(verbose), saver
            )
    return Sweep(X, found, swept)
