"""Ending a batch job in good order, when the scheduler or the clock says so."""

import contextlib
import math
import re
import signal
import threading
import time
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator

from gpukm import progress
from gpukm.checkpoints import Checkpoint

CHECKPOINT = "checkpoint.npz"
_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1") if hasattr(signal, name)]


def seconds(text: str) -> float:
    if found := re.fullmatch(r"(\d+\.?\d*)([smhd]?)", text):
        return float(found[1]) * {"m": 60, "h": 3600, "d": 86400}.get(found[2], 1)
    if found := re.fullmatch(r"(\d+):(\d\d):(\d\d)", text):
        return int(found[1]) * 3600 + int(found[2]) * 60 + int(found[3])
    raise ArgumentTypeError(f"{text!r} is not a time such as 90, 45m, 12h or 11:50:00")


@contextlib.contextmanager
def checkpoint_for(args: Namespace) -> Iterator[Checkpoint]:
    """If the job has one, a signal makes it stop at the next step, and the time limit at the next that can be saved."""
    path = (
        args.output / CHECKPOINT
        if args.checkpoint is True or (args.max_time is not None and not args.checkpoint)
        else args.checkpoint
    )
    if path is None or threading.current_thread() is not threading.main_thread():
        yield Checkpoint(path)
        return
    signalled, deadline = threading.Event(), time.monotonic() + (math.inf if args.max_time is None else args.max_time)
    earlier = {number: signal.signal(number, lambda *_: signalled.set()) for number in _SIGNALS}
    token = progress.must_stop.set(signalled.is_set)
    try:
        yield Checkpoint(path, lambda: signalled.is_set() or time.monotonic() >= deadline)
    finally:
        progress.must_stop.reset(token)
        for number, handler in earlier.items():
            signal.signal(number, handler)
