"""The bounds that the GPU's screens leave must hold for the true distances."""

import generate
import naive
import numpy as np
import pytest

import gpukm
from gpukm.backends.cuda import CudaBackend, arrays, device, plan
from gpukm.backends.cuda.codes import Book
from gpukm.sources import Source, Space
from gpukm_kernels.cuda.records import Frame

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("cupy")]


@pytest.fixture(autouse=True, params=[0, 1000], ids=["in groups", "in one kernel"])
def _each_search(request, monkeypatch):
    monkeypatch.setattr(plan, "COMPACT_CLUSTERS", request.param)


def broken_bounds(X, centres, unit=None):
    """How many bounds and labels are wrong, over some passes as the centres wander."""
    gpu, (n, d), k = device.device(), X.shape, len(centres)
    index = CudaBackend(gpu).index(Source(X), Space(cosine=False, single=False), k)
    if unit:
        index.frame = Frame(arrays.upload(gpu, np.zeros(d)), unit)
    book = Book(gpu, centres, index.frame, index.screen, 3, grouped=True)
    labels, group_bits = np.asarray(book.codebook.labels), book.codebook.group_bits
    bounds, broken = index.empty_bounds(n, book.codebook.groups, arrays.empty(gpu, (n,), np.int32)), 0
    for step, size in enumerate([0, 1e-7, 1e-2, 1e-5]):
        centres = centres * (1 + size * np.random.default_rng(step).standard_normal(centres.shape))
        book.aim(arrays.upload(gpu, centres))
        index.each(lambda block, fresh=not step: index.search(block, book, bounds, fresh, fresh))
        squared, slots = naive.distances(X, centres), np.asarray(bounds.slots)
        distances, own = np.sqrt(squared[:, labels]) * index.frame.unit, (np.arange(n), slots)
        broken += (labels[slots] != squared.argmin(axis=1)).sum() + (
            ~(np.asarray(bounds.upper) >= distances[own])
        ).sum()
        distances[own] = np.inf
        broken += (~(np.asarray(bounds.lower).T[:, np.arange(k) >> group_bits] <= distances)).sum()
    return broken


@pytest.mark.parametrize("d", [1, 4, 5, 45])
@pytest.mark.parametrize("hardship", generate.HARDSHIPS)
def test_bounds_hold(hardship, d):
    X = generate.HARDSHIPS[hardship](generate.mixture(200, d, seed=d, dtype=np.float64), np.random.default_rng(d))
    assert not broken_bounds(X, X[:70])


@pytest.mark.parametrize("exponent", [-200, -70, 25, 60, 200])
@pytest.mark.parametrize("d", [3, 20])
def test_bounds_hold_in_a_frame_that_underflows_or_is_clamped(d, exponent):
    X = generate.mixture(100, d, dtype=np.float64)
    assert not broken_bounds(X, X[:40], 2.0**exponent)


def parallel_rows(d):
    """Every product is positive, so every truncation loses in the same direction, and the rows are close together."""
    rng = np.random.default_rng(0)
    return rng.uniform(0.5, 1.5, d) * (1 + 0.02 * rng.standard_normal((64, 1)))


@pytest.mark.parametrize("d", [4, 16, 512, 4096])
def test_bounds_hold_when_every_error_points_the_same_way(d):
    assert not broken_bounds(parallel_rows(d), parallel_rows(d)[:20], 1.0)


def test_the_allowance_for_truncation_is_needed(stand_in, monkeypatch):
    monkeypatch.setattr(plan, "TRUNCATION", 0)
    assert broken_bounds(parallel_rows(4096), parallel_rows(4096)[:20], 1.0)


def test_a_bad_value_in_a_late_block_is_located(small_blocks):
    X = generate.mixture(500, 6)
    model = gpukm.KMeans(3, init=X[:3], max_iter=1, backend="cuda").fit(X)
    for value, name in ((np.nan, "NaN"), (-np.inf, "infinity")):
        X[-1, 2] = value
        for method in (model.fit, model.predict, model.transform, model.score):
            with pytest.raises(ValueError, match=f"{name} at row 499, column 2"):
                method(X)
