"""Random shapes and kinds of data."""

import functools
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

MOST_VALUES = 10**8
DTYPES, LAYOUTS = ("float16", "float32", "float64", "uint8"), ("C", "Fortran", "frame", "file")
KINDS = ("clustered", "structureless", "skewed", "duplicates", "badly-scaled")


@dataclass
class Shape:
    n: int
    d: int
    k: int
    dtype: str
    layout: str
    kind: str
    seed: int = 0

    def __str__(self):
        return f"{self.n}x{self.d} k={self.k} {self.dtype} {self.layout} {self.kind}"

    @property
    def work(self):
        """The products in a pass, with a row's overhead."""
        return self.n * (self.d + 16) * (self.k + 16)

    @functools.cached_property
    def rows(self):
        rng, n, d = np.random.default_rng(self.seed), self.n, self.d
        rows = rng.standard_normal((max(2 * self.k, n // 50) if self.kind == "duplicates" else n, d), np.float32)
        if self.kind != "structureless":
            groups = max(2, int(self.k * 2 ** rng.uniform(-2, 1)))
            picks = (groups * rng.random(len(rows)) ** (4 if self.kind == "skewed" else 1)).astype(int)
            rows += (2 * rng.standard_normal((groups, d), np.float32))[picks]
        if self.kind == "skewed":
            np.exp(rows / 2, out=rows)
        elif self.kind == "duplicates":
            rows = rows[rng.integers(len(rows), size=n)]
        elif self.kind == "badly-scaled":
            rows = (rows + rng.uniform(0, 20, d).astype(np.float32)) * 10 ** rng.uniform(-3, 3, d).astype(np.float32)
        if self.dtype == "uint8":
            rows = (rows - rows.min()) * (255 / np.ptp(rows))
        return rows.astype(self.dtype)

    @functools.cached_property
    def centres(self):
        """Rows, distinct as far as they can be."""
        rng = np.random.default_rng(self.seed)
        distinct = rng.permutation(np.unique(self.rows[rng.choice(self.n, min(self.n, 4 * self.k), False)], axis=0))
        return np.resize(distinct, (self.k, self.d)).astype(np.float64 if self.dtype in DTYPES[2:] else np.float32)

    @functools.cached_property
    def folder(self):
        self._folder = tempfile.TemporaryDirectory()
        np.save(Path(self._folder.name, "rows.npy"), self.rows)
        return Path(self._folder.name)

    @functools.cached_property
    def given(self):
        """The rows, as gpukm is given them."""
        if self.layout == "file":
            return self.folder / "rows.npy"
        return {"C": np.asarray, "Fortran": np.asfortranarray, "frame": pd.DataFrame}[self.layout](self.rows)

    def loaded(self):
        """As a peer is, for which reading a file is part of the job."""
        return np.load(self.given) if self.layout == "file" else self.given


def draw(rng, fits):
    """Sizes are log-uniform, among those that fit."""
    while True:
        n, d, k = (round(low * (high / low) ** rng.random()) for low, high in ((100, 2e7), (1, 4096), (2, 65536)))
        shape = Shape(
            n, d, k, *(str(rng.choice(options)) for options in (DTYPES, LAYOUTS, KINDS)), int(rng.integers(1 << 30))
        )
        if 4 * k <= n and n * d <= MOST_VALUES and fits(shape):
            return shape
