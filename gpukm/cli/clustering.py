"""The commands that cluster the rows of a user's files."""

import functools
import os
import sys
import time
from argparse import Namespace
from typing import Any

import numpy as np

from gpukm import anomalies, checks, files, fitting, model, scaling, sweeping
from gpukm.choosing import Curve
from gpukm.cli import results
from gpukm.cli.results import LABELS, MODEL, REPORT, SUMMARY, Summary
from gpukm.prediction import Predictor
from gpukm.randomness import resolve_seed
from gpukm.settings import INITS, Settings
from gpukm.sources import ArraySource


def fit(args: Namespace) -> tuple[Summary, str]:
    """Cluster the rows of a file."""
    init, defaults = args.init, Settings()
    if init not in INITS:
        if not os.path.exists(init):
            raise ValueError(f"--init {init} is neither a file nor one of {', '.join(INITS)}")
        start = model.read(init)
        init, defaults = start.original_centres, start.settings
    refine = "auto" if args.refine is None else args.refine
    settings = _settings(args, defaults, n_clusters=args.k, init=init, n_init=args.n_init, refine=refine)
    source = _read(args)
    results.check_output(args.output, [LABELS, MODEL, REPORT, SUMMARY], [args.data, args.weights])

    began = time.perf_counter()
    result = fitting.fit(source, settings, resolve_seed(args.seed), verbose=sys.stderr.isatty())
    summary, notes = results.summarise(result, time.perf_counter() - began), _notes(result.model, source)
    writers: dict[str, files.Writer] = {
        LABELS: lambda file: np.save(file, result.labels),
        MODEL: functools.partial(model.write, result.model),
        **_report(args, result.model, source, result.curve, notes),
    }
    written = results.write(args.output, writers, summary)
    if result.warning:
        print(f"gpukm: warning: {result.warning}", file=sys.stderr)
    chosen = [f"The SSE has a clear bend at k = {summary['k']}"] * settings.chooses_k
    return summary, "\n".join([*notes, *chosen, results.describe(summary), written])


def sweep(args: Namespace) -> tuple[Summary, str]:
    """Fit each of many k, and say which is clear, if any is."""
    settings, source = _settings(args, Settings()), _read(args)
    names = {k: f"models/k{k}.npz" for k in sweeping.checked_ks(args.k, source.shape[0])}
    results.check_holds_no("fit", args.output)
    results.check_output(args.output, [REPORT, SUMMARY, *names.values()], [args.data, args.weights])

    began = time.perf_counter()
    models, curve = sweeping.sweep(source, args.k, settings, resolve_seed(args.seed), sys.stderr.isatty())
    first = models[curve.ks[0]]
    summary: Summary = {
        "ks": curve.ks,
        "sse": curve.sse,
        "best_k": curve.best_k,
        "models": list(names.values()),
        "rows": source.shape[0],
        "columns": first.columns or list(range(source.shape[1])),
        "metric": settings.metric,
        "scale": settings.scale,
        "backend": first.backend,
        "seed": first.seed,
        "seconds": round(time.perf_counter() - began, 4),
    }
    notes = _notes(first, source)
    writers: dict[str, files.Writer] = {name: functools.partial(model.write, models[k]) for k, name in names.items()}
    writers |= _report(args, models.get(curve.best_k or 0), source, curve, notes)
    lines = [
        f"{k:>6}  {sse:<14.7g}{'<- clear bend' * (k == curve.best_k)}".rstrip()
        for k, sse in zip(curve.ks, curve.sse, strict=True)
    ]
    verdict = f"The best k is {curve.best_k}" if curve.best_k else "There is no clear k"
    return summary, "\n".join([*notes, "     k  SSE", *lines, verdict, results.write(args.output, writers, summary)])


def predict(args: Namespace) -> tuple[Summary, str]:
    """Label the rows of a file with a saved model."""
    saved = model.read(args.model)
    rows = checks.as_rows(files.read_array(args.data), str(args.data))
    results.check_holds_no("fit", args.output)
    results.check_holds_no("sweep", args.output)
    results.check_output(args.output, [LABELS, SUMMARY], [args.data, args.model])

    predictor, k = Predictor.of(saved, args.backend), len(saved.centres)
    labels = predictor.labels(rows)
    summary = {"k": k, "rows": len(rows), "sizes": results.sizes(labels, k), "backend": predictor.backend_name}
    written = results.write(args.output, {LABELS: lambda file: np.save(file, labels)}, summary)
    return summary, f"Labelled {len(rows):,} rows with {k} centres\n{written}"


def _settings(args: Namespace, defaults: Settings, **others: Any) -> Settings:
    scale = None if args.scale == "none" else args.scale or defaults.scale
    metric = args.metric or defaults.metric
    return Settings(max_iter=args.max_iter, tol=args.tol, metric=metric, scale=scale, backend=args.backend, **others)


def _read(args: Namespace) -> ArraySource:
    if not args.report and (args.output / REPORT).exists():
        raise ValueError(f"with --no-report, {args.output / REPORT} would describe an earlier result: remove it first")
    rows = checks.as_rows(files.read_array(args.data), str(args.data))
    return ArraySource(rows, checks.as_weights(args.weights and files.read_array(args.weights), len(rows)))


def _notes(fitted: model.Model, source: ArraySource) -> list[str]:
    notes = fitted.notes
    if scaling.clips(fitted.scaling):
        counts = zip(fitted.names, scaling.count_clipped(fitted.scaling, source).tolist(), strict=True)
        if clipped := ", ".join(f"{count:,} in {name}" for name, count in counts if count):
            notes.append(f"Clipped cells: {clipped}")
    return notes


def _report(
    args: Namespace, fitted: model.Model | None, source: ArraySource, curve: Curve | None, notes: list[str]
) -> dict[str, files.Writer]:
    if not args.report:
        return {}
    from gpukm import report

    if fitted is None:
        assert curve is not None
        return {REPORT: results.text(report.render_curve(curve, source.shape, notes))}
    review = anomalies.review(fitted, source, args.backend)
    return {REPORT: results.text(report.render(fitted, source, review, curve, notes))}
