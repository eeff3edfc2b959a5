"""The shared scalar logic, compiled for vectors on the CPU."""

from gpukm_kernels import scalar
from gpukm_kernels.cpu import vector
from gpukm_kernels.cpu.compiler import inline

draws, error, exact, fuzzy, heap, mapping, metrics, silhouette = (
    scalar.bind(name, inline, vector) for name in scalar.MODULES
)
