"""Reading the files that a command names, and saying what was done to their columns."""

import dataclasses
import sys
from argparse import Namespace

from gpukm import files, inputs, reading, scaling
from gpukm.cli import results
from gpukm.model import Model
from gpukm.randomness import Stream
from gpukm.reading import arrays
from gpukm.reading.data import Data
from gpukm.reading.options import Options
from gpukm.sources import Source
from gpukm.sparse import SparseRows

DOMINANT_SHARE = 0.95
"""Of the variance. If one unscaled column holds more, the user is told."""


def options(args: Namespace) -> Options:
    names = [field.name for field in dataclasses.fields(Options) if hasattr(args, field.name)]
    return Options(**{name: getattr(args, name) for name in names})


def read(args: Namespace, outputs: list[str], like: inputs.Fitted | None = None) -> Data:
    """Given a model, its columns are read, unless the user names others."""
    given = options(args)
    if like and (given.columns is None or sorted(given.columns) == sorted(like.columns or ())):
        given = dataclasses.replace(given, columns=like.columns, fills=like.fills, for_model=True)
    if args.reducer.rank == 0:
        files.check_writable(args.output)
    data = reading.read_files(args.data, given, args.reducer, sys.stderr.isatty())
    others = [getattr(args, name, None) for name in ("weights", "model")]
    lost = results.earlier_results(args.output)  # Outdated ones are removed.
    results.check_output(args.output, [*outputs, *lost], [*(file.path for file in data.files), *others])
    results.check_replaceable(args.output, [name for name in outputs if data.columns or name not in results.FOR_TABLES])
    if like and given.for_model:
        inputs.check_columns(data, like)
    return data


def weighted(args: Namespace, data: Data) -> Source:
    return data.source(args.weights and arrays.mapped(args.weights), args.reducer)


def scale(args: Namespace, usual: str | None) -> str | None:
    return None if args.scale == "none" else args.scale or usual


def notes(fitted: Model, data: Data, source: Source) -> list[str]:
    found = data.notes + fitted.notes
    if scaling.clips(fitted.scaling):
        counts = zip(fitted.names, scaling.count_clipped(fitted.scaling, source).tolist(), strict=True)
        if clipped := ", ".join(f"{count:,} in {name}" for name, count in counts if count):
            found.append(f"Clipped cells: {clipped}")
    elif fitted.scaling is None and source.shape[1] > 1 and not isinstance(source.values, SparseRows):
        variances = source.sample(max(16, (1 << 16) // source.shape[1]), Stream(0).read).values.var(axis=0, dtype=float)
        if variances.max() > DOMINANT_SHARE * variances.sum():
            name, share = fitted.names[variances.argmax()], variances.max() / variances.sum()
            found.append(f"{name} holds {share:.1%} of the variance, so it alone decides the clusters: see --scale")
    return found
