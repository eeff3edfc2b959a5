"""Sums are exact, and quotients correctly rounded."""

from fractions import Fraction

import naive
import numpy as np
import pytest

from gpukm import sums
from gpukm.backends.cpu import CpuBackend
from gpukm.dataset import Dataset
from gpukm.sources import Block, Source, Space


def dataset(X, weights=None):
    return Dataset(Source(X, weights), Space.of(X.dtype, "euclidean"), 1, CpuBackend())


def summed(data, labels, k):
    words = data.backend.new_sums(k, data.d, data.grid, 1).total()
    block = Block(0, data.source.values, data.source.weights)
    data.backend.add_rows(data.rows(block), block.weights, labels, data.grid, words)
    return words


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("dtype", "lowest", "highest"), [("f4", -3, 3), ("f4", -149, 120), ("f8", 0, 1), ("f8", -1074, 400)]
)
def test_means_are_correctly_rounded(dtype, lowest, highest, weighted):
    rng = np.random.default_rng(0)
    X = np.ldexp(rng.uniform(-1, 1, (600, 11)), rng.integers(lowest, highest, (600, 11))).astype(dtype)
    weights = np.ldexp(rng.random(600), rng.integers(-30, 30, 600)) if weighted else np.ones(600)
    data, labels = dataset(X, weights if weighted else None), (np.arange(600) % 150).astype(np.int32)
    means = data.quotients(summed(data, labels, 150), data.space.single)
    for (j, column), mean in np.ndenumerate(means):
        exact = naive.exact_sum(weights[j::150] * X[j::150, column]) / naive.exact_sum(weights[j::150])
        assert mean == naive.nearest_float(exact, X.dtype.type)


@pytest.mark.parametrize("size", [1, 2, 3, 6, 49])
@pytest.mark.parametrize("dtype", ["u1", "f2", "f4"])
def test_means_of_sums_that_float64_holds(dtype, size):
    X = (np.random.default_rng(size).random((20 * size, 19)) * 255).astype(dtype)
    data, labels = dataset(X), (np.arange(len(X)) % 20).astype(np.int32)
    for (j, column), mean in np.ndenumerate(data.quotients(summed(data, labels, 20), data.space.single)):
        assert mean == naive.nearest_float(naive.exact_sum(X[j::20, column].astype(float)) / size, data.space.dtype)


def test_a_quotient_that_float64_rounds_to_a_float32_tie():
    """(1 + 2⁻²⁴)·weight is just below the sum."""
    data, weight = dataset(np.ones((1, 1), np.float32)), 2**30 - 1
    grid = sums.covering(-22, 60, 1)
    data.grid, words = grid, np.zeros((1, len(grid.units), 8), np.int64)
    words[0, 0, :2] = (weight << 22) + (weight + 1) // 4, weight << 22
    assert words[0, 0, 0] / words[0, 0, 1] == 1 + 2**-24
    assert data.quotients(words, single=True).item() == 1 + 2**-23


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("nudge", [0, 1, -1])
def test_a_tie_goes_to_even_unless_a_distant_bit_breaks_it(dtype, nudge):
    step = float(np.finfo(dtype).eps)
    data = dataset(np.array([[2], [2 + 2 * step], [0], [nudge * 2.0**-120]], dtype))
    mean = data.quotients(summed(data, np.zeros(4, np.int32), 1), data.space.single)
    assert mean.item() == (1 + step if nudge > 0 else 1)


def test_moving_rows_away_and_back_restores_every_bit():
    rng = np.random.default_rng(0)
    X, weights = np.ldexp(rng.uniform(-1, 1, (200, 9)), rng.integers(-200, 200, (200, 9))), rng.random(200)
    data, (home, away) = dataset(X, weights), rng.integers(5, size=(2, 200), dtype=np.int32)
    words = summed(data, home, 5)
    data.backend.add_rows(X, weights, away, data.grid, words, before=home)
    np.testing.assert_array_equal(words, summed(data, away, 5))


def test_totals_are_exact_over_the_whole_exponent_range():
    terms = np.append(np.ldexp(np.random.default_rng(0).random(2070), np.arange(-1074, 996)), [0, 5e-324])
    data = dataset(np.ones((len(terms), 1)))
    totals = data.totals(1, lambda block: (terms[block.start : block.stop], data.all_in_one(block)))
    assert totals.total == sum(map(Fraction, terms))
