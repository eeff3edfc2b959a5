"""Seeded data for the tests."""

import numpy as np


def blobs(means, size, seed=0, spread=1.0, dtype=np.float64):
    """`size` rows around each mean, blob after blob."""
    means = np.repeat(np.asarray(means, np.float64), size, axis=0)
    return (means + spread * np.random.default_rng(seed).standard_normal(means.shape)).astype(dtype)


def mixture(n, d, groups=10, seed=0, dtype=np.float32):
    """Overlapping groups, shuffled."""
    rng = np.random.default_rng(seed)
    return (1.5 * rng.standard_normal((groups, d))[rng.integers(groups, size=n)] + rng.standard_normal((n, d))).astype(
        dtype
    )


def _with_sentinels(X, rng):
    X[rng.integers(len(X), size=3), rng.integers(X.shape[1], size=3)] = [1e30, -1e30, 9.97e36]
    return X


HARDSHIPS = {
    "plain": lambda X, rng: X,
    "offset": lambda X, rng: X + 10.0 ** rng.integers(2, 7),
    "two offsets": lambda X, rng: X + 1e4 * rng.integers(2, size=(len(X), 1)),
    "huge": lambda X, rng: X * 1e30,
    "tiny": lambda X, rng: X * 1e-36,
    "unlike columns": lambda X, rng: X * 10.0 ** rng.integers(-9, 9, X.shape[1]),
    "heavy tails": lambda X, rng: X * np.exp(4 * rng.standard_normal((len(X), 1))),
    "sentinels": _with_sentinels,
    "duplicates": lambda X, rng: X[rng.integers(min(len(X), 12), size=len(X))],
    "ties": lambda X, rng: np.round(X / 2),
    "near ties": lambda X, rng: np.round(X / 2) * (1 + 1e-7 * rng.integers(-2, 3, X.shape)),
    "mostly zeros": lambda X, rng: X * (rng.random(X.shape) < 0.15),
}

LAYOUTS = {
    "C": lambda X: X,
    "Fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, axis=0), 3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "big-endian": lambda X: X.astype(X.dtype.newbyteorder(">")),
    "unaligned": lambda X: np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape),
}
