"""The K-means estimator."""

import os
from typing import Any, Self

from gpukm import fitting, model, reducers
from gpukm.checkpoints import Checkpoint
from gpukm.estimators.centres import Centres, training_data
from gpukm.settings import check_choice


class KMeans(Centres):
    """Exact K-means. One seed gives the same bits for any thread count, memory limit or instruction set.

    Parameters
    ----------
    n_clusters : int or "auto", default=8
        "auto" takes the `best_k` of a sweep that grows until it finds one, or else raises `gpukm.NoClearK`.
    init : str, array of shape (n_clusters, n_features) or callable, default="k-means++"
        "k-means++", "random" (rows), "random-partition" (the means of a random labelling), "density" (the densest
        rows of a sample), the starting centres, or `init(X, n_clusters, random_state)` that returns them.
    n_init : int or "auto", default="auto"
        Restarts, of which the lowest SSE is kept. "auto" is 1, or 10 for an unrefined random or callable `init`.
    max_iter : int, default=300
        The most Lloyd updates over all the rows, in each restart.
    tol : float, default=1e-4
        Stop when the summed squared shift of the centres is at most `tol` times the mean column variance, and no
        centre moved more than √tol of the way to its nearest neighbour.
    verbose : int, default=0
        If positive, show a progress bar on standard error.
    random_state : int, RandomState, Generator or None, default=None
    copy_x, algorithm
        Accepted from scikit-learn programs, with no effect: X is never changed, and "elkan" has Lloyd's result.
    metric : "euclidean" or "cosine", default="euclidean"
        "cosine" is spherical K-means: rows and centres are scaled to unit length.
    refine : bool or "auto", default="auto"
        Move centres out of local optima before the last Lloyd run. "auto" does unless `init` is an array.
    scale : None, "standard", "minmax" or "auto", default=None
        Scale each column first. Distances and `inertia_` are then in scaled units, and centres in the original ones.
    backend : "auto", "cpu" or "cuda", default="auto"
        "auto" runs where X is if that is a GPU, and otherwise where it expects the job to end sooner.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        float32 for float32 and float16 input, otherwise float64. For X on a GPU, arrays are of its kind.
    labels_ : int32 ndarray of shape (n_samples,)
        Equal to `predict(X)`.
    inertia_ : float
        The weighted sum of squared distances from all the rows to their centres.
    n_clusters_ : int
    n_iter_ : int
    converged_ : bool
    backend_ : str
        Where the fit ran.
    seed_ : int
        The `random_state` that repeats the fit.
    n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        refine: bool | str = "auto",
        scale: str | None = None,
        backend: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.refine = refine
        self.scale = scale
        self.backend = backend

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        comm: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        callback: fitting.Callback | None = None,
    ) -> Self:
        """Cluster the rows of X. If this raises, an earlier fit is kept.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features); paths; or the result of `gpukm.read`
        y : ignored
        sample_weight : array of shape (n_samples,), optional
        comm : mpi4py communicator, optional
            Its ranks fit together. An array is each rank's own rows, and paths are divided among them. `labels_` are
            those of a rank's own rows.
        checkpoint : path, optional
            A file to save the fit's state in from time to time. If it exists, the fit goes on from there.
        callback : function, optional
            It is given a `gpukm.Step` after each Lloyd update, and may raise `StopIteration` to end the fit there.
        """
        reducer = reducers.for_comm(comm)
        with reducer.job():
            settings, saver = self._settings(), Checkpoint(checkpoint)
            check_choice("algorithm", self.algorithm, ("lloyd", "elkan"))
            if callback is not None and not callable(callback):
                raise ValueError(f"callback must be a function or None, not {callback!r}")
            found = training_data(X, reducer)
            with found.in_use():
                source = found.source(sample_weight, reducer)
                result = fitting.fit(source, settings, self.random_state, callback, bool(self.verbose), saver)
        self._adopt_fit(X, found, result)
        return self


def unfitted(like: model.Model) -> KMeans:
    return KMeans(**{**vars(like.settings), "backend": "auto"}, random_state=like.seed)
