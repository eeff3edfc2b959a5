"""Combining what each process has found about its own rows."""

from typing import Protocol, TypeVar

from gpukm.sources import Array

T = TypeVar("T")


class Reducer(Protocol):
    """Every process gets the same answer, whatever the order of arrival."""

    def sum(self, words: Array) -> Array:
        """The sum of every process's int64 array."""

    def gather(self, value: T) -> list[T]:
        """Every process's small value, for maxima and top-m lists."""


class OneProcess:
    def sum(self, words: Array) -> Array:
        return words

    def gather(self, value: T) -> list[T]:
        return [value]
