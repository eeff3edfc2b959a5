"""The form that models and checkpoints share: a NumPy .npz with a JSON header, and no pickle in it."""

import json
import os
import zipfile
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

import numpy as np


def write(file: BinaryIO, kind: str, version: int, fields: dict[str, Any], arrays: dict[str, Any]) -> None:
    np.savez(file, header=json.dumps({"format": kind, "version": version, **fields}, default=np.generic.item), **arrays)


def read[T](
    path: str | os.PathLike[str], noun: str, kinds: Mapping[str, tuple[int, Callable[[dict[str, Any], Any], T]]]
) -> T:
    """assemble(header, arrays), if the file is whole and of one of the kinds, each with (latest version, assemble)."""
    with open(path, "rb") as file:
        if file.read(4) != b"PK\x03\x04":
            raise ValueError(f"{path} is not a gpukm {noun}: it is {'not an .npz file' if file.tell() else 'empty'}")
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
            found, version = header.pop("format"), int(header.pop("version"))
        except Exception:
            found = None
        if not isinstance(found, str) or found not in kinds:
            raise ValueError(f"{path} is not a gpukm {noun}: it has no header of one")
        latest, assemble = kinds[found]
        if version > latest:
            raise ValueError(
                f"{path} has format version {version}, from a newer gpukm. This one reads up to {latest}: upgrade it"
            )
        try:
            return assemble(header, arrays)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is a damaged gpukm {noun}: {error}") from error
