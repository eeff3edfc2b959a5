"""The workloads that the speed figures name."""

import functools
from typing import NamedTuple

import numpy as np

CLUSTERS = {"pixels": 64, "table": 16, "table64": 16, "patches": 256, "noise": 256, "tokens": 1024, "small": 8}
QUICK_SHARE = 10
"""The quick mode keeps one row in this many."""


class Workload(NamedTuple):
    name: str
    rows: np.ndarray
    centres: np.ndarray
    """Distinct rows, drawn at random."""

    @property
    def title(self):
        return f"{self.name} {len(self.rows)}x{self.rows.shape[1]} {self.rows.dtype} k={len(self.centres)}"


@functools.lru_cache(maxsize=1)
def load(name, quick=False):
    rng, k = np.random.default_rng(0), CLUSTERS[name]
    try:
        rows = {
            "pixels": lambda: windows(1),
            "table": lambda: gaussians(2_000_000, 32, 24, np.float32, rng),
            "table64": lambda: gaussians(1_000_000, 32, 24, np.float64, rng),
            "patches": lambda: windows(6, 400_000, rng),
            "noise": lambda: rng.standard_normal((300_000, 128), np.float32),
            "tokens": lambda: token_embeddings(120_000),
            "small": lambda: gaussians(5_000, 8, 8, np.float64, rng),
        }[name]()
    except _NoDownload:
        name, rows = "generated-stand-in-for-tokens", gaussians(120_000, 384, 2000, np.float32, rng)
    if quick and name != "small":
        rows = rows[::QUICK_SHARE].copy()
    return Workload(name, rows, rng.permutation(np.unique(rng.choice(rows, 20 * k), axis=0))[:k])


def gaussians(n, d, groups, dtype, rng):
    """Unit Gaussians whose means are drawn from a unit Gaussian too."""
    means = rng.standard_normal((groups, d), dtype)
    return means[rng.integers(groups, size=n)] + rng.standard_normal((n, d), dtype)


def windows(side, n=None, rng=None):
    """Square patches of photos that ship with scikit-image and scikit-learn: all, or n of them."""
    from skimage import data
    from sklearn.datasets import load_sample_images

    photos = [data.astronaut(), data.coffee(), data.chelsea(), data.rocket(), data.hubble_deep_field()]
    views = [
        np.lib.stride_tricks.sliding_window_view(photo, (side, side, 3)).reshape(-1, 3 * side * side)
        for photo in photos + load_sample_images().images
    ]
    rows = np.concatenate(views)
    return (rows if n is None else rng.choice(rows, n, replace=False)).astype(np.float32)


class _NoDownload(Exception):
    pass


def token_embeddings(n):
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    try:
        path = hf_hub_download("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "model.safetensors")
    except Exception as error:
        raise _NoDownload from error
    with safe_open(path, "numpy") as weights:
        return weights.get_slice("embeddings.word_embeddings.weight")[:n]
