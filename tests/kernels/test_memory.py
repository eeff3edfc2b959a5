"""Loading and storing parts of vectors, and transposing them."""

import numba
import numpy as np
import pytest

from gpukm_kernels.cpu.memory import load, load_until, store, store_until
from gpukm_kernels.cpu.vector import transposed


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


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
@pytest.mark.parametrize(("height", "width"), [(16, 16), (16, 4), (4, 16), (2, 4), (4, 4)])
def test_transposing(height, width, dtype):
    size = height * width

    @numba.njit
    def turn(source, out):
        store(out, 0, transposed(load(source, 0, size), height))

    source, out = np.arange(size).astype(dtype).reshape(height, width), np.empty((width, height), dtype)
    turn(source, out)
    np.testing.assert_array_equal(out, source.T)
