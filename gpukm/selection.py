"""Choosing where a job runs."""

import functools
import logging
from collections.abc import Callable
from typing import NamedTuple

from gpukm import readiness, resources
from gpukm.backends.budget import TooLittleMemory
from gpukm.backends.cpu import CpuBackend
from gpukm.backends.cpu.sparse import SparseBackend
from gpukm.backends.cuda.device import DeviceFull, any_opened
from gpukm.backends.seam import Backend
from gpukm.sources import Source
from gpukm.sparse import SparseRows

CPU_PRODUCTS_A_SECOND = 2e11
"""For each thread, with a row's overhead counted as 24 columns: the middle of the benchmark's workloads."""
GPU_PRODUCTS_A_SECOND, SENT_BYTES_A_SECOND, SECONDS_A_STEP, SECONDS_TO_START = 2e13, 1e10, 3e-4, 2.0
"""Cautious guesses for a GPU, not yet measured. Starting is importing CuPy and making a context."""


class Job(NamedTuple):
    k: int
    passes: int = 1
    """About how many go over all the rows."""
    small_steps: int = 0
    """About how many other times the host waits for the device."""
    returned_bytes: int = 0
    """The size of a result that must come back to the host."""


def run[T](name: str, source: Source, job: Job, work: Callable[[Backend, Source], T]) -> T:
    """Do the work where a `backend=` argument asks. It may be begun more than once, if a device's memory runs out."""
    backend, placed = place(name, source, job)
    alone = source.reducer.size == 1  # One rank cannot begin again while the others go on.
    try:
        return backend.run(lambda: work(backend, placed), alone)
    except (DeviceFull, TooLittleMemory) as problem:
        if name != "auto" or backend.name == "cpu" or source.on_device or not alone:
            raise
        _say_once(logging.WARNING, str(problem))
    return work(CpuBackend(), source)


def place(name: str, source: Source, job: Job) -> tuple[Backend, Source]:
    """The backend that a `backend=` argument asks for, and the source where that backend can read it."""
    if isinstance(source.values, SparseRows):
        if name == "cuda":
            raise ValueError("sparse rows are clustered only on the CPU: pass backend='cpu' or 'auto'")
        return SparseBackend(), source
    if name == "cuda" or (name == "auto" and (source.on_device or _gpu_is_faster(source, job))):
        try:
            return readiness.cuda_backend(source.values.device.number if source.on_device else None), source
        except readiness.Unusable as problem:
            if name == "cuda":
                raise ValueError(f"backend='cuda' is not usable: {problem}") from problem
            _say_once(logging.INFO if problem.absent else logging.WARNING, str(problem))
    return CpuBackend(), source.on_host() if source.on_device else source


def _gpu_is_faster(source: Source, job: Job) -> bool:
    """By arithmetic alone: a job that stays on the CPU never touches CUDA, so that its process can still fork."""
    n, d = source.shape
    products = job.passes * n * (d + 24) * max(job.k, 16)
    on_cpu = products / (CPU_PRODUCTS_A_SECOND * resources.thread_count())
    on_gpu = products / GPU_PRODUCTS_A_SECOND + (source.values.nbytes + job.returned_bytes) / SENT_BYTES_A_SECOND
    on_gpu += (10 + job.passes + job.small_steps) * SECONDS_A_STEP
    return on_gpu + (0 if any_opened() else SECONDS_TO_START) < on_cpu


@functools.cache
def _say_once(level: int, problem: str) -> None:
    logging.getLogger("gpukm").log(level, "gpukm: using the CPU, as %s", problem)
