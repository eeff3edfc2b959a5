"""Choosing where a job runs."""

import functools
import logging
from typing import NamedTuple

import numpy as np

from gpukm import resources
from gpukm.backends.cpu import CpuBackend
from gpukm.backends.seam import Backend
from gpukm.sources import ArraySource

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


def place(name: str, source: ArraySource, job: Job) -> tuple[Backend, ArraySource]:
    """The backend that a `backend=` argument asks for, and the source where that backend can read it."""
    on_device = not isinstance(source.values, np.ndarray)
    if name == "cuda" or (name == "auto" and (on_device or _gpu_is_faster(source, job))):
        from gpukm import readiness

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
    on_gpu = products / GPU_PRODUCTS_A_SECOND + source.values.nbytes / SENT_BYTES_A_SECOND
    on_gpu += (10 + job.passes + job.small_steps) * SECONDS_A_STEP
    if on_gpu >= on_cpu:
        return False
    from gpukm.backends.cuda import device

    return device.any_opened() or on_gpu + SECONDS_TO_START < on_cpu


@functools.cache
def _say_once(level: int, problem: str) -> None:
    logging.getLogger("gpukm").log(level, "gpukm: using the CPU, as %s", problem)
