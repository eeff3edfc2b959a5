"""Giving the rows of a user's files fewer columns."""

import functools
import time
from argparse import Namespace

import numpy as np

from gpukm import methods, scaling
from gpukm.cli import results, rows
from gpukm.cli.results import REDUCED, REDUCED_TABLES, SUMMARY, Summary
from gpukm.settings import Settings
from gpukm.sources import default_names
from gpukm.sparse import SparseRows

_ONLY_FOR = {"whiten": "pca", "neighbors": "isomap", "landmarks": "isomap"}


def reduce(args: Namespace) -> tuple[Summary, str]:
    """Give the rows of some files fewer columns."""
    for name, method in _ONLY_FOR.items():
        if getattr(args, name) is not None and args.method != method:
            raise ValueError(f"--{name} applies only to --method {method}")
    results.check_holds_no(args.output, "fit", "sweep", "rules", "prediction")
    data, module = rows.read(args, [REDUCED, SUMMARY, *REDUCED_TABLES]), methods.module(args.method)
    if isinstance(data.values, SparseRows) and args.method != "pca":
        raise ValueError(f"--method {args.method} takes only dense rows: use --method pca")
    scale, began = rows.scale(args, "standard" if data.has_units else None), time.perf_counter()
    with data.in_use():
        table = scaling.space_for(data.source(), Settings(scale=scale)).scaling
        values, shared = scaling.applied(table, data.values), {"random_state": args.seed, "backend": args.backend}
        if args.method == "pca":
            found = module.fit(values, args.components, **shared)
            points = module.project(values, found, bool(args.whiten), args.backend)
        else:
            found = module.fit(
                values, 5 if args.neighbors is None else args.neighbors, args.components, args.landmarks, **shared
            )
            points = found.embedding
    (n, count), names = points.shape, data.columns or default_names(data.shape[1])
    notes = data.notes + ([f"Scaling: {scaling.describe(scale, table, names)}"] if scale and table is not None else [])
    summary: Summary = {
        "method": args.method,
        "rows": n,
        "n_components": count,
        "columns": data.columns or list(range(len(names))),
    }
    summary |= {
        "scale": scale,
        "backend": found.backend,
        "seed": args.seed,
        "seconds": round(time.perf_counter() - began, 4),
    }
    text = f"Reduced {n:,} x {len(names):,} values to {count:,} columns by {args.method} on the {found.backend} backend"
    if args.method == "pca":
        summary |= {name: getattr(found, name).tolist() for name in ("explained_variance_ratio", "mean", "components")}
        text += f", keeping {found.explained_variance_ratio.sum():.1%} of the variance"
    outputs: results.Outputs = {REDUCED: functools.partial(np.save, arr=data.line_up(points, np.nan))}
    columns = {f"component_{at + 1}": column for at, column in enumerate(points.T)}
    written = results.write(
        args.output, outputs | results.table(data, REDUCED_TABLES, columns), summary | {"notes": notes}
    )
    results.warn(args, methods.warning(found))
    return summary | {"notes": notes}, "\n".join([*notes, text, written])
