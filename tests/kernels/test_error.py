"""The bounds that a pass leaves must hold for the true distances, however hard the data."""

import generate
import naive
import numpy as np
import pytest

from gpukm.backends.cpu import CpuBackend, blocks
from gpukm.backends.cpu.codes import Book
from gpukm.backends.cpu.index import CpuIndex, empty_bounds
from gpukm.backends.cpu.plan import plan
from gpukm.dataset import Dataset
from gpukm.partition import Partition
from gpukm.sources import PLAIN, Source
from gpukm_kernels.cpu.records import TILE, Frame
from gpukm_kernels.scalar import error


def assert_bounds_hold(X, path, frame=None):
    """Follow the centres along a path, [passes, k, d]."""
    n, k = len(X), path.shape[1]
    index = CpuIndex(Source(X), PLAIN, plan(Source(X), PLAIN, k, 1, 0))
    index.frame = frame or index.frame
    book, (block,) = Book(path[0], index.frame, most_groups=3, gapped=True), index.blocks
    labels, group_bits, groups = book.codebook.labels, book.codebook.group_bits, len(book.codebook.group_drift)
    bounds = empty_bounds(np.zeros(blocks.padded(n, TILE), np.int32), groups)
    for step, centres in enumerate(path):
        book.aim(centres)
        with index.scratch() as work:
            book.renew_gaps(range(k), 10**9 * (step % 3 == 0), 0, work)  # They are measured, and then loosened twice.
            found = index.screen(block, book, bounds, work, fresh=not step)
            found.verify(blocks.frozen(X), found.doubts)
        squared = naive.distances(X, centres)
        np.testing.assert_array_equal(labels[bounds.slots[:n]], squared.argmin(axis=1))
        distances, own = np.sqrt(squared[:, labels]) * index.frame.unit, (np.arange(n), bounds.slots[:n])
        assert (bounds.upper[:n] >= distances[own]).all()
        distances[own] = np.inf
        lower = bounds.lower.transpose(0, 2, 1).reshape(-1, groups)[:n]
        assert (lower[:, np.arange(k) >> group_bits] <= distances).all()
        apart = np.sqrt(naive.distances(centres[labels], centres[labels])) * index.frame.unit
        assert groups < 3 or (book.codebook.gaps[np.arange(k) >> group_bits, :k] <= apart).all()


def wander(centres, rng):
    sizes = np.array([0, 0, 1e-7, 1e-4, 1e-2, 1e-6])[:, None, None]
    return centres * (1 + np.cumsum(sizes * rng.standard_normal((len(sizes), *centres.shape)), axis=0))


@pytest.mark.parametrize("d", [1, 3, 4, 5, 32, 301])
@pytest.mark.parametrize("hardship", generate.HARDSHIPS)
def test_bounds_hold(hardship, d):
    rng = np.random.default_rng(d)
    X = generate.HARDSHIPS[hardship](generate.mixture(500, d, seed=d, dtype=np.float64), rng)
    assert_bounds_hold(X, wander(X[:70], rng))


@pytest.mark.parametrize("d", [5, 15, 16, 17, 70])
@pytest.mark.parametrize("k", [1, 2, 7, 18, 67])
def test_bounds_hold_with_few_centres_in_the_last_group(k, d):
    X = generate.mixture(203, d, seed=d, dtype=np.float64)
    assert_bounds_hold(X, wander(X[:k], np.random.default_rng(k)))


@pytest.mark.parametrize("d", [2, 4, 16, 256])
def test_bounds_hold_when_every_rounding_points_the_same_way(d):
    """Rows and centres lie along the diagonal or an axis, where the triangle inequality is an equality."""
    rng = np.random.default_rng(d)
    for direction in (np.ones(d), np.eye(d)[0], 1 + np.eye(d)[0]):
        X = rng.uniform(-1, 1, (600, 1)) * direction
        assert_bounds_hold(X, wander(X[:40], rng), Frame(np.zeros(blocks.padded(d, TILE)), 1.0))


def test_gaps_spare_the_groups_that_lie_beyond_a_rows_own_even_in_the_first_pass():
    rng = np.random.default_rng(0)
    centres = 10 * rng.standard_normal((160, 30))
    X = centres.repeat(20, axis=0) + rng.standard_normal((3200, 30))
    partition = Partition(Dataset(Source(X), PLAIN, 160, CpuBackend()), centres)
    assert partition.effort().products < 0.6 * X.size * 160  # On average a row's group is the middle one of ten.


@pytest.mark.parametrize("radius", [0.1, 0.3, 0.9])
def test_rows_that_are_rounded_across_the_plane_between_two_short_centres_are_doubted(radius):
    """Only a share of a row's error is allowed for, and all of it points from one centre to the other."""
    d, rng = 256, np.random.default_rng(0)
    step = error.CODE_LENGTH / d**0.5
    X = rng.permuted(np.tile([step, -step], (500, d // 2)), axis=1) + rng.uniform(0.4, 0.49, (500, 1))
    centres = 0.45 + radius * step * np.outer([1, -1], np.ones(d))
    assert_bounds_hold(X, centres[None], Frame(np.zeros(d), 1.0))


@pytest.mark.parametrize("exponent", [-200, -70, -55, 25, 45, 60, 200])
@pytest.mark.parametrize("d", [3, 20])
def test_bounds_hold_in_a_frame_that_underflows_or_is_clamped(d, exponent):
    X = generate.mixture(300, d, dtype=np.float64)
    assert_bounds_hold(X, wander(X[:40], np.random.default_rng(0)), Frame(np.zeros(2 * TILE), 2.0**exponent))
