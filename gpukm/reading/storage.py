"""Where rows are kept: in a user's file, in a scratch file, or in memory if they fit.

Files are read and not mapped. Mapped pages would count as the job's memory, and a file that shrank would kill it.
"""

import os
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from gpukm import pool, resources
from gpukm.lazy import LazyRows, Part, chunks
from gpukm.progress import Progress
from gpukm.sources import Array

HELD_SHARE = 1 / 4
"""Of the available memory: the most that rows from files may take, as a fit's caches want as much again."""
GROWTH = 24


class File:
    """A user's file, which must stay as it was when the job first saw it."""

    def __init__(self, path: Path) -> None:
        self.path, self._state = path, self._stat(path)
        self.size = self._state[0]
        if not path.is_file():
            raise ValueError(f"{path} is not a regular file")
        if not self.size:
            raise ValueError(f"{path} is empty")

    @staticmethod
    def _stat(file: Path) -> tuple[int, int, int]:
        found = os.stat(file)
        return found.st_size, found.st_mtime_ns, found.st_ino

    def __str__(self) -> str:
        return str(self.path)

    def check(self, is_sound: bool = True) -> None:
        if not (is_sound and self.path.exists() and self._stat(self.path) == self._state):
            raise ValueError(f"{self} changed while it was in use: run the job again when it is no longer written to")

    def read(self, offset: int, shape: tuple[int, ...], dtype: Any) -> Array:
        return self.fill(offset, np.empty(shape, dtype))

    def fill(self, offset: int, out: Array) -> Array:
        try:
            with open(self.path, "rb") as file:
                file.seek(offset)
                count = file.readinto(out.reshape(-1).view(np.uint8).data)
        except FileNotFoundError:
            count = -1
        self.check(count == out.nbytes)
        return out


class Spool:
    """Chunks of rows, in memory if all fit, and else in a scratch file that has no name to leave behind."""

    def __init__(self, d: int, dtype: Any) -> None:
        self._held, self._count = np.empty((0, d), dtype), 0
        self._room = int(resources.memory_available() * HELD_SHARE) // (d * self._held.itemsize)
        self._file: Any = None

    def add(self, chunk: Array) -> None:
        count = self._count + len(chunk)
        if count > self._room:
            self._write(self._held[: self._count])
            self._write(chunk)
            self._held = self._held[:0].copy()
        else:
            if count > len(self._held):  # Pages that are never written cost nothing, so it can grow in great steps.
                rows, self._held = (
                    self._held,
                    np.empty((min(self._room, GROWTH * count), chunk.shape[1]), self._held.dtype),
                )
                self._held[: self._count] = rows[: self._count]
            self._held[self._count : count] = chunk
        self._count = count

    def _write(self, chunk: Array) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        rest = np.ascontiguousarray(chunk, self._held.dtype).reshape(-1).view(np.uint8)
        try:
            while len(rest):
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            folder = tempfile.gettempdir()
            raise OSError(
                f"cannot keep the rows in {folder}: {error.strerror}. Set TMPDIR to a larger folder"
            ) from error

    def _read(self, start: int, stop: int) -> Array:
        out = np.empty((stop - start, self._held.shape[1]), self._held.dtype)
        rest, end = out.reshape(-1).view(np.uint8), stop * out.shape[1] * out.itemsize
        while len(rest):  # Linux moves at most 2 GiB in a call.
            if not (count := os.preadv(self._file.fileno(), [rest.data], end - len(rest))):
                raise OSError(f"the scratch file of rows in {tempfile.gettempdir()} has been cut short")
            rest = rest[count:]
        return out

    def rows(self) -> Array:
        if self._file is None:
            return self._held[: self._count]
        return LazyRows([Part(self._count, self._read)], self._held.shape[1], self._held.dtype)


def settled(rows: Array, is_slow: bool = False) -> Array:
    """An array if there is room. Otherwise they stay where they are, unless that is slow to read again."""
    if isinstance(rows, np.ndarray):
        return rows
    if resources.has_room(rows.nbytes, HELD_SHARE):
        out = np.empty(rows.shape, rows.dtype)
        threads = 1 if is_slow else resources.thread_count()
        pool.each(lambda chunk: rows[chunk].copy_to(out[chunk]), list(chunks(rows)), threads)
        return out
    if not is_slow:
        return rows
    spool = Spool(rows.shape[1], rows.dtype)
    for chunk in Progress(False).steps("reading", chunks(rows)):
        spool.add(np.asarray(rows[chunk]))
    return spool.rows()


def edited(rows: Array, edit: Any, d: int) -> LazyRows:
    """edit(rows), row for row, as they are read."""
    return LazyRows([Part(len(rows), lambda start, stop: edit(np.asarray(rows[start:stop])))], d, rows.dtype)
