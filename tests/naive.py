"""The oracle: K-means as the promises define it, written to be obviously right. It shares no code with gpukm."""

import ctypes
import ctypes.util
import math
from fractions import Fraction
from typing import NamedTuple

import numba
import numpy as np

_fma = ctypes.CDLL(ctypes.util.find_library("m")).fma
_fma.restype, _fma.argtypes = ctypes.c_double, [ctypes.c_double] * 3


@numba.njit
def _distances(rows, centres):
    out = np.empty((len(rows), len(centres)))
    s = np.empty(8)
    for i in range(len(rows)):
        for j in range(len(centres)):
            s[:] = 0
            for column in range(rows.shape[1]):
                gap = rows[i, column] - centres[j, column]
                s[column % 8] = _fma(gap, gap, s[column % 8])
            out[i, j] = ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]))
    return out


def distances(rows, centres):
    """Squared reference distances."""
    return _distances(np.array(rows, np.float64, order="C"), np.array(centres, np.float64, order="C"))


def directions(rows):
    rows = np.array(rows, np.float64)
    rows = np.ldexp(rows, -np.frexp(np.abs(rows).max(axis=1, keepdims=True))[1])
    lengths = np.sqrt(distances(rows, np.zeros((1, rows.shape[1]))))
    return rows / np.where(lengths > 0, lengths, 1)


def exact_sum(terms):
    terms, total = list(terms), Fraction(0)
    while part := math.fsum(terms):
        total += Fraction(part)
        terms.append(-part)
    return total


def nearest_float(value, dtype):
    """Round a fraction correctly, by trying the neighbours of a first guess."""
    guess = dtype(float(value))
    options = [guess, np.nextafter(guess, dtype(-np.inf)), np.nextafter(guess, dtype(np.inf))]
    return min(options, key=lambda x: (abs(Fraction(float(x)) - value), x.view(f"i{x.itemsize}") & 1))


class State(NamedTuple):
    centres: np.ndarray
    labels: np.ndarray
    sse: float


def lloyd(X, init, weights=None, cosine=False):
    """Yield the state after each update, without end."""
    dtype = np.float32 if X.dtype.kind == "f" and X.dtype.itemsize <= 4 else np.float64
    rows = directions(X) if cosine else X.astype(np.float64)
    weights = np.ones(len(X)) if weights is None else np.asarray(weights, np.float64)
    blank = cosine & ~rows.any(axis=1)
    pull = np.where(blank, 0, weights)

    def assign(centres):
        pairs = distances(rows, centres)
        labels = np.where(blank, 0, pairs.argmin(axis=1))
        return labels, pairs[np.arange(len(rows)), labels]

    def mean(members, old):
        weight = exact_sum(pull[members])
        if not weight:
            return old
        sums = [exact_sum(pull[members] * column) for column in rows[members].T]
        centre = np.array([nearest_float(s / weight, np.float64 if cosine else dtype) for s in sums])
        if cosine:
            return directions([centre])[0] if centre.any() else old
        return centre

    centres = (directions(init) if cosine else np.asarray(init)).astype(dtype)
    labels, residuals = assign(centres)
    while True:
        empty = [j for j in range(len(centres)) if not pull[labels == j].any()]
        farthest = [i for i in np.argsort(-residuals, kind="stable") if residuals[i] > 0 and pull[i] > 0]
        owners = labels.copy()
        for j, i in zip(empty, farthest, strict=False):
            owners[i] = j
        centres = np.array([mean(owners == j, old) for j, old in enumerate(centres)], dtype)
        labels, residuals = assign(centres)
        yield State(centres, labels, float(exact_sum(weights * residuals)))
