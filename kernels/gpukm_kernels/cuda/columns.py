"""Arithmetic and indexing on arrays with an entry for each row. Every result is rounded once, as in NumPy."""

from numba_cuda_mlir.types import int32

from gpukm_kernels.cuda.compiler import device
from gpukm_kernels.cuda.primitives import claim, product
from gpukm_kernels.cuda.records import F64, I32, I64, OPERATIONS, Operand, Varied
from gpukm_kernels.cuda.threads import draws, thread

_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _MINIMUM, _MAXIMUM, _GREATER = range(len(OPERATIONS))


@device
def _apply(operation: int, a: float, b: float) -> float:
    if operation == _ADD:
        return a + b
    if operation == _SUBTRACT:
        return a - b
    if operation == _MULTIPLY:
        return product(a, b)
    if operation == _DIVIDE:
        return a / b
    if operation == _MINIMUM:
        return min(a, b)
    if operation == _MAXIMUM:
        return max(a, b)
    return 1.0 if a > b else 0.0


def combine(n: int, operation: int, a: Operand, b: Operand, out: F64) -> None:
    i = thread()
    if i < n:
        out[i] = _apply(operation, a.values[i] if a.present else a.constant, b.values[i] if b.present else b.constant)


def truncate(n: int, values: F64, out: I32) -> None:
    if thread() < n:
        out[thread()] = int32(values[thread()])


def uniforms(n: int, key: int, start: int, out: F64) -> None:
    if thread() < n:
        out[thread()] = draws.uniform(key, start + thread())


def take(n: int, table: Varied, indices: I32, out: Varied) -> None:
    """out = table[indices]."""
    if thread() < n:
        out[thread()] = table[indices[thread()]]


def put(n: int, indices: I64, value: int, out: Varied) -> None:
    """out[indices] = value."""
    if thread() < n:
        out[indices[thread()]] = value


def select(n: int, keys: F64, floor: float, count: I32, rows: I32) -> None:
    """List, in any order, the rows whose keys reach the floor."""
    if thread() < n and keys[thread()] >= floor:
        rows[claim(count, 0, 1)] = int32(thread())
