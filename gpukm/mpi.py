"""The ranks of an MPI communicator, as one job.

Every exchange begins with the same small one, which asks whether any rank has failed. A rank that has goes straight to
that question, so it meets the others at whichever exchange they reach next, and none waits for ever.
"""

import contextlib
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from gpukm import resources
from gpukm.reducers import Reducer

_MOST_WORDS = 1 << 27
"""In one message, as older MPI libraries count in 32 bits."""


def _mpi() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        fix = 'in a clone of gpukm, run pip install ".[mpi]", and load your MPI or pip install mpich'
        raise ValueError(f"MPI is not usable ({cause}): {fix}") from error
    return MPI


def world() -> Any:
    return _mpi().COMM_WORLD


class Ranks(Reducer):
    def __init__(self, comm: Any) -> None:
        self._mpi = _mpi()
        if not isinstance(comm, self._mpi.Intracomm):
            raise ValueError(f"comm must be an mpi4py communicator, such as MPI.COMM_WORLD, not {comm!r}")
        self._given, self._comm, self.rank, self.size = comm, comm, comm.rank, comm.size
        self._failed = False

    @contextlib.contextmanager
    def job(self) -> Iterator[None]:
        self._comm, self._failed = self._given.Dup(), False  # So that no message meets one of the caller's.
        node = self._comm.Split_type(self._mpi.COMM_TYPE_SHARED)
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        place = resources.Place(node.rank, node.size, sum(bool(cores & other) for other in node.allgather(cores)))
        node.Free()
        try:
            with resources.sharing(place):
                yield
            self._ask(None)
        except BaseException as error:
            if not self._failed:
                self._ask(error)
            raise
        finally:
            self._comm.Free()

    def _ask(self, own: BaseException | None) -> None:
        """Raise the first failed rank's error, unless this rank has its own."""
        first = np.array([self.size if own is None else self.rank], np.int64)
        self._comm.Allreduce(self._mpi.IN_PLACE, first, self._mpi.MIN)
        if (rank := int(first[0])) < self.size:
            self._failed = True
            error = self._comm.bcast(_portable(own) if rank == self.rank else None, rank)
            if own is None:
                error.add_note(f"on rank {rank}")
                raise error

    def sum(self, words: Any) -> Any:
        total = np.array(words, np.int64, order="C")  # A copy, as the caller goes on adding to its own.
        self._ask(None)
        for start in range(0, total.size, _MOST_WORDS):
            self._comm.Allreduce(self._mpi.IN_PLACE, total.reshape(-1)[start : start + _MOST_WORDS])
        return total

    def gather[T](self, value: T) -> list[T]:
        self._ask(None)
        return self._comm.allgather(value)

    def merge[T](self, value: T, join: Callable[[T, T], T]) -> T:
        self._ask(None)
        return self._comm.allreduce(value, join)

    def funnel[T](self, items: Iterable[T]) -> Iterator[T]:
        own = list(items)  # All the ranks work at once, and only the sending takes turns.
        for rank, count in enumerate(self.gather(len(own))):
            for at in range(count):
                self._ask(None)
                if self.rank == 0:
                    yield self._comm.recv(source=rank) if rank else own[at]
                elif self.rank == rank:
                    self._comm.send(own[at], 0)


def _portable(error: BaseException | None) -> BaseException:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
