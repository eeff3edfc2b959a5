"""Where compiled kernels are kept, and how they get there."""

import functools
import hashlib
import logging
import os
import uuid
from pathlib import Path

import platformdirs


def cache_root() -> Path:
    return Path(
        os.environ.get("GPUKM_CACHE_DIR") or os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("gpukm")
    )


@functools.cache
def source_digest(target: str) -> str:
    """Changes with any source of the kernels for "cpu" or "cuda"."""
    sources = (source for part in ("scalar", target) for source in sorted((Path(__file__).parent / part).glob("*.py")))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:16]


@functools.cache
def announce(target: str, folder: Path) -> None:
    logging.getLogger("gpukm").warning("gpukm: compiling kernels for %s, to be kept in %s", target, folder)


def publish(path: Path, content: bytes) -> None:
    """Make a file appear whole, whoever else is writing it."""
    draft = path.with_name(f"{uuid.uuid4().hex}.tmp")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
