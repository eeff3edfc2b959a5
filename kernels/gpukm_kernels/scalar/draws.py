"""Random numbers keyed by position, so that no way of dividing the rows can change them."""

import numpy as np

_STEP, _FIRST, _SECOND = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def uniform(key: int, position: int) -> np.float64:
    """A number of the SplitMix64 stream `key`, strictly between 0 and 1."""
    state = np.uint64(key) + np.uint64(position + 1) * _STEP
    state = (state ^ state >> np.uint64(30)) * _FIRST
    state = (state ^ state >> np.uint64(27)) * _SECOND
    state ^= state >> np.uint64(31)
    return (np.float64(np.int64(state >> np.uint64(12))) + 0.5) * 2.0**-52
