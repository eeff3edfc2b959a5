"""Saving a job's Lloyd runs as it goes, so that the same job can go on from there. All else is worked out again.

`docs/cluster.md` gives the file's format.
"""

import copy
import hashlib
import json
import os
import time
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from gpukm import archives, files
from gpukm.dataset import Dataset
from gpukm.lloyd import Run
from gpukm.progress import Stopped
from gpukm.randomness import Stream
from gpukm.reducers import Reducer
from gpukm.settings import Settings

FORMAT, VERSION = "gpukm.checkpoint", 1
LEAST_SECONDS, COST_SHARE = 1.0, 0.02
"""Saves are at least this far apart, and take at most this share of the time."""
FINGERPRINT_SUMS = 61


class Checkpoint:
    """With no path, it does nothing. With other processes, only the first reads and writes."""

    def __init__(self, path: Any = None, must_stop: Callable[[], bool] = bool) -> None:
        if path is not None and not isinstance(path, str | os.PathLike):
            raise ValueError(f"checkpoint must be a path or None, not {path!r}")
        self.path, self._must_stop = None if path is None else Path(path), must_stop
        self._saved: dict[str, Run | None] = {}
        self.seed: int | None = None
        self._job: dict[str, Any] = {}

    def load(self, reducer: Reducer) -> None:
        """Read the file, if it exists."""
        self._reducer, found = reducer, None
        if self.path and reducer.rank == 0:
            files.check_writable(self.path.parent)
            if self.path.exists():
                found = archives.read(self.path, "checkpoint", {FORMAT: (VERSION, _assemble)})
        if found := reducer.merge(found, lambda first, second: first or second):
            self._job, self._saved = found
            self.seed = self._job["seed"]

    def begin(self, data: Dataset, settings: Settings, seed: int, **others: Any) -> dict[str, Run | None]:
        """The runs so far, by name, for the job to keep up to date. None is one that has lost to another.

        A file from another job is refused.
        """
        if self.path is None:
            return {}
        job = {**settings.identity(), "seed": seed, **others, "data": _fingerprint(data)}
        if self._job and (changed := [name for name in {**job, **self._job} if job.get(name) != self._job.get(name)]):
            causes = (
                name if name == "data" else f"{name} ({self._job.get(name)}, not {job.get(name)})" for name in changed
            )
            raise ValueError(
                f"{self.path} is from a job with other {', '.join(causes)}: remove it, or name another checkpoint"
            )
        self._job, self._due, self._has_advanced = job, 0.0, False
        self._runs = {name: copy.copy(run) for name, run in self._saved.items()}
        return self._runs

    def pause(self, is_new: bool) -> None:
        """Between two passes: save if that is due, and stop if asked. `is_new` says that the last one gained ground."""
        if self.path is None:
            return
        self._has_advanced |= is_new
        stop, due = self._reducer.sum(np.array([self._must_stop(), time.monotonic() >= self._due], np.int64))
        if self._has_advanced and (stop or due):
            self.save()
            if stop:
                raise Stopped(f"stopped, with the work so far in {self.path}")

    def save(self) -> None:
        began = time.monotonic()
        if self.path and self._reducer.rank == 0:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            files.write_together({self.path: self._write})
        ended = time.monotonic()
        self._due = np.inf if self._reducer.rank else ended + max(LEAST_SECONDS, (ended - began) / COST_SHARE)

    def _write(self, file: BinaryIO) -> None:
        states = {
            name: run and [run.n_iter, run.converged, None if run.refilled_sse is None else str(run.refilled_sse)]
            for name, run in self._runs.items()
        }
        centres = {name: np.asarray(run.centres) for name, run in self._runs.items() if run}
        archives.write(file, FORMAT, VERSION, {"job": self._job, "runs": states}, centres)


def _assemble(header: dict[str, Any], arrays: Any) -> tuple[dict[str, Any], dict[str, Run | None]]:
    def run(name: str, n_iter: int, converged: bool, sse: str | None) -> Run:
        centres = np.ascontiguousarray(arrays[name], np.float64)
        if centres.shape[1:] != (header["job"]["data"][1],) or not np.isfinite(centres).all():
            raise ValueError(f"its centres for {name} do not fit its data")
        return Run(centres, int(n_iter), bool(converged), None if sse is None else Fraction(sse))

    return header["job"], {name: state and run(name, *state) for name, state in header["runs"].items()}


def _fingerprint(data: Dataset) -> list[Any]:
    """Exact sums of the rows, dealt at random by their numbers. No way of dividing the rows changes them."""
    count = max(2, min(FINGERPRINT_SUMS, (1 << 17) // data.d))
    words = data.sums(count, data.random_labels(count, Stream(0)))
    digest = hashlib.sha256(json.dumps([data.grid.units, data.space.single]).encode())
    for array in (words, *([] if data.space.scaling is None else [data.space.scaling])):
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return [data.n, data.d, digest.hexdigest()]
