"""Reading a user's arrays, and writing results so that a failure leaves the earlier ones whole."""

import os
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from gpukm.sources import Array

Writer = Callable[[BinaryIO], object]


def read_array(path: Path) -> Array:
    """Map an .npy file into memory."""
    try:
        array = np.lib.format.open_memmap(path, "r")
    except OSError as error:
        raise OSError(error.errno, error.strerror if error.filename else "it is not a regular file", path) from error
    except Exception as error:
        cause = str(error)
        cause = "it is truncated" if "file size" in cause else "it has no .npy header" if "magic" in cause else cause
        raise ValueError(f"{path} is not a readable .npy array of numbers: {cause}") from error
    if extra := path.stat().st_size - array.offset - array.nbytes:
        raise ValueError(f"{path} has {extra:,} bytes after its first array: save all the rows as one array")
    return array


def check_writable(folder: Path) -> None:
    """Refuse, before the work is done, a folder that cannot take a result. It need not exist yet."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise ValueError(f"cannot write results in {folder}: {existing} is not a folder")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise ValueError(f"cannot write results in {folder}: {existing} is not writable")


def write_together(writers: Mapping[Path, Writer]) -> None:
    """Write each file under a temporary name, and rename them only when all are complete."""
    targets = {path: Path(os.path.realpath(path)) for path in writers}  # A symbolic link keeps pointing at the result.
    drafts = {path: target.with_name(f".gpukm-{uuid.uuid4().hex}.tmp") for path, target in targets.items()}
    try:
        for path, write in writers.items():
            try:
                if path.exists() and not path.is_file():
                    raise OSError(0, "it exists and is not a regular file")
                with drafts[path].open("xb") as file:
                    if path.exists():
                        drafts[path].chmod(path.stat().st_mode)
                    write(file)
                    file.flush()
                    os.fsync(file.fileno())
            except OSError as error:
                raise type(error)(f"cannot write {path}: {error.strerror or error}") from error
        for path, draft in drafts.items():
            draft.replace(targets[path])
    finally:
        for draft in drafts.values():
            if os.path.exists(draft):
                draft.unlink()
