"""The progress bar."""

import sys
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Progress(NamedTuple):
    shown: bool
    prefix: str = ""

    def steps(self, phase: str, steps: Iterable[T], total: int | None = None) -> Iterable[T]:
        """Pass the steps through, counting them on standard error if progress is shown."""
        if not self.shown:
            return steps
        from tqdm import tqdm

        return tqdm(steps, self.prefix + phase, total, leave=False, file=sys.stderr, unit="step")
