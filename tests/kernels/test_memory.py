"""Loading and storing parts of vectors."""

import numba
import numpy as np
import pytest

from gpukm_kernels.cpu.memory import load_until, store, store_until


@numba.njit
def copy_part(source, index, end, loaded, target):
    values = load_until(source, index, end, 16)
    store(loaded, 0, values)
    store_until(target, index, end, values)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
def test_only_the_lanes_before_the_end_are_read_or_written(dtype):
    source = np.arange(1, 41).astype(dtype)
    for index, end in np.ndindex(41, 41):
        loaded, target, wanted = np.full(16, 99, dtype), np.full(40, 99, dtype), source[index : min(end, index + 16)]
        copy_part(source, index, end, loaded, target)
        assert loaded.tolist() == [*wanted, *[0] * (16 - len(wanted))]
        assert target.tolist() == [*[99] * index, *wanted, *[99] * (40 - index - len(wanted))]
