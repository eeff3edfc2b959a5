"""Rows with few columns find their nearest centres, however hard the data and whatever the atlas holds."""

import generate
import naive
import numpy as np
import pytest

from gpukm.backends.cpu import blocks, narrow
from gpukm.backends.cpu.geometry import frame_around
from gpukm.backends.cpu.index import workspace
from gpukm.sources import PLAIN, Source
from gpukm_kernels.cpu.narrow import CHUNK_ROWS
from gpukm_kernels.cpu.records import TILE, Frame


@pytest.fixture(params=[0, 1, 4], autouse=True)
def rings(request, monkeypatch):
    monkeypatch.setattr(narrow, "ring_levels", lambda n, k, d: request.param)


def assert_nearest(X, centres, frame=None):
    """The centres stay, creep, leap, and trade places. Rows take leases whenever they may, and then never."""
    for moved in (0, len(X)):
        follow(X, centres, frame, moved)


def follow(X, centres, frame, moved):
    (n, d), rng = X.shape, np.random.default_rng(0)
    origin, unit = frame or frame_around(Source(X), PLAIN)
    chart = narrow.Chart(centres, Frame(np.tile(origin[:d], TILE), unit), n)
    slots, work = np.zeros(blocks.padded(n, TILE), np.int32), workspace(n, CHUNK_ROWS)
    path = [centres * (1 + size * rng.standard_normal(centres.shape)) for size in (0, 0, 1e-7, 1e-3, 0.01, 0.1)]
    leases = np.zeros(len(slots), np.float32)
    for step, now in enumerate([*path, rng.permutation(centres)]):
        before = slots.copy()
        chart.aim(now)
        movers = chart.assign(blocks.frozen(X), slots, leases, work, moved if step else -1)
        np.testing.assert_array_equal(chart.atlas.labels[slots[:n]], naive.distances(X, now).argmin(axis=1))
        np.testing.assert_array_equal(movers, np.flatnonzero(slots != before))


@pytest.mark.parametrize(("d", "k"), [(1, 40), (2, 300), (3, 1), (4, 130), (5, 270), (8, 17)])
@pytest.mark.parametrize("hardship", generate.HARDSHIPS)
def test_labels_are_exact(hardship, d, k):
    X = generate.HARDSHIPS[hardship](generate.mixture(531, d, seed=d, dtype=np.float64), np.random.default_rng(d))
    assert_nearest(X, X[:k].copy())


@pytest.mark.parametrize("offset", [0, 1e3, 1e6])
@pytest.mark.parametrize("d", [1, 2, 4])
def test_rows_within_rounding_of_a_midpoint(d, offset):
    """In the frame, float32 puts many of them on the wrong side."""
    rng = np.random.default_rng(d)
    centres = rng.random((100, d)) + offset
    others = centres[np.argsort(naive.distances(centres, centres), axis=1)[:, 1]]
    shares = 0.5 + rng.standard_normal((6, 100, 1)) * 10.0 ** rng.uniform(-12, -2, (6, 100, 1))
    assert_nearest((centres + (others - centres) * shares).reshape(-1, d), centres, Frame(np.zeros(d), 1.0))


@pytest.mark.parametrize("exponent", [-200, -70, -55, 25, 30, 45, 49, 60, 200])
def test_a_frame_that_underflows_or_is_clamped(exponent):
    X = generate.mixture(300, 3, dtype=np.float64)
    assert_nearest(X, X[:120].copy(), Frame(np.zeros(3), 2.0**exponent))


def test_a_lease_ends_when_two_centres_may_have_closed_its_gap():
    X = np.linspace(0, 1, 500)[:, None]
    chart = narrow.Chart(np.array([[0.0], [1.0]]), Frame(np.zeros(TILE), 1.0), len(X))
    slots, leases, work = np.zeros(512, np.int32), np.zeros(512, np.float32), workspace(512, CHUNK_ROWS)
    for step in range(40):
        chart.aim(centres := np.array([[0.0], [1.0]]) - 0.003 * step)
        chart.assign(blocks.frozen(X), slots, leases, work, 0 if step else -1)
        np.testing.assert_array_equal(slots[:500], naive.distances(X, centres).argmin(axis=1))
    assert (leases > chart.atlas.clock[0]).mean() > 0.9
