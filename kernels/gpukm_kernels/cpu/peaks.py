"""Loops that do nothing but multiply, or nothing but read, to measure what the machine can do at best."""

from gpukm_kernels.cpu.compiler import Array, kernel
from gpukm_kernels.cpu.memory import load
from gpukm_kernels.cpu.records import Codebook, Codes
from gpukm_kernels.cpu.tile import batch_scores
from gpukm_kernels.cpu.vector import total


@kernel
def multiply(codes: Codes, book: Codebook, items: Array, repeats: int) -> float:
    scores = batch_scores(codes, items, 0, book, 0)
    for repeat in range(1, repeats):
        scores += batch_scores(codes, items, repeat & 1, book, 0)
    return total(scores)


@kernel
def read(words: Array) -> int:
    """`words` has a multiple of 32 elements."""
    sums = load(words, 0, 32)
    for i in range(32, len(words), 32):
        sums += load(words, i, 32)
    return total(sums)
