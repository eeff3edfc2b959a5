"""The shared scalar logic, compiled for vectors on the CPU."""

from gpukm_kernels import scalar
from gpukm_kernels.cpu import vector
from gpukm_kernels.cpu.compiler import inline
from gpukm_kernels.scalar import draws as _draws
from gpukm_kernels.scalar import error as _error
from gpukm_kernels.scalar import exact as _exact

draws, error, exact = (scalar.bind(module, inline, vector) for module in (_draws, _error, _exact))
