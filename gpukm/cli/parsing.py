"""The commands' arguments."""

import argparse
import csv
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

import gpukm
from gpukm.cli import bench, clustering, demo, distances, info, predict, reduce, results, rules, segment, stopping, warm
from gpukm.methods import CLUSTERING
from gpukm.settings import BACKENDS, INITS, SCALES, Settings

BAD_INPUT = 2


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"gpukm: error: {message} (see '{self.prog} --help')\n")


def _count_or_auto(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _count_or_share(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)


def _names(text: str) -> list[str]:
    return next(csv.reader([text]), [])


def _number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _ks(text: str) -> Sequence[int]:
    if found := re.fullmatch(r"(\d+)\.\.(\d+)(?:\.\.([1-9]\d*))?", text):
        return range(int(found[1]), int(found[2]) + 1, int(found[3] or 1))
    if re.fullmatch(r"\d+(,\d+)+", text):
        return [int(k) for k in text.split(",")]
    raise argparse.ArgumentTypeError(f"{text!r} is not a range such as 1..20, or a list such as 2,4,8")


def _add_reading_options(subparser: argparse.ArgumentParser, numeric: bool = True) -> None:
    option = subparser.add_argument_group("reading the files").add_argument
    chosen = "the features (default: all numbers but identifiers)" if numeric else "those that hold the items"
    option("--columns", type=_names, metavar="A,B", help=chosen)
    option("--exclude", type=_names, default=(), metavar="A,B", help="columns to leave out")
    option(
        "--id",
        metavar="NAME",
        help=f"the column that identifies each {'row in the results' if numeric else 'basket'}",
    )
    option("--key", metavar="NAME", help="the array in an .npz or HDF5 file that has several")
    option("--delimiter", type=lambda text: text.replace("\\t", "\t"), metavar="CHAR", help="default: found")
    option("--header", action=argparse.BooleanOptionalAction, help="whether text has one (default: found)")
    option("--skip-rows", type=int, metavar="N", help="the lines above the table (default: a title, if any)")
    option("--encoding", default="utf-8", metavar="NAME", help="of text (default: %(default)s)")
    if numeric:
        option(
            "--missing",
            type=_number_or_name,
            default="error",
            metavar="HOW",
            help="error, drop, mean, median or a number (default: error)",
        )
        option("--dtype", choices=("float32", "float64"), help="default: the files' own, and float64 for text")
        option("--decimal", metavar="CHAR", help="the decimal mark (default: found)")


def parser() -> argparse.ArgumentParser:
    common = _Parser(add_help=False)
    option: Callable[..., object] = common.add_argument_group("options of every command").add_argument
    option("--backend", choices=BACKENDS, default=Settings.backend)
    option("--threads", type=int, metavar="N", help="default: OMP_NUM_THREADS, or else the job's share of the cores")
    option("--memory", metavar="SIZE", help="what may be allocated beside the input, such as 500MB")
    option("--json", action="store_true", help="print the summary as JSON")

    top = _Parser(prog="gpukm", description="Exact, reproducible and fast clustering.")
    top.add_argument("--version", action="version", version=f"gpukm {gpukm.__version__}")
    subparsers = top.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(run: results.Command) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(run.__name__, parents=[common], help=run.__doc__, description=run.__doc__)
        subparser.set_defaults(run=run)
        return subparser

    option = command(demo.demo).add_argument
    option("-k", type=int, default=16, help="the number of colours (default: %(default)s)")
    option("-o", "--output", type=Path, default="gpukm-demo.png", metavar="PNG", help="default: %(default)s")

    def reading_command(run: results.Command, *leading: str, numeric: bool = True) -> Callable[..., object]:
        subparser = command(run)
        for name in leading:
            subparser.add_argument(name, type=Path, metavar=name.upper(), help="a model.npz")
        subparser.add_argument(
            "data", nargs="+", metavar="DATA", help="CSV, Parquet, .npy and other files, or folders of them"
        )
        subparser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="for the results")
        _add_reading_options(subparser, numeric)
        return subparser.add_argument

    def sharing(option: Callable[..., object]) -> None:
        option("--mpi", action="store_const", const=True, help="share the job among the ranks that mpiexec started")

    def scaling_command(run: results.Command, usual: str) -> Callable[..., object]:
        option, scaled = (
            reading_command(run),
            f"how to scale each column first (default: {usual} for a table's columns)",
        )
        option("--scale", choices=(*SCALES, "none"), help=scaled)
        option("--seed", type=int, default=0, help="default: %(default)s")
        return option

    def clustering_command(run: results.Command) -> Callable[..., object]:
        sharing(option := scaling_command(run, "auto"))
        option("--metric", metavar="NAME", help="euclidean (the default), cosine, or for some methods any other")
        option("--max-iter", type=int, metavar="N", help=f"default: {Settings.max_iter}")
        option("--tol", type=float, help=f"default: {Settings.tol}")
        option("--weights", type=Path, metavar="NPY", help="an .npy file with a weight for each row")
        option("--report", action=argparse.BooleanOptionalAction, default=True, help="write report.html")
        option(
            "--checkpoint",
            type=Path,
            nargs="?",
            const=True,
            metavar="FILE",
            help=f"save the state here from time to time, and go on from it (default: DIR/{stopping.CHECKPOINT})",
        )
        option("--max-time", type=stopping.seconds, metavar="TIME", help="such as 45m: then save, and exit with 75")
        return option

    option = clustering_command(clustering.fit)
    option("--method", choices=("kmeans", *CLUSTERING), default="kmeans", help="default: %(default)s")
    option("-k", type=_count_or_auto, metavar="N|auto", help="the number of clusters")
    option(
        "--init",
        metavar="NAME|MODEL",
        help=f"{', '.join(INITS)}, or a model's centres, metric and scale",
    )
    option("--sample", type=int, metavar="N", help="fit on this many rows, and label all")
    option("--n-init", type=_count_or_auto, metavar="N", help="restarts (default: auto)")
    option("--refine", action=argparse.BooleanOptionalAction, help="leave local optima (default: unless from a model)")
    option("-p", type=float, help="the power for --metric minkowski")
    option("--fuzziness", type=float, metavar="M", help="fuzzy: above 1 (default: 2)")
    option(
        "--strategy", metavar="NAME", help="bisecting: biggest_gain (the default), biggest_inertia or largest_cluster"
    )
    option("--linkage", metavar="NAME", help="agglomerative: ward (the default), single, complete, average or centroid")
    option("--distance-threshold", type=float, metavar="D", help="agglomerative: where to cut, in place of -k")
    option("--eps", type=float, metavar="D", help="dbscan: the reach of a row. optics: cut the plot at this level")
    option("--min-samples", type=int, metavar="N", help="dbscan and optics: the neighbours of a core row (default: 5)")
    option("--max-eps", type=float, metavar="D", help="optics: the farthest reach")
    option("--xi", type=float, help="optics: how steep a cluster's sides must be (default: 0.05)")
    option("--min-cluster-size", type=_count_or_share, metavar="N", help="optics: default --min-samples")

    option = clustering_command(clustering.sweep)
    option(
        "-k", type=_ks, default="1..20", metavar="KS", help="such as 1..20, 10..200..10 or 2,4,8 (default: %(default)s)"
    )

    _add_reading_options(subparser := command(distances.distances))
    option = subparser.add_argument
    option("first", type=Path, metavar="A", help="a file of rows, or for levenshtein, a text file of lines")
    option("second", type=Path, nargs="?", metavar="B", help="default: A")
    option("--metric", default="euclidean", metavar="NAME", help="as in pairwise_distances (default: %(default)s)")
    option("-p", type=float, default=2.0, help="the power for minkowski (default: %(default)s)")
    option(
        "-o", "--output", type=Path, required=True, metavar="NPY", help="the matrix, which may be larger than memory"
    )

    option = command(segment.segment).add_argument
    option("image", type=Path, metavar="IMAGE", help="a picture, or an .npy array of intensities in 2 or 3 dimensions")
    option("-k", type=_count_or_auto, default=8, metavar="N|auto", help="the number of segments (default: %(default)s)")
    option(
        "--position",
        type=float,
        nargs="?",
        const=1.0,
        default=0.0,
        metavar="WEIGHT",
        help="cluster by place too: at 1, crossing the image counts as much as crossing its range of values",
    )
    option("--seed", type=int, default=0, help="default: %(default)s")
    option("-o", "--output", type=Path, required=True, metavar="PNG|NPY", help="the segments' colours, or their labels")

    sharing(reading_command(predict.predict, "model"))

    option = scaling_command(reduce.reduce, "standard")
    option("--method", choices=("pca", "isomap"), default="pca", help="default: %(default)s")
    option(
        "-n",
        "--components",
        type=_count_or_share,
        default=2,
        metavar="N",
        help="or for pca, a share of the variance (default: 2)",
    )
    option("--whiten", action="store_const", const=True, help="pca: give each new column unit variance")
    option("--neighbors", type=int, metavar="N", help="isomap: of each row in the graph (default: 5)")
    option("--landmarks", type=int, metavar="N", help="isomap: keep only the paths to so many rows")

    option = reading_command(rules.rules, numeric=False)
    option("--min-support", type=float, default=0.01, metavar="SHARE", help="of the baskets (default: %(default)s)")
    option("--min-confidence", type=float, default=0.5, metavar="SHARE", help="default: %(default)s")
    option("--min-lift", type=float, default=0.0, metavar="RATIO", help="default: %(default)s")
    option("--max-len", type=int, metavar="N", help="the most items in a set")

    option = command(bench.bench).add_argument
    option("data", type=Path, nargs="?", metavar="DATA", help="an .npy file of rows (default: generated)")
    option("-k", type=int, default=256, help="default: %(default)s")
    option("--rows", type=int, default=1_000_000, metavar="N", help="to generate (default: %(default)s)")
    option("--columns", type=int, default=64, metavar="N", help="to generate (default: %(default)s)")
    option("--updates", type=int, default=20, metavar="N", help="default: %(default)s")
    option("--repeats", type=int, default=3, metavar="N", help="whose median is shown (default: %(default)s)")
    option("--peers", action=argparse.BooleanOptionalAction, default=True, help="time scikit-learn and PyTorch too")
    option("-o", "--output", type=Path, default="gpukm-bench", metavar="DIR", help="default: %(default)s")

    option = command(warm.warm).add_argument
    option("--arch", nargs="+", default=[], metavar="CHIP", help="the GPUs to compile for, such as sm_90")
    option("--cpu", metavar="NAME", help="a processor to compile for beside this one, as gpukm info names it there")

    command(info.info)
    return top
