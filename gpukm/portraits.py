"""Any method's clusters as a model of centres and spreads, from which they can be described and anomalies scored."""

import dataclasses

import numpy as np

from gpukm import selection
from gpukm.backends.seam import Backend
from gpukm.dataset import Dataset
from gpukm.model import Model
from gpukm.settings import Settings
from gpukm.sources import Array, Block, Source, Space


def of(source: Source, space: Space, settings: Settings, labels: Array, k: int, centres: Array | None) -> Model:
    """With no centres, they are the means. Noise has label −1, and counts only if there is nothing else."""
    k, labels = (k, np.where(labels < 0, k, labels).astype(np.int32)) if k else (1, np.zeros(len(labels), np.int32))

    def label(block: Block) -> Array:
        return labels[block.start : block.stop]

    def work(backend: Backend, placed: Source) -> Model:
        data = Dataset(placed, space, k + 1, backend)
        words = data.sums(k + 1, label)
        points = data.means(words, np.zeros((k + 1, data.d)))
        if centres is not None:
            points[:k] = data.as_centres(centres)
        errors = data.pulled_totals(k + 1, label, lambda block, own: data.residuals(block, points, own)).by_cluster()[
            :k
        ]
        found = points[:k].astype(space.dtype), dataclasses.replace(settings, n_clusters=k), 0, float(errors.sum())
        return Model(*found, 0, True, backend.name, None, space.scaling, data.grid.floats(words[:k, :, data.d]), errors)

    return selection.run("cpu", source, selection.Job(k), work)
