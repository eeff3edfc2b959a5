"""The progress bar, and the points at which a job can be asked to stop."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import NamedTuple

must_stop: ContextVar[Callable[[], bool]] = ContextVar("gpukm.must_stop", default=bool)


class Stopped(Exception):
    """The job was asked to stop, and running it again will go on with it."""


class Progress(NamedTuple):
    shown: bool
    prefix: str = ""

    def steps[T](self, phase: str, steps: Iterable[T], total: int | None = None) -> Iterator[T]:
        """Pass the steps through, until the job must stop. They are work that a checkpoint does not keep."""
        asked = must_stop.get()
        for step in self.counted(phase, steps, total):
            if asked():
                raise Stopped(f"stopped while {phase}")
            yield step

    def counted[T](self, phase: str, steps: Iterable[T], total: int | None = None) -> Iterable[T]:
        """Pass the steps through, counting them on standard error if progress is shown."""
        if not self.shown:
            return steps
        from tqdm import tqdm

        return tqdm(steps, self.prefix + phase, total, leave=False, file=sys.stderr, unit="step")
