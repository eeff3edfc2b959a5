"""The ways to choose starting centres. Each returns k, with repeats if the rows offer fewer."""

import numpy as np

from gpukm.backends.seam import MOST_CANDIDATES, SEEDS_TOGETHER, Seeder
from gpukm.dataset import Dataset, collect
from gpukm.progress import Progress
from gpukm.randomness import Stream
from gpukm.sampling import random_rows
from gpukm.sources import Array, Source

DENSITY_ROWS, DENSITY_VALUES, DENSITY_ROWS_A_CENTRE = 2048, 1 << 19, 16
_DENSITY_BATCH = 64
"""Rows whose distances to the whole sample are held at once."""


def kmeans_plus_plus(data: Dataset, k: int, stream: Stream, progress: Progress) -> Array:
    """Greedy k-means++ (D. Arthur and S. Vassilvitskii, 2007): draw candidates by squared distance, keep the best."""
    seeds = [random_centres(data, 1, stream.child("first"), progress)]
    weights = collect(
        data.index, lambda block: data.weighted(block, data.backend.ones(len(block.values))), np.empty(data.n)
    )
    seeder = data.backend.seeder(data.index, seeds[0], weights)
    trials = min(MOST_CANDIDATES, 2 + k.bit_length() * 2 // 3)  # About 2 + ln k.
    lots = stream.child("lots").read(0, k * trials).reshape(k, trials)
    for first in progress.steps("seeding", range(1, k, SEEDS_TOGETHER)):
        steps = lots[first : first + SEEDS_TOGETHER]
        rows = seeder.hurry(steps)
        if rows is None:
            rows = _step_by_step(data, seeder, steps)
        seeds += [data.points(rows)] if len(rows) else []
        if len(rows) < len(steps):
            break
    return _filled(data.as_centres(np.concatenate(seeds)), k)


def _step_by_step(data: Dataset, seeder: Seeder, lots: Array) -> Array:
    """The numbers of the rows that become seeds, while any potential is left."""
    chosen = []
    for uniforms in lots:
        if not len(rows := seeder.draw(uniforms)):
            break
        chosen.append(rows[seeder.add_best(data.points(rows))])
    return np.array(chosen, np.int64)


def random_centres(data: Dataset, k: int, stream: Stream, progress: Progress) -> Array:
    """k different rows, drawn by weight."""
    return _filled(data.as_centres(data.points(random_rows(data, k, stream))), k)


def random_partition(data: Dataset, k: int, stream: Stream, progress: Progress) -> Array:
    """The means of a random labelling. A label that no row drew starts from a random row."""
    words = data.sums(k, data.random_labels(k, stream.child("labels")))
    return data.means(words, random_centres(data, k, stream.child("spare"), progress))


def densest(data: Dataset, k: int, stream: Stream, progress: Progress) -> Array:
    """The densest rows of a sample, by distance to their m-th neighbour, outside the neighbourhoods of earlier picks.

    A row is passed over if its neighbourhood overlaps a pick's. When all have been, the farthest row is next.
    """
    points = data.points(np.sort(random_rows(data, _density_rows(data.n, data.d, k), stream)))
    neighbour, batch = min(len(points) - 1, max(1, len(points) // (2 * k))), _DENSITY_BATCH
    radii = np.empty(len(points))
    for start in progress.steps("seeding", range(0, len(points), batch)):
        distances = np.asarray(data.backend.distances(points[start : start + batch], points))
        radii[start : start + batch] = np.sqrt(np.partition(distances, neighbour, axis=1)[:, neighbour])

    picks, openings, gaps = [], radii.copy(), np.full_like(radii, np.inf)
    first = np.zeros(len(points), np.int32)
    for _ in range(k):
        pick = int(openings.argmin() if openings.min() < np.inf else gaps.argmax())
        picks.append(pick)
        distances = np.sqrt(data.host.residuals(points, points[pick : pick + 1], first))
        openings[distances <= radii + radii[pick]] = np.inf
        gaps = np.minimum(gaps, distances)
    return data.as_centres(points[picks])


def _density_rows(n: int, d: int, k: int) -> int:
    return min(n, max(min(DENSITY_ROWS, DENSITY_VALUES // d), DENSITY_ROWS_A_CENTRE * k))


def density_bytes(source: Source, k: int) -> int:
    n, d = source.total, source.shape[1]
    return _density_rows(n, d, k) * (24 * d + 24 * _DENSITY_BATCH)


def _filled(centres: Array, k: int) -> Array:
    return centres[np.arange(k) % len(centres)]


SEEDINGS = {
    "k-means++": kmeans_plus_plus,
    "random": random_centres,
    "random-partition": random_partition,
    "density": densest,
}
