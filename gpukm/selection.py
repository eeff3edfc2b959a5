"""Choosing where a job runs."""

import functools
import logging
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from gpukm import readiness, resources
from gpukm.backends.budget import TooLittleMemory
from gpukm.backends.cpu import CpuBackend
from gpukm.backends.cuda.device import DeviceFull, any_opened
from gpukm.backends.seam import Backend
from gpukm.sources import ArraySource

T = TypeVar("T")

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


def run(name: str, source: ArraySource, job: Job, work: Callable[[Backend, ArraySource], T]) -> T:
    """Do the work where a `backend=` argument asks. It may be begun more than once, if a device's memory runs out."""
    backend, placed = place(name, source, job)
    try:
        return backend.run(lambda: work(backend, placed))
    except (DeviceFull, TooLittleMemory) as problem:
        if name != "auto" or backend.name == "cpu" or not isinstance(source.values, np.ndarray):
            raise
        _say_once(logging.WARNING, str(problem))
    return work(CpuBackend(), source)


def place(name: str, source: ArraySource, job: Job) -> tuple[Backend, ArraySource]:
    """The backend that a `backend=` argument asks for, and the source where that backend can read it."""
    on_device = not isinstance(source.values, np.ndarray)
    if name == "cuda" or (name == "auto" and (on_device or _gpu_is_faster(source, job))):
        try:
            return readiness.cuda_backend(source.values.device.number if on_device else None), source
        except readiness.Unusable as problem:
            if name == "cuda":
                raise ValueError(f"backend='cuda' is not usable: {problem}") from problem
            _say_once(logging.INFO if problem.absent else logging.WARNING, str(problem))
    return CpuBackend(), ArraySource(np.asarray(source.values), source.weights) if on_device else source


def _gpu_is_faster(source: ArraySource, job: Job) -> bool:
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
