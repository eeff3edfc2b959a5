"""Counting the baskets that hold sets of items."""

import numpy as np

from gpukm_kernels.cpu.compiler import Array, kernel
from gpukm_kernels.cpu.memory import load, store
from gpukm_kernels.cpu.vector import ones_in, splat, total

WORDS = 16
"""A bitset is a multiple of this many int64."""


@kernel
def count_common(bitsets: Array, itemsets: Array, prefix: Array, out: Array) -> None:
    """out[i] = the bits that all of bitsets[itemsets[i]] have. `prefix` is scratch for one bitset.

    Itemsets in order often differ only in their last item, and then share the work on the others.
    """
    words, last = bitsets.shape[1], itemsets.shape[1] - 1
    for i in range(len(itemsets)):
        is_new = i == 0
        for at in range(last):
            is_new |= itemsets[i, at] != itemsets[i - 1, at]
        for word in range(0, words * is_new, WORDS):
            common = splat(np.int64(-1), WORDS)
            for at in range(last):
                common &= load(bitsets, itemsets[i, at] * words + word, WORDS)
            store(prefix, word, common)
        counts, start = splat(np.int64(0), WORDS), itemsets[i, last] * words
        for word in range(0, words, WORDS):
            counts += ones_in(load(prefix, word, WORDS) & load(bitsets, start + word, WORDS))
        out[i] = total(counts)
