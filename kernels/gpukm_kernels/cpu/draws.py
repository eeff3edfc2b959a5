"""Random numbers."""

from gpukm_kernels.cpu.compiler import Array, kernel
from gpukm_kernels.cpu.shared import draws


@kernel
def uniforms(key: int, positions: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = draws.uniform(key, positions[i])
