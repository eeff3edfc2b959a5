"""The commands that cluster the rows of a user's files. Under MPI every rank runs them, and the first writes."""

import dataclasses
import functools
import os
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from gpukm import anomalies, fitting, model, sweeping
from gpukm.choosing import Curve
from gpukm.cli import methods, results, rows, stopping
from gpukm.cli.results import CENTRES, LABELS, MODEL, REPORT, SUMMARY, TABLES, Summary
from gpukm.reading.data import Data
from gpukm.settings import INITS, Settings, check_count
from gpukm.sources import Source

_KMEANS_PARAMETERS = {*vars(Settings()), "max_samples", "weights", "checkpoint", "max_time", "mpi"}


def fit(args: Namespace) -> tuple[Summary, str]:
    """Cluster the rows of some files."""
    results.check_holds_no(args.output, "reduction", "rules", "prediction")
    if args.method != "kmeans":
        return methods.fit(args)
    given, start = methods.given_parameters(args, _KMEANS_PARAMETERS), None
    if args.k is None:
        raise ValueError("the argument -k is required: give the number of clusters, or auto")
    init = given.get("init", Settings.init)
    if init not in INITS:
        if not os.path.exists(init):
            raise ValueError(f"--init {init} is neither a file nor one of {', '.join(INITS)}")
        start = model.read(init)
        init = start.original_centres
    settings = _settings(args, init=init, metric=args.metric or (start.settings if start else Settings).metric)
    if args.sample is not None:
        check_count("--sample", args.sample)

    with stopping.checkpoint_for(args) as checkpoint:
        data = rows.read(args, [LABELS, MODEL, REPORT, SUMMARY, CENTRES, *TABLES], start)
        with data.in_use():
            source, began = rows.weighted(args, data), time.perf_counter()
            settings = _scaled(settings, args, data, start)
            result = fitting.fit(source, settings, args.seed, None, sys.stderr.isatty(), checkpoint, args.sample)
        result = result._replace(model=result.model._replace(columns=data.columns, fills=data.fills))
        summary = results.summarise(result, time.perf_counter() - began, args.reducer)
        review, notes = (
            anomalies.Review(result.model, data, source, args.backend, result.labels),
            rows.notes(result.model, data, source),
        )
        outputs = results.labels(data, result.labels, review) | {MODEL: functools.partial(model.write, result.model)}
        outputs |= results.centres(data, result.model.original_centres, summary["sizes"])
        outputs |= _report(args, review, source, result.curve, notes)
        summary["notes"] = notes
        written = results.write(args.output, outputs, summary, args.reducer)
    results.warn(args, result.warning)
    chosen = [f"The SSE has a clear bend at k = {summary['k']}"] * settings.chooses_k
    return summary, "\n".join([*notes, *chosen, results.describe(summary), written])


def sweep(args: Namespace) -> tuple[Summary, str]:
    """Fit each of many k, and say which is clear, if any is."""
    settings = _settings(args)
    names = {k: results.SWEPT_MODEL.format(k) for k in sweeping.checked_ks(args.k, sys.maxsize)}
    results.check_holds_no(args.output, "fit", "reduction", "rules", "prediction")

    with stopping.checkpoint_for(args) as checkpoint:
        data = rows.read(args, [REPORT, SUMMARY, *names.values()])
        with data.in_use():
            source, began = rows.weighted(args, data), time.perf_counter()
            settings = _scaled(settings, args, data)
            models, curve = sweeping.sweep(source, args.k, settings, args.seed, sys.stderr.isatty(), checkpoint)
        models = {k: found._replace(columns=data.columns, fills=data.fills) for k, found in models.items()}
        first, seconds = models[curve.ks[0]], round(time.perf_counter() - began, 4)
        notes = rows.notes(first, data, source)
        summary: Summary = {"ks": curve.ks, "sse": curve.sse, "best_k": curve.best_k, "models": list(names.values())}
        summary |= {"rows": source.total, **results.about(first), "seconds": seconds, "notes": notes}
        outputs: results.Outputs = {name: functools.partial(model.write, models[k]) for k, name in names.items()}
        review = anomalies.Review(models[curve.best_k], data, source, args.backend) if curve.best_k else None
        written = results.write(
            args.output, outputs | _report(args, review, source, curve, notes), summary, args.reducer
        )
    lines = [
        f"{k:>6}  {sse:<14.7g}{'<- clear bend' * (k == curve.best_k)}".rstrip()
        for k, sse in zip(curve.ks, curve.sse, strict=True)
    ]
    verdict = f"The best k is {curve.best_k}" if curve.best_k else "There is no clear k"
    return summary, "\n".join([*notes, "     k  SSE", *lines, verdict, written])


def _settings(args: Namespace, **others: Any) -> Settings:
    given = {name: getattr(args, name, None) for name in ("n_init", "max_iter", "tol", "metric", "refine", "backend")}
    given["n_clusters"] = args.k if hasattr(args, "method") else None
    return Settings(**{name: value for name, value in given.items() if value is not None} | others)


def _scaled(settings: Settings, args: Namespace, data: Data, like: model.Model | None = None) -> Settings:
    usual = like.settings.scale if like else "auto" if data.has_units and settings.metric != "cosine" else None
    return dataclasses.replace(settings, scale=rows.scale(args, usual))


def _report(
    args: Namespace, review: anomalies.Review | None, source: Source, curve: Curve | None, notes: list[str]
) -> results.Outputs:
    def pages() -> Iterator[bytes]:
        from gpukm import report

        shape = source.total, source.shape[1]
        page = report.render(review, curve, notes) if review else report.render_curve(curve, shape, notes)
        yield from [page.encode()] * (source.reducer.rank == 0)

    return {REPORT: results.Gathered(pages, lambda found, file: file.writelines(found))} if args.report else {}
