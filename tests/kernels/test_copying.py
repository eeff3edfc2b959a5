import generate
import numpy as np
import pytest

from gpukm.backends.cpu import blocks
from gpukm.sources import PLAIN, Space


def test_every_float16_widens_as_in_numpy():
    halves = np.resize(np.arange(1 << 16, dtype=np.uint16), (3450, 19)).view(np.float16)
    singles, numbers = blocks.convert(halves, Space(cosine=False, single=True)), ~np.isnan(halves)
    np.testing.assert_array_equal(singles[numbers].view(np.int32), halves[numbers].astype(np.float32).view(np.int32))
    assert np.isnan(singles[~numbers]).all()


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "f2", "f4", "f8"])
@pytest.mark.parametrize("layout", generate.LAYOUTS)
def test_any_rows_of_any_layout_are_converted_exactly(dtype, layout):
    rng = np.random.default_rng(0)
    for n, d in [(1, 1), (17, 3), (530, 8), (33, 9), (48, 16), (1100, 37)]:
        X = generate.LAYOUTS[layout](
            (rng.integers(3, size=(n + 5, d)) * rng.uniform(0, 63, d) * (1 + (dtype == "u1"))).astype(dtype)
        )[5:]
        for wanted in (np.arange(n), np.flatnonzero(rng.random(n) < 0.3)):
            rows, picks = blocks.pick(X, wanted.astype(np.int32), PLAIN)
            assert np.array_equal(rows[picks], X[wanted])
