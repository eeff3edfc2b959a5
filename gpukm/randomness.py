"""Random streams that depend only on the seed and on what they are for."""

import hashlib
import numbers
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cpu import CpuBackend
from gpukm.reducers import Reducer
from gpukm.sources import Array


def shared_seed(random_state: Any, reducer: Reducer, saved: int | None = None) -> int:
    """The same in every process. Unless it is a number, a checkpoint's seed stands for it, or the first process's."""
    seeds = reducer.gather(resolve_seed(random_state))
    if not isinstance(random_state, numbers.Integral):
        return seeds[0] if saved is None else saved
    if len(set(seeds)) > 1:
        raise ValueError(f"the ranks must have the same random_state, not {sorted(set(seeds))[:4]}")
    return seeds[0]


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

    key: int

    def child(self, *purpose: str | int) -> "Stream":
        digest = hashlib.blake2b(repr((self.key, *purpose)).encode(), digest_size=8).digest()
        return Stream(int.from_bytes(digest, "little"))

    def at(self, positions: Array) -> Array:
        return CpuBackend().uniforms_at(self.key, positions)

    def read(self, start: int, count: int) -> Array:
        return self.at(np.arange(start, start + count, dtype=np.int64))
