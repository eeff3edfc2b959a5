"""Writing results so that a failure leaves the earlier ones whole."""

import os
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO

Writer = Callable[[BinaryIO], object]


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
