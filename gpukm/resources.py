"""How many threads and how much memory a job may use."""

import contextlib
import functools
import math
import numbers
import os
import re
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

SMALL_JOB, FIXED_SCRATCH = 1 << 27, 1 << 26
"""Bytes. A job smaller than the first does not ask what is free."""


class Place(NamedTuple):
    """A process among the ranks on its node."""

    rank: int = 0
    ranks: int = 1
    sharing_cores: int = 1
    """The ranks that may run on its cores, itself included."""


class _Limits(NamedTuple):
    n_threads: int | None = None
    memory: int | None = None
    place: Place = Place()


_limits: ContextVar[_Limits] = ContextVar("gpukm.limits", default=_Limits())  # noqa: B039 (a tuple is immutable)


@contextlib.contextmanager
def limits(n_threads: int | None = None, memory: int | str | None = None) -> Iterator[None]:
    """Limit the calls made in this `with` block, from this thread. No limit changes a result.

    Parameters
    ----------
    n_threads : int, optional
        By default `OMP_NUM_THREADS`, or else the job's share of the cores.
    memory : int or str, optional
        What a call may allocate beside its input, in bytes or as "500MB" or "2GiB". By default, what is left of
        the job's share of the machine.
    """
    if n_threads is not None and not (isinstance(n_threads, numbers.Integral) and n_threads >= 1):
        raise ValueError(f"n_threads must be a whole number of at least 1, not {n_threads!r}")
    given = {"n_threads": n_threads and int(n_threads), "memory": None if memory is None else _parse_size(memory)}
    with _changed(**{name: value for name, value in given.items() if value}):
        yield


@contextlib.contextmanager
def _changed(**changes: Any) -> Iterator[None]:
    token = _limits.set(_limits.get()._replace(**changes))
    try:
        yield
    finally:
        _limits.reset(token)


def unlimited_memory() -> contextlib.AbstractContextManager[None]:
    """For small work of gpukm's own, which a limit meant for the user's job might refuse."""
    return _changed(memory=None)


def sharing(place: Place) -> contextlib.AbstractContextManager[None]:
    return _changed(place=place)


def place() -> Place:
    return _limits.get().place


def _parse_size(size: int | str) -> int:
    found = re.fullmatch(r"\s*(\d+\.?\d*(?:e\+?\d\d?)?)\s*(?:([kmgt])(i?))?b?\s*", str(size).lower())
    amount = 0.0
    if found:
        number, prefix, binary = found.groups()
        amount = float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " ")
    if not 1 <= amount < math.inf:
        raise ValueError(f"memory must be a size such as '500MB' or '2GiB', or a number of bytes, not {size!r}")
    return int(amount)


def memory_limit() -> int | None:
    return _limits.get().memory


def memory_bound() -> int:
    """The limit, or with none, more than any size that it is compared with."""
    return memory_limit() or 1 << 62


def memory_available() -> int:
    """The limit, or else what this process has left of its share of the machine."""
    import psutil

    if limit := memory_limit():
        return limit
    used = psutil.Process().memory_info()
    mapped = getattr(used, "shared", 0)  # The system takes pages of files back when it needs them.
    return max(FIXED_SCRATCH, _share_of_memory() // place().ranks - (used.rss - mapped))


def tight_memory(wanted: int, least: int) -> int | None:
    """A limit for a job that would like this much, if that is more than half of what is available."""
    if wanted < SMALL_JOB or 2 * wanted < (available := memory_available()):
        return None
    return max(available, least + FIXED_SCRATCH)


def has_room(size: int, share: float = 1) -> bool:
    """Whether this many bytes are within that share of what is available."""
    return (size < FIXED_SCRATCH * share and not memory_limit()) or size <= share * memory_available()


class TooLarge(ValueError, MemoryError):
    """A job that cannot fit in memory."""


def check_room(size: int, what: str, alternatives: str) -> None:
    if not has_room(size):
        room = memory_available()
        raise TooLarge(f"{what} take {size / 1e9:,.3f} GB, and this job may use {room / 1e9:,.3f} GB. {alternatives}")


@functools.cache
def _share_of_memory() -> int:
    import psutil

    slurm = _count_in("SLURM_MEM_PER_NODE") or _count_in("SLURM_MEM_PER_CPU") * _count_in("SLURM_CPUS_ON_NODE")
    return min(filter(None, [psutil.virtual_memory().total, slurm << 20, *_cgroup_limits()]))


def _cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """Those of this process's control groups and their ancestors, in either version of the interface."""
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
            for folder in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
                with contextlib.suppress(OSError, ValueError):  # It is not mounted here, or is "max".
                    yield int((root / "sys/fs/cgroup" / mount / folder / name).read_text())


def thread_count() -> int:
    return _limits.get().n_threads or _count_in("OMP_NUM_THREADS") or _share_of_cores(place().sharing_cores)


def _count_in(variable: str) -> int:
    first = os.environ.get(variable, "").split(",")[0].strip()
    return int(first) if first.isdecimal() else 0


@functools.cache
def _share_of_cores(ranks: int) -> int:
    import joblib  # It reads the affinity mask and the cgroup quota.

    return min(max(1, joblib.cpu_count() // ranks), _count_in("SLURM_CPUS_PER_TASK") or joblib.cpu_count())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_share_of_cores.cache_clear)
