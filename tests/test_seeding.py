import generate
import naive
import numpy as np
import pytest

import gpukm
from gpukm import sampling, seeding
from gpukm.backends.cpu import CpuBackend
from gpukm.backends.cpu.seeder import CpuSeeder
from gpukm.dataset import Dataset
from gpukm.progress import Progress
from gpukm.randomness import Stream
from gpukm.sources import Source, Space


def dataset(X, weights=None):
    return Dataset(Source(X, weights), Space.of(X.dtype, "euclidean"), 16, CpuBackend())


def seeds(name, data, k, seed=0):
    return seeding.SEEDINGS[name](data, k, Stream(seed), Progress(False))


@pytest.mark.parametrize(("d", "hardship"), [(2, "plain"), (3, "duplicates"), (20, "near ties"), (9, "sentinels")])
@pytest.mark.filterwarnings("ignore:only")
def test_seeds_drawn_in_one_call_are_those_drawn_step_by_step(d, hardship, monkeypatch):
    X = generate.HARDSHIPS[hardship](generate.mixture(600, d, dtype=np.float64), np.random.default_rng(0))
    model = gpukm.KMeans(30, refine=False, max_iter=1, random_state=0)
    hurried = model.fit(X).cluster_centers_
    monkeypatch.setattr(CpuSeeder, "hurry", lambda self, lots: None)
    np.testing.assert_array_equal(model.fit(X).cluster_centers_, hurried)


@pytest.mark.parametrize("hardship", generate.HARDSHIPS)
def test_the_seeder_keeps_the_best_candidate_and_draws_by_potential(hardship, small_blocks):
    rng = np.random.default_rng(0)
    X, weights = generate.HARDSHIPS[hardship](generate.mixture(500, 7, dtype=np.float64), rng), rng.random(500)
    data, nearest = dataset(X), naive.distances(X, X[:1])[:, 0]
    seeder = data.backend.seeder(data.index, X[:1], weights)
    for _ in range(8):
        lots, shares = rng.random(5), np.cumsum(weights * nearest)
        rows = seeder.draw(lots)
        np.testing.assert_array_equal(rows, np.searchsorted(shares, lots * shares[-1]))
        options = np.minimum(naive.distances(X, X[rows]), nearest[:, None])
        best = seeder.add_best(X[rows])
        assert weights @ options[:, best] <= (weights @ options).min() + 1e-12 * shares[-1]
        nearest = options[:, best]


def test_random_rows_are_distinct_and_drawn_by_weight():
    data = dataset(np.arange(4.0)[:, None], np.array([1.0, 0, 3, 4]))
    assert sorted(seeds("random", data, 3).ravel()) == [0, 2, 3]
    data = dataset(np.tile(data.source.values, (100, 1)), np.tile(data.source.weights, 100))
    firsts = [int(seeds("random", data, 1, seed).item()) for seed in range(2000)]
    np.testing.assert_allclose(np.bincount(firsts) / 2000, [1 / 8, 0, 3 / 8, 4 / 8], atol=0.03)


def test_a_random_partition_starts_near_the_mean():
    X = generate.mixture(20_000, 3)
    gaps = np.abs(seeds("random-partition", dataset(X), 5) - X.mean(axis=0)) / X.std(axis=0)
    assert 0 < gaps.min() < gaps.max() < 5 / np.sqrt(20_000 / 5)


def test_density_takes_the_core_of_each_blob_and_no_outlier():
    means = [[0, 0], [30, 0], [0, 30], [30, 30]]
    X = np.vstack([generate.blobs(means, 300), np.random.default_rng(0).uniform(-500, 500, (20, 2))])
    assert naive.distances(means, seeds("density", dataset(X), 4)).min(axis=1).max() < 1


def test_a_sample_stands_for_the_weight_and_sse_of_all_rows():
    X = generate.mixture(100_000, 4)
    data = dataset(X)
    sample = sampling.coreset(data, 10, Stream(0)).source
    assert len(sample.values) < 20_000
    assert sample.weights.sum() == pytest.approx(len(X), rel=0.02)
    whole, part = (naive.distances(rows, X[:10]).min(axis=1) for rows in (X, sample.values))
    assert sample.weights @ part == pytest.approx(whole.sum(), rel=0.02)
