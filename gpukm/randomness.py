"""Random streams that depend only on the seed and on what they are for."""

import hashlib
import numbers
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cpu import CpuBackend
from gpukm.backends.seam import Backend
from gpukm.sources import Array, Block


def resolve_seed(random_state: Any) -> int:
    """One integer that stands for `random_state`. As in scikit-learn, None draws from NumPy's global state."""
    if isinstance(random_state, numbers.Integral) and int(random_state) >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(2**31 - 1))
    raise ValueError(f"random_state must be None, an integer of at least 0 or a NumPy generator, not {random_state!r}")


class Stream(NamedTuple):
    """Uniform numbers, strictly between 0 and 1, that can be read from any position."""

    backend: Backend
    key: int

    def child(self, *purpose: str | int) -> "Stream":
        digest = hashlib.blake2b(repr((self.key, *purpose)).encode(), digest_size=8).digest()
        return Stream(self.backend, int.from_bytes(digest, "little"))

    def at(self, positions: Array) -> Array:
        return CpuBackend().uniforms_at(self.key, positions)

    def read(self, start: int, count: int) -> Array:
        return self.at(np.arange(start, start + count, dtype=np.int64))

    def for_rows(self, block: Block) -> Array:
        return self.backend.uniforms(self.key, block)
