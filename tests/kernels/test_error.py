"""The bounds that a pass leaves must hold for the true distances, however hard the data."""

import generate
import naive
import numpy as np
import pytest

from gpukm.backends.cpu import blocks
from gpukm.backends.cpu.codes import Book
from gpukm.backends.cpu.index import CpuIndex, empty_bounds
from gpukm.backends.cpu.plan import plan
from gpukm.sources import PLAIN, Source
from gpukm_kernels.cpu.records import TILE, Frame


def assert_bounds_hold(X, path, frame=None):
    """Follow the centres along a path, [passes, k, d]."""
    n, k = len(X), path.shape[1]
    index = CpuIndex(Source(X), PLAIN, plan(Source(X), PLAIN, k, 1, 0))
    index.frame = frame or index.frame
    book, (block,) = Book(path[0], index.frame, most_groups=3), index.blocks
    labels, group_bits, groups = book.codebook.labels, book.codebook.group_bits, len(book.codebook.group_drift)
    bounds = empty_bounds(np.zeros(blocks.padded(n, TILE), np.int32), groups)
    for step, centres in enumerate(path):
        book.aim(centres)
        with index.scratch() as work:
            found = index.screen(block, book, bounds, work, fresh=not step)
            found.verify(blocks.frozen(X), found.doubts)
        squared = naive.distances(X, centres)
        np.testing.assert_array_equal(labels[bounds.slots[:n]], squared.argmin(axis=1))
        distances, own = np.sqrt(squared[:, labels]) * index.frame.unit, (np.arange(n), bounds.slots[:n])
        assert (bounds.upper[:n] >= distances[own]).all()
        distances[own] = np.inf
        lower = bounds.lower.transpose(0, 2, 1).reshape(-1, groups)[:n]
        assert (lower[:, np.arange(k) >> group_bits] <= distances).all()


def wander(centres, rng):
    sizes = np.array([0, 0, 1e-7, 1e-4, 1e-2, 1e-6])[:, None, None]
    return centres * (1 + np.cumsum(sizes * rng.standard_normal((len(sizes), *centres.shape)), axis=0))


@pytest.mark.parametrize("d", [1, 3, 4, 5, 32, 301])
@pytest.mark.parametrize("hardship", generate.HARDSHIPS)
def test_bounds_hold(hardship, d):
    rng = np.random.default_rng(d)
    X = generate.HARDSHIPS[hardship](generate.mixture(500, d, seed=d, dtype=np.float64), rng)
    assert_bounds_hold(X, wander(X[:70], rng))


@pytest.mark.parametrize("d", [2, 4, 16, 256])
def test_bounds_hold_when_every_rounding_points_the_same_way(d):
    """Rows and centres lie along the diagonal or an axis, where the triangle inequality is an equality."""
    rng = np.random.default_rng(d)
    for direction in (np.ones(d), np.eye(d)[0], 1 + np.eye(d)[0]):
        X = rng.uniform(-1, 1, (600, 1)) * direction
        assert_bounds_hold(X, wander(X[:40], rng), Frame(np.zeros(blocks.padded(d, TILE)), 1.0))


@pytest.mark.parametrize("d", [2, 3, 9, 40])
@pytest.mark.parametrize("radius", [0.01, 0.3, 0.9])
def test_rows_far_from_two_opposite_centres_are_ordered_rightly(radius, d):
    """They lie about a rounding from the plane between them, where only a share of their own error is allowed for."""
    rng = np.random.default_rng(d)
    axis, X = np.eye(d)[0] + (d > 2) * rng.standard_normal(d), rng.standard_normal((3000, d))
    axis /= np.linalg.norm(axis)
    X -= np.outer(X @ axis, axis)
    X = X / np.linalg.norm(X, axis=1)[:, None] + np.outer(rng.normal(0, 2e-5, len(X)), axis)
    assert_bounds_hold(X, radius * np.array([[axis, -axis]]), Frame(np.zeros(blocks.padded(d, TILE)), 1.0))


@pytest.mark.parametrize("exponent", [-200, -70, -55, 25, 45, 60, 200])
@pytest.mark.parametrize("d", [3, 20])
def test_bounds_hold_in_a_frame_that_underflows_or_is_clamped(d, exponent):
    X = generate.mixture(300, d, dtype=np.float64)
    assert_bounds_hold(X, wander(X[:40], np.random.default_rng(0)), Frame(np.zeros(2 * TILE), 2.0**exponent))
