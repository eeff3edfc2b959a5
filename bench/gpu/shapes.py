"""The jobs that the GPU's speed target names, and what every step of `ci/gpu` shares."""

import functools
import json
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

import cupy
import numpy as np

import gpukm
from gpukm.backends.cuda import device

SHAPES = [
    (10**6, 64, 64),
    (4 * 10**6, 128, 256),
    (10**7, 32, 16),
    (10**7, 3, 64),
    (10**6, 768, 1024),
    (2 * 10**6, 384, 4096),
]
KINDS = ["clustered", "structureless"]
REHEARSAL = hasattr(cupy, "card")
"""With the tests' stand-in for CuPy, jobs shrink to a size that a CPU can execute. Their times mean nothing."""
UPDATES = 2 if REHEARSAL else 20
_DEADLINE = time.monotonic() + float(os.environ.get("GPUKM_BENCH_SECONDS", "inf"))


class Job(NamedTuple):
    name: str
    resident: Any
    centres: np.ndarray

    @property
    def rows(self):
        """A copy on the host."""
        return self.resident.get()

    def tensor(self):
        import torch

        return torch.from_numpy(self.rows) if REHEARSAL else torch.from_dlpack(self.resident)


@functools.lru_cache(maxsize=1)
def job(shape, kind):
    """Unit Gaussian rows: one cloud, or k clouds whose means are unit Gaussians too. The centres are k of the rows."""
    n, d, k = (300, min(shape[1], 40), min(shape[2], 70)) if REHEARSAL else shape
    rng = (np if REHEARSAL else cupy).random.RandomState(0)
    rows = rng.standard_normal((n, d)).astype(np.float32)
    if kind == "clustered":
        rows += rng.standard_normal((k, d)).astype(np.float32)[rng.randint(k, size=n)]
    rows = cupy.asarray(rows)
    return Job(f"{shape[0]}x{shape[1]} k={shape[2]} {kind}", rows, rows[:k].get())


def jobs():
    """For as long as the step has time."""
    for shape in SHAPES:
        for kind in KINDS:
            if not out_of_time():
                yield job(shape, kind)


def fit(job, updates=UPDATES, backend="cuda"):
    rows = job.resident if backend == "cuda" else job.rows
    return gpukm.KMeans(len(job.centres), init=job.centres, max_iter=updates, tol=0, backend=backend).fit(rows)


def out_of_time():
    return time.monotonic() > _DEADLINE


def record(step, **fields):
    """Print a result and add it to the step's file at once, so that a run that is cut off keeps what it has."""
    line = json.dumps({"card": device.device().name, **fields})
    print(line, flush=True)
    with Path(os.environ.get("GPUKM_BENCH_RESULTS", "build"), f"{step}.jsonl").open("a") as file:
        print(line, file=file)
