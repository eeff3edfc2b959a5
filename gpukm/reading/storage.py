"""Where rows are kept: in a user's file, in a scratch file, or in memory if they fit.

Files are read and not mapped. Mapped pages would count as the job's memory, and a file that shrank would kill it.
"""

import os
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from gpukm import resources
from gpukm.backends.cpu import pool
from gpukm.lazy import LazyRows, Part
from gpukm.progress import Progress
from gpukm.sources import Array

HELD_SHARE = 1 / 4
"""Of the available memory: the most that rows from files may take, as a fit's caches want as much again."""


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
    def _stat(file: Path | int) -> tuple[int, int, int]:
        found = os.stat(file)
        return found.st_size, found.st_mtime_ns, found.st_ino

    def __str__(self) -> str:
        return str(self.path)

    def check(self, is_sound: bool = True) -> None:
        if not (is_sound and self.path.exists() and self._stat(self.path) == self._state):
            raise ValueError(f"{self} changed while it was in use: run the job again when it is no longer written to")

    def read(self, offset: int, shape: tuple[int, ...], dtype: Any) -> Array:
        out = np.empty(shape, dtype)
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

    def __init__(self) -> None:
        self._held: list[Array] = []
        self._parts: list[Part] = []
        self._room = int(resources.memory_available() * HELD_SHARE)
        self._file: Any = None

    def add(self, chunk: Array) -> None:
        self._held.append(chunk)
        self._room -= chunk.nbytes
        while self._room < 0 and self._held:
            self._write(self._held.pop(0))

    def _write(self, chunk: Array) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        offset, dtype, (n, d) = self._file.seek(0, os.SEEK_END), chunk.dtype, chunk.shape
        rest = np.ascontiguousarray(chunk).reshape(-1).view(np.uint8)
        try:
            while len(rest):
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            folder = tempfile.gettempdir()
            raise OSError(
                f"cannot keep the rows in {folder}: {error.strerror}. Set TMPDIR to a larger folder"
            ) from error

        def read(start: int, stop: int) -> Array:
            out = np.empty((stop - start, d), dtype)
            os.preadv(self._file.fileno(), [out.reshape(-1).view(np.uint8).data], offset + start * d * dtype.itemsize)
            return out

        self._parts.append(Part(n, read))

    def rows(self, d: int, dtype: Any) -> LazyRows:
        parts, self._parts, self._held = [*self._parts, *map(_part, self._held)], [], []
        return LazyRows(parts, d, dtype)


def _part(rows: Array) -> Part:
    return Part(len(rows), lambda start, stop: np.asarray(rows[start:stop]))


def settled(rows: LazyRows, is_slow: bool = False) -> Array:
    """An array if there is room. Otherwise they stay where they are, unless that is slow to read again."""
    if resources.has_room(rows.nbytes, HELD_SHARE):
        out = np.empty(rows.shape, rows.dtype)

        def load(chunk: slice) -> None:
            out[chunk] = np.asarray(rows[chunk])

        pool.each(load, list(rows.chunks()), 1 if is_slow else resources.thread_count())
        return out
    if not is_slow:
        return rows
    spool = Spool()
    for chunk in Progress(False).steps("reading", rows.chunks()):
        spool.add(np.array(rows[chunk]))
    return spool.rows(rows.shape[1], rows.dtype)


def edited(rows: LazyRows, edit: Any, d: int) -> LazyRows:
    """edit(rows), row for row, as they are read."""
    return LazyRows([Part(len(rows), lambda start, stop: edit(np.asarray(rows[start:stop])))], d, rows.dtype)


def as_lazy(rows: Array) -> LazyRows:
    return LazyRows([_part(rows)], rows.shape[1], rows.dtype)
