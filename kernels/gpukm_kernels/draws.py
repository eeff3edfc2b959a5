"""Random numbers keyed by row number, so that no way of dividing the rows can change them."""

import numpy as np

from gpukm_kernels.compiler import Array, kernel


@kernel
def uniforms(key: int, positions: Array, out: Array) -> None:
    """out[i] = number positions[i] of the SplitMix64 stream `key`, as a float64 strictly between 0 and 1."""
    for i in range(len(out)):
        state = np.uint64(key) + np.uint64(positions[i] + 1) * np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
        out[i] = (np.int64(state >> np.uint64(12)) + 0.5) * 2.0**-52
