"""Run a PTX kernel on the CPU, with its memory accesses checked.

The kernel is translated to a C++ state machine, one instance per thread. It is
stricter than a GPU: every thread named by a barrier or a member mask must reach it,
and a warp collective must be the same instruction in all its lanes.

Not modelled: timing, weak memory ordering, races in global memory (vary ``order``
and compare), NaN payloads, the low bits of ``.approx``,
and the fusing by ptxas of a ``mul`` and an ``add`` that carry no rounding modifier.
A float ``mma`` truncates every term, as coarsely as any tensor core is known to.
"""

from .runner import Kernel, KernelError, Memory
from .translation import UnsupportedPtxError

__all__ = ["Kernel", "KernelError", "Memory", "UnsupportedPtxError"]
