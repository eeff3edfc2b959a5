"""Combining what each process has found about its own rows. Every process makes the same calls, in the same order."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any


class Reducer:
    """For a process that works alone. `gpukm.mpi` has the one for many, where each gets the same answer."""

    rank, size = 0, 1

    def sum(self, words: Any) -> Any:
        """The sum of every process's int64 array."""
        return words

    def gather[T](self, value: T) -> list[T]:
        """Every process's small value, in order."""
        return [value]

    def merge[T](self, value: T, join: Callable[[T, T], T]) -> T:
        """Every process's value, joined two at a time."""
        return value

    def funnel[T](self, items: Iterable[T]) -> Iterator[T]:
        """In the first process, every process's items in order. In the others, nothing."""
        return iter(items)

    def job(self) -> contextlib.AbstractContextManager[None]:
        """Work in which an error in any process is raised in all."""
        return contextlib.nullcontext()


ALONE = Reducer()


def for_comm(comm: Any) -> Reducer:
    """`comm` is None, or an mpi4py communicator."""
    if comm is None:
        return ALONE
    from gpukm.mpi import Ranks

    return Ranks(comm)
