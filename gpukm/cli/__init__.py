"""The `gpukm` command. It never imports scikit-learn, which would double its start-up time."""

import gc
import json
import sys
from collections.abc import Sequence
from typing import NoReturn

import gpukm
from gpukm import mpi, reducers
from gpukm.cli.parsing import BAD_INPUT, parser
from gpukm.progress import Stopped

REQUEUE, INTERRUPTED = 75, 130
"""The first is EX_TEMPFAIL."""


def start() -> NoReturn:
    """As a program. Nothing that it has loaded is garbage, and looking through it all at the end takes 0.2 s."""
    gc.freeze()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = main()
    gc.freeze()
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    args, speaks = parser().parse_args(argv), True
    try:
        args.reducer = reducers.for_comm(mpi.world() if getattr(args, "mpi", False) else None)
        speaks = args.reducer.rank == 0
        with gpukm.limits(args.threads, args.memory), args.reducer.job():
            summary, text = args.run(args)
        if speaks:
            print(json.dumps(summary) if args.json else text, flush=True)
        return 0
    except Stopped as stop:
        status, lines = REQUEUE, [f"{stop}: run the same command to go on"]
    except (ValueError, OSError, MemoryError) as error:
        named = isinstance(error, OSError) and error.filename and f"{error.filename}: {error.strerror}"
        notes = (f"({note})" for note in getattr(error, "__notes__", ()))
        status, lines = BAD_INPUT, ["error:", *(named or str(error) or "out of memory").splitlines(), *notes]
    except KeyboardInterrupt:
        status, lines = INTERRUPTED, ["interrupted"]
    if speaks:
        print("gpukm:", *lines, file=sys.stderr, flush=True)
    return status
