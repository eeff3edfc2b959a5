"""The `gpukm` command. It never imports scikit-learn, which would double its start-up time."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import gpukm
from gpukm.cli import bench, commands, demo, warm
from gpukm.settings import BACKENDS, INITS, METRICS, Settings

BAD_INPUT, INTERRUPTED = 2, 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"gpukm: error: {message} (see '{self.prog} --help')\n")


def _count_or_auto(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _parser() -> argparse.ArgumentParser:
    common = _Parser(add_help=False)
    option = common.add_argument_group("options of every command").add_argument
    option("--backend", choices=BACKENDS, default=Settings.backend)
    option("--threads", type=int, metavar="N", help="default: OMP_NUM_THREADS, or else the job's share of the cores")
    option("--memory", metavar="SIZE", help="what may be allocated beside the input, such as 500MB")
    option("--json", action="store_true", help="print the summary as JSON")

    parser = _Parser(prog="gpukm", description="Exact, reproducible and fast K-means.")
    parser.add_argument("--version", action="version", version=f"gpukm {gpukm.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(run: commands.Command) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(run.__name__, parents=[common], help=run.__doc__, description=run.__doc__)
        subparser.set_defaults(run=run)
        return subparser

    option = command(demo.demo).add_argument
    option("-k", type=int, default=16, help="the number of colours (default: %(default)s)")
    option("-o", "--output", type=Path, default="gpukm-demo.png", metavar="PNG", help="default: %(default)s")

    option = command(commands.fit).add_argument
    option("data", type=Path, metavar="DATA", help="an .npy file of rows")
    option("-k", type=int, required=True, help="the number of clusters")
    option("-o", "--output", type=Path, required=True, metavar="DIR", help="for labels.npy, model.npz and summary.json")
    option("--init", default=Settings.init, metavar="NAME|MODEL", help=f"{', '.join(INITS)} or a model's centres")
    option("--n-init", type=_count_or_auto, default=Settings.n_init, metavar="N", help="restarts (default: auto)")
    option("--max-iter", type=int, default=Settings.max_iter, metavar="N", help="default: %(default)s")
    option("--tol", type=float, default=Settings.tol, help="default: %(default)s")
    option("--metric", choices=METRICS, help=f"default: {Settings.metric}, or that of the --init model")
    option("--refine", action=argparse.BooleanOptionalAction, help="leave local optima (default: unless from a model)")
    option("--weights", type=Path, metavar="NPY", help="an .npy file with a weight for each row")
    option("--seed", type=int, default=0, help="default: %(default)s")

    option = command(commands.predict).add_argument
    option("model", type=Path, metavar="MODEL", help="a model.npz")
    option("data", type=Path, metavar="DATA", help="an .npy file of rows")
    option("-o", "--output", type=Path, required=True, metavar="DIR", help="for labels.npy and summary.json")

    option = command(bench.bench).add_argument
    option("data", type=Path, nargs="?", metavar="DATA", help="an .npy file of rows (default: generated)")
    option("-k", type=int, default=256, help="default: %(default)s")
    option("--rows", type=int, default=1_000_000, metavar="N", help="to generate (default: %(default)s)")
    option("--columns", type=int, default=64, metavar="N", help="to generate (default: %(default)s)")
    option("--updates", type=int, default=20, metavar="N", help="default: %(default)s")
    option("--repeats", type=int, default=3, metavar="N", help="whose median is shown (default: %(default)s)")
    option("-o", "--output", type=Path, default="gpukm-bench", metavar="DIR", help="default: %(default)s")

    option = command(warm.warm).add_argument
    option("--arch", nargs="+", default=[], metavar="CHIP", help="the GPUs to compile for, such as sm_90")
    option("--cpu", metavar="NAME", help="a processor to compile for beside this one, as gpukm info names it there")

    command(commands.info)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        with gpukm.limits(args.threads, args.memory):
            summary, text = args.run(args)
        print(json.dumps(summary) if args.json else text, flush=True)
    except (ValueError, OSError, MemoryError) as error:
        named = isinstance(error, OSError) and error.filename and f"{error.filename}: {error.strerror}"
        print("gpukm: error:", *(named or str(error) or "out of memory").splitlines(), file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("gpukm: interrupted", file=sys.stderr)
        return INTERRUPTED
    return 0
