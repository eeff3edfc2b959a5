"""The disk cache of compiled kernels.

Numba's own cache raises when no folder is writable, misses edits to a helper in another file, and shares one index
among processes that may write it at once. Here a folder is named by a digest of every kernel source and of the
target, each signature has a file of its own that appears by rename, and a file that cannot be read or written only
costs a compilation.
"""

import contextlib
import functools
import hashlib
import pickle
import sys
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from gpukm_kernels import folders
from gpukm_kernels.cpu.isa import CPU_NAME, FEATURES, ISA, TRIPLE


@functools.cache
def folder(features: str = FEATURES) -> Path:
    """Where these sources' kernels for this processor are kept. With no features, those compiled for its name alone."""
    versions = sys.version_info[:2], numba.__version__, np.__version__, folders.source_digest("cpu")
    setting = repr((TRIPLE, CPU_NAME, features, ISA.name, versions))
    return folders.cache_root() / f"cpu-{hashlib.sha256(setting.encode()).hexdigest()[:16]}"


class KernelCache(NullCache):
    """Takes the place of a Numba dispatcher's cache."""

    def __init__(self, name: str) -> None:
        self.name = name

    def _file_name(self, signature: Any) -> str:
        return f"{self.name}-{hashlib.sha256(str(signature).encode()).hexdigest()[:16]}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        for place in (folder(), folder("")):
            with contextlib.suppress(OSError):
                stored = (place / self._file_name(signature)).read_bytes()
                checksum, payload = stored[:32], stored[32:]
                if checksum == hashlib.sha256(payload).digest():
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        folders.announce("this processor", folder())
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        payload = dumps(result._reduce())
        with contextlib.suppress(OSError):
            folders.publish(folder() / self._file_name(signature), hashlib.sha256(payload).digest() + payload)
