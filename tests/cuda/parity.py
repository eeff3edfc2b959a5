import numpy as np

import gpukm


def assert_same_fit(X, weights=None, given=None, **parameters):
    """Fit X on the CPU and `given`, or else X, on the GPU. Every step and every result must have the same bits."""
    results = []
    for backend, rows in (("cpu", X), ("cuda", X if given is None else given)):
        steps = []
        model = gpukm.KMeans(**{"random_state": 0, **parameters}, backend=backend)
        model.fit(rows, sample_weight=weights, callback=steps.append)
        assert model.backend_ == backend
        arrays = [model.cluster_centers_, model.labels_, model.predict(rows), model.transform(rows[:70])]
        arrays = [array.get() if hasattr(array, "get") else array for array in arrays]
        results.append(([step.centers for step in steps] + arrays, [step.n_moved for step in steps], model))
        model.score_ = model.score(rows, sample_weight=weights)
    (expected, expected_moves, cpu), (found, moves, cuda) = results
    assert (cuda.inertia_, cuda.score_, cuda.n_iter_, moves) == (cpu.inertia_, cpu.score_, cpu.n_iter_, expected_moves)
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)
