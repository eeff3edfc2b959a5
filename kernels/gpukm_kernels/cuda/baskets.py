"""Counting the baskets that hold sets of items."""

from numba_cuda_mlir.cuda import libdevice
from numba_cuda_mlir.types import int64

from gpukm_kernels.cuda.records import I32, I64
from gpukm_kernels.cuda.threads import part, team, team_count, team_lanes, team_sum
from gpukm_kernels.scalar.exact import PARTS


def count_common(bitsets: I64, words: int, itemsets: I32, n: int, size: int, out: I64) -> None:
    """See `cpu/baskets.py`."""
    i, lanes = team(), team_lanes()
    while i < n:
        count = int64(0)
        for word in range(part(), words, PARTS):
            common = int64(-1)
            for at in range(i * size, (i + 1) * size):
                common &= bitsets[itemsets[at] * words + word]
            count += libdevice.popcll(common)
        count = team_sum(count, lanes)
        if part() == 0:
            out[i] = count
        i += team_count()
