"""`gpukm fit --method`, for the methods beside K-means."""

import functools
import inspect
import time
from argparse import Namespace
from typing import Any

import numpy as np

from gpukm import anomalies, methods, portraits, scaling
from gpukm.cli import results, rows
from gpukm.cli.results import ARRAYS, CENTRES, LABELS, MODEL, REPORT, SUMMARY, TABLES, Summary
from gpukm.methods import guides
from gpukm.reading.data import Data
from gpukm.settings import Settings
from gpukm.sources import Array
from gpukm.sparse import SparseRows

OPTIONS = {
    **{"k": "n_clusters", "sample": "max_samples", "fuzziness": "m", "strategy": "bisecting_strategy"},
    **{name: name for name in ("metric", "p", "init", "n_init", "max_iter", "tol", "refine", "weights", "linkage")},
    **{name: name for name in ("distance_threshold", "eps", "min_samples", "max_eps", "xi", "min_cluster_size")},
    **{name: name for name in ("checkpoint", "max_time", "mpi")},
}
"""Each option of `gpukm fit` that only some methods take, and its parameter."""
_DISTANCES = {"eps", "max_eps", "distance_threshold"}
_UNSCALED_METRICS = "cosine", "correlation", "hamming", "haversine", "jaccard", "precomputed"


def given_parameters(args: Namespace, taken: Any) -> dict[str, Any]:
    """Refuses any that is not among those taken."""
    given = {name: value for name in OPTIONS if (value := getattr(args, name)) is not None}
    for name in given:
        if OPTIONS[name] not in taken:
            option = "-" * min(2, len(name)) + name.replace("_", "-")
            raise ValueError(f"{option} does not apply to --method {args.method}")
    return {OPTIONS[name]: value for name, value in given.items()}


def _parameters(args: Namespace, run: Any) -> dict[str, Any]:
    taken = inspect.signature(run).parameters
    given = given_parameters(args, taken)
    if "distance_threshold" in given:
        given.setdefault("n_clusters", None)
    if "n_clusters" in taken and given.get("n_clusters", "auto") == "auto":
        raise ValueError(f"--method {args.method} needs -k, as a number")
    if args.method == "dbscan" and "eps" not in given:
        raise ValueError("--method dbscan needs --eps: the report of --method optics shows what would suit")
    if args.method == "optics" and "eps" in given:
        given["cluster_method"] = "dbscan"
    if args.metric == "levenshtein":
        raise ValueError("for strings, run gpukm distances, and fit its matrix with --metric precomputed")
    return given | {"backend": args.backend} | ({"random_state": args.seed} if "random_state" in taken else {})


def fit(args: Namespace) -> tuple[Summary, str]:
    run = methods.module(args.method).fit
    given = _parameters(args, run)
    data = rows.read(args, [LABELS, MODEL, REPORT, SUMMARY, CENTRES, *TABLES, *ARRAYS.values()])
    if isinstance(data.values, SparseRows) and args.method != "bisecting":
        raise ValueError(f"--method {args.method} takes only dense rows: gpukm reduce makes those from sparse ones")
    # A distance that the user gives is in the files' own units, unless they ask for a scale.
    is_scaled = data.has_units and args.metric not in _UNSCALED_METRICS and not _DISTANCES & set(given)
    scale = rows.scale(args, "auto" if is_scaled else None)
    with data.in_use():
        source, began = rows.weighted(args, data), time.perf_counter()
        settings = Settings(1, metric="cosine" if args.metric == "cosine" else "euclidean", scale=scale, backend="cpu")
        space = scaling.space_for(source, settings)
        given |= {"weights": source.weights} if args.weights else {}
        result = run(scaling.applied(space.scaling, data.values), **given)
    seconds = time.perf_counter() - began
    guide = (
        result.guide._replace(columns=data.columns, scaling=space.scaling, fills=data.fills)
        if hasattr(result, "guide")
        else None
    )
    centres = getattr(result, "cluster_centers", None)
    k = guide.k if guide else int(result.labels.max()) + 1
    sizes = results.sizes(result.labels, k)
    summary: Summary = {"method": args.method, "k": k, "rows": source.total, "noise": int(source.total - sizes.sum())}
    summary |= {
        "columns": data.columns or np.arange(source.shape[1]).tolist(),
        "scale": scale,
        "backend": result.backend,
    }
    summary |= {"parameters": {name: value for name, value in given.items() if name != "weights" and value != np.inf}}
    summary |= {name: getattr(result, name) for name in ("inertia", "n_iter", "converged") if hasattr(result, name)}
    summary |= {"seed": args.seed, "seconds": round(seconds, 4), "sizes": sizes.tolist()}
    if hasattr(result, "medoid_indices"):
        summary["medoids"] = data.numbers(result.medoid_indices).tolist()

    outputs, review, notes = _arrays(args, data, result, guide), None, data.notes
    if guide:
        outputs[MODEL] = functools.partial(guides.write, guide)
    if args.metric != "precomputed":
        portrait = portraits.of(source, space, settings, result.labels, k, centres)
        portrait = portrait._replace(columns=data.columns, backend=result.backend, seed=args.seed)
        review, notes = (
            anomalies.Review(portrait, data, source, "cpu", result.labels),
            rows.notes(portrait, data, source),
        )
        shown = source.take(result.medoid_indices).values if "medoids" in summary else portrait.original_centres[:k]
        summary |= {"sse": portrait.sse, "centers": shown.tolist()}
        outputs |= results.centres(data, shown, sizes)
        if args.report:
            outputs[REPORT] = functools.partial(_write_report, review, args.method, result, notes)
    summary["notes"] = notes
    written = results.write(args.output, results.labels(data, result.labels, review) | outputs, summary)
    results.warn(args, methods.warning(result))
    return summary, "\n".join([*notes, _describe(summary), written])


def _arrays(args: Namespace, data: Data, result: Any, guide: guides.Guide | None) -> results.Outputs:
    found: dict[str, Array] = {
        name: methods.lined_up(data, name, getattr(result, name)) for name in ARRAYS if hasattr(result, name)
    }
    if guide and args.method == "fuzzy":
        found["memberships"] = data.line_up(
            methods.module("fuzzy").memberships(guide, data.values, args.backend), np.nan
        )
    return {ARRAYS[name]: functools.partial(np.save, arr=array) for name, array in found.items()}


def _write_report(review: anomalies.Review, method: str, result: Any, notes: list[str], file: Any) -> None:
    from gpukm import report

    file.write(report.render_method(review, method, result, notes).encode())


def _describe(summary: Summary) -> str:
    sizes, noise = summary["sizes"], f", with {summary['noise']:,} as noise" * bool(summary["noise"])
    spread = f" of {min(sizes):,} to {max(sizes):,} rows" if sizes else ""
    ending = "" if summary.get("converged", True) else f"\nStopped, not yet converged, at update {summary['n_iter']}"
    return (
        f"Clustered {summary['rows']:,} x {len(summary['columns']):,} values by {summary['method']} into "
        f"{summary['k']} clusters{spread}{noise}, in {summary['seconds']:.3f} s on the "
        f"{summary['backend']} backend{ending}"
    )
