"""Running a function on each block, on the caller's thread and some helpers.

Numba's own threading layers are avoided: one kills forked children, and another aborts under Python threads.
"""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any


@functools.cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(4096, "gpukm")  # It starts a thread only when none is idle.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.cache_clear)


def each[S, T](function: Callable[[S], T], items: Sequence[S], threads: int) -> list[T]:
    """[function(item) for item in items]. An error, or Ctrl-C, is raised once the calls under way have ended."""
    if threads == 1 or len(items) == 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    errors: dict[int, Exception] = {}
    waiting = [(at, functools.partial(function, item)) for at, item in enumerate(items)][::-1]

    def work() -> None:
        while not errors:
            try:
                at, call = waiting.pop()
            except IndexError:
                return
            try:
                results[at] = call()
            except Exception as error:
                errors[at] = error

    running = [_helpers().submit(work) for _ in range(min(threads, len(items)) - 1)]
    try:
        work()
    finally:
        waiting.clear()
        wait([helper for helper in running if not helper.cancel()])
    if errors:
        raise errors[min(errors)]
    found = results.copy()
    results.clear()  # A helper that never began keeps `work` until a thread looks at it, so that must hold nothing.
    return found
