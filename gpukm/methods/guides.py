"""What a method keeps for labelling new rows, and its file. `docs/methods.md` gives the format."""

import os
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from gpukm import archives, checks, methods, model, pairings, scaling
from gpukm.distances import fill
from gpukm.prediction import Predictor
from gpukm.sources import Array

FORMAT, VERSION = "gpukm.Method", 1


class Guide(NamedTuple):
    method: str
    parameters: dict[str, Any]
    """Those of the estimator that decide a label."""
    points: Array
    """The centres, medoids or core rows, scaled if the rows are. For precomputed distances, their numbers."""
    k: int
    marks: Array | None = None
    """int64, with an entry for each point, whose meaning is the method's."""
    columns: list[str] | None = None
    scaling: Array | None = None
    fills: Array | None = None

    def label(self, rows: Array, backend: str) -> tuple[Array, str]:
        """The labels, and where they were found."""
        return methods.module(self.method).label(self, self.scaled(rows), backend)

    def distances(self, rows: Array, backend: str) -> Array:
        """To each centre."""
        if "metric" not in self.parameters and self.method != "kmedians":
            return Predictor(self.centres, "euclidean", backend).distances(self.scaled(rows))
        metric, p = self.parameters.get("metric", "manhattan"), self.parameters.get("p")
        job = pairings.against(self.scaled(rows), self.points, metric, p, backend)
        return fill(job, job.measure(), slice(0, len(rows)))

    @property
    def centres(self) -> Array:
        """For DBSCAN, the core rows."""
        return self.points[-self.k :] if self.method == "bisecting" else self.points

    def scaled(self, rows: Array) -> Array:
        if self.parameters.get("metric") != "precomputed" and rows.shape[1] != self.points.shape[1]:
            raise ValueError(f"X has {rows.shape[1]} columns, but the model was fitted on {self.points.shape[1]}")
        return scaling.applied(self.scaling, rows)


_ARRAYS = "points", "marks", "scaling", "fills"


def write(guide: Guide, file: BinaryIO) -> None:
    fields = guide._asdict()
    arrays = {name: array for name in _ARRAYS if (array := fields.pop(name)) is not None}
    if guide.points.dtype == object:
        fields |= {"points": arrays.pop("points").ravel().tolist(), "width": guide.points.shape[1]}
        if odd := [cell for cell in fields["points"] if not isinstance(cell, str | int | float | np.number)]:
            raise ValueError(f"only text and numbers can be saved, and the model holds {odd[0]!r}")
    archives.write(file, FORMAT, VERSION, fields, arrays)


def read_any(path: str | os.PathLike[str]) -> Guide | model.Model:
    """The model of any method, K-means included."""
    kinds: dict[str, Any] = {FORMAT: (VERSION, _assemble), model.FORMAT: (model.VERSION, model.assemble)}
    return archives.read(path, "model", kinds)


def _assemble(header: dict[str, Any], arrays: Any) -> Guide:
    if "points" in header:
        header["points"] = np.array(header["points"], object).reshape(-1, header.pop("width"))
    guide = Guide(**header, **{name: arrays[name] for name in _ARRAYS if name in arrays})
    if guide.method not in methods.CLUSTERING or not hasattr(methods.module(guide.method), "label"):
        raise ValueError(f"it is of an unknown method, {guide.method!r}")
    n, d = checks.check_shape(guide.points).shape if len(guide.points) else guide.points.shape
    for name, shape in (("marks", (n,)), ("scaling", (scaling.FIELDS, d)), ("fills", (d,))):
        if name in arrays and arrays[name].shape != shape:
            raise ValueError(f"its {name} array is not {shape} numbers")
    return guide
