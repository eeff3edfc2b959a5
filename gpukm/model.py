"""A fitted model, and its file: a NumPy .npz with no pickle in it. `docs/library.md` gives the format."""

import dataclasses
import os
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from gpukm import archives, checks, scaling
from gpukm.dataset import Dataset
from gpukm.lloyd import Run
from gpukm.partition import Solution
from gpukm.settings import Settings
from gpukm.sources import Array, Block, Space, default_names

FORMAT, VERSION = "gpukm.KMeans", 2


class Model(NamedTuple):
    centres: Array
    """In the space, so scaled if the rows are."""
    settings: Settings
    seed: int
    sse: float
    n_iter: int
    converged: bool
    backend: str
    """Where the fit ran."""
    columns: list[str] | None = None
    scaling: Array | None = None
    """See `gpukm.scaling`."""
    weights: Array | None = None
    errors: Array | None = None
    """Each cluster's total weight and SSE. Format version 1 has neither."""
    fills: Array | None = None
    """What a missing value in each column of a file becomes."""

    @classmethod
    def of(cls, data: Dataset, settings: Settings, seed: int, found: Solution, run: Run) -> "Model":
        centres, where = found.centres.astype(data.space.dtype), data.backend.name
        arrays = data.space.scaling, found.weights, found.errors
        return cls(centres, settings, seed, float(found.sse), run.n_iter, run.converged, where, None, *arrays)

    @property
    def space(self) -> Space:
        return Space.of(self.centres.dtype, self.settings.metric, self.scaling)

    @property
    def names(self) -> list[str]:
        return self.columns or default_names(self.centres.shape[1])

    @property
    def notes(self) -> list[str]:
        """What a reader of its results should know."""
        if self.settings.scale is None or self.scaling is None:
            return []
        return [f"Scaling: {scaling.describe(self.settings.scale, self.scaling, self.names)}"]

    @property
    def original_centres(self) -> Array:
        """In the data's own units."""
        return scaling.undo(self.scaling, self.centres)


_OPTIONAL_ARRAYS = "scaling", "weights", "errors", "fills"


def write(model: Model, file: BinaryIO) -> None:
    settings, arrays = dict(vars(model.settings)), {"centers": model.centres}
    if model.settings.starts_from_array:
        arrays["init"] = np.asarray(settings["init"], np.float64)
    if not isinstance(settings["init"], str):
        del settings["init"]
    fields = {name: value for name, value in model._asdict().items() if name != "centres"}
    arrays |= {name: array for name in _OPTIONAL_ARRAYS if (array := fields.pop(name)) is not None}
    archives.write(file, FORMAT, VERSION, {**fields, "settings": settings}, arrays)


def read(path: str | os.PathLike[str]) -> Model:
    return archives.read(path, "model", {FORMAT: (VERSION, assemble)})


def assemble(header: dict[str, Any], arrays: Any) -> Model:
    settings = Settings(**header.pop("settings"))
    if "init" in arrays:
        settings = dataclasses.replace(settings, init=arrays["init"])
    centres = checks.as_rows(arrays["centers"], "centers")
    checks.largest_in(Block(0, centres, None), "centers")
    if len(centres) != settings.n_clusters:
        raise ValueError(f"it has {len(centres)} centres, but n_clusters is {settings.n_clusters}")
    shapes = (scaling.FIELDS, centres.shape[1]), centres.shape[:1], centres.shape[:1], centres.shape[1:]
    for name, shape in zip(_OPTIONAL_ARRAYS, shapes, strict=True):
        if name in arrays:
            header[name] = np.ascontiguousarray(arrays[name], np.float64)
            if header[name].shape != shape or np.isnan(header[name]).any():
                raise ValueError(f"its {name} array is not {shape} numbers")
    if (settings.scale is None) == ("scaling" in header):
        raise ValueError("its scaling does not match its settings")
    return Model(centres, settings, **header)
