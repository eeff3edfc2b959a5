import numpy as np

from gpukm.backends.cpu import blocks
from gpukm.sources import Space


def test_every_float16_widens_as_in_numpy():
    halves = np.resize(np.arange(1 << 16, dtype=np.uint16), (3450, 19)).view(np.float16)
    singles, numbers = blocks.convert(halves, Space(cosine=False, single=True)), ~np.isnan(halves)
    np.testing.assert_array_equal(singles[numbers].view(np.int32), halves[numbers].astype(np.float32).view(np.int32))
    assert np.isnan(singles[~numbers]).all()
