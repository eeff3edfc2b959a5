"""A fitted model, and its file: a NumPy .npz with no pickle in it. `docs/library.md` gives the format."""

import dataclasses
import json
import os
import zipfile
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from gpukm import checks
from gpukm.settings import Settings
from gpukm.sources import Array, Block

FORMAT, VERSION = "gpukm.KMeans", 1


class Model(NamedTuple):
    centres: Array
    settings: Settings
    seed: int
    sse: float
    n_iter: int
    converged: bool
    backend: str
    """Where the fit ran."""
    columns: list[str] | None = None


def write(model: Model, file: BinaryIO) -> None:
    settings, arrays = dict(vars(model.settings)), {"centers": model.centres}
    if model.settings.starts_from_array:
        arrays["init"] = np.asarray(settings["init"], np.float64)
    if not isinstance(settings["init"], str):
        del settings["init"]
    fields = {name: value for name, value in model._asdict().items() if name != "centres"}
    header = {"format": FORMAT, "version": VERSION, **fields, "settings": settings}
    np.savez(file, header=json.dumps(header, default=np.generic.item), **arrays)


def read(path: str | os.PathLike[str]) -> Model:
    with open(path, "rb") as file:
        if file.read(4) != b"PK\x03\x04":
            raise ValueError(f"{path} is not a gpukm model: it is {'not an .npz file' if file.tell() else 'empty'}")
        file.seek(0)
        try:
            if damaged := zipfile.ZipFile(file).testzip():
                raise ValueError(f"{damaged} fails its checksum")
            file.seek(0)
            arrays = np.load(file, allow_pickle=False)
        except Exception as error:
            raise ValueError(f"{path} is truncated or damaged: {error}") from error
        try:
            header = json.loads(str(arrays["header"]))
            kind, version = header.pop("format"), int(header.pop("version"))
        except Exception:
            kind = None
        if kind != FORMAT:
            raise ValueError(f"{path} is not a gpukm model: it has no gpukm header")
        if version > VERSION:
            raise ValueError(
                f"{path} has format version {version}, from a newer gpukm. This one reads up to {VERSION}: upgrade it"
            )
        try:
            return _assemble(header, arrays)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is a damaged gpukm model: {error}") from error


def _assemble(header: dict[str, Any], arrays: Any) -> Model:
    settings = Settings(**header.pop("settings"))
    if "init" in arrays:
        settings = dataclasses.replace(settings, init=arrays["init"])
    centres = checks.as_rows(arrays["centers"], "centers")
    checks.largest_in(Block(0, centres, None), "centers")
    if len(centres) != settings.n_clusters:
        raise ValueError(f"it has {len(centres)} centres, but n_clusters is {settings.n_clusters}")
    return Model(centres, settings, **header)
