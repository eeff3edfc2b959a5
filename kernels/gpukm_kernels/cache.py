"""The disk cache of compiled kernels.

Numba's own cache raises when no folder is writable, misses edits to a helper in another file, and shares one index
among processes that may write it at once. Here a folder is named by a digest of every kernel source and of the
target, each signature has a file of its own that appears by rename, and a file that cannot be read or written only
costs a compilation.
"""

import contextlib
import functools
import hashlib
import logging
import os
import pickle
import sys
import uuid
from pathlib import Path
from typing import Any

import numba
import numpy as np
import platformdirs
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.serialize import dumps


@functools.cache
def folder() -> Path:
    """Where the kernels of these sources, for this processor, are kept."""
    target = cpu_target.target_context.codegen().magic_tuple()
    digest = hashlib.sha256(repr((target, sys.version_info[:2], numba.__version__, np.__version__)).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    root = os.environ.get("GPUKM_CACHE_DIR") or numba.config.CACHE_DIR or platformdirs.user_cache_dir("gpukm")
    return Path(root) / f"kernels-{digest.hexdigest()[:16]}"


@functools.cache
def _announce() -> None:
    logging.getLogger("gpukm").warning("gpukm: compiling kernels for this processor, to be kept in %s", folder())


class KernelCache(NullCache):
    """Takes the place of a Numba dispatcher's cache."""

    def __init__(self, name: str) -> None:
        self.name = name

    def _path(self, signature: Any) -> Path:
        return folder() / f"{self.name}-{hashlib.sha256(str(signature).encode()).hexdigest()[:16]}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        with contextlib.suppress(OSError):
            stored = self._path(signature).read_bytes()
            checksum, payload = stored[:32], stored[32:]
            if checksum == hashlib.sha256(payload).digest():
                return CompileResult._rebuild(context, *pickle.loads(payload))
        _announce()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        path, payload = self._path(signature), dumps(result._reduce())
        draft = path.with_name(f"{uuid.uuid4().hex}.tmp")
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
