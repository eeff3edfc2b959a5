"""The commands that cluster the rows of a user's files. Under MPI every rank runs them, and the first writes."""

import dataclasses
import functools
import os
import sys
import time
from argparse import Namespace
from collections.abc import Iterator

import numpy as np

from gpukm import anomalies, files, fitting, inputs, model, reading, scaling, sweeping
from gpukm.choosing import Curve
from gpukm.cli import results, stopping
from gpukm.cli.results import CENTRES, LABELS, MODEL, REPORT, SUMMARY, TABLES, Summary
from gpukm.prediction import Predictor
from gpukm.randomness import Stream
from gpukm.reading.data import Data
from gpukm.reading.options import Options
from gpukm.settings import INITS, Settings, check_count
from gpukm.sources import Array, Source
from gpukm.sparse import SparseRows

DOMINANT_SHARE = 0.95
"""Of the variance. If one unscaled column holds more, the user is told."""
FAR_SHARE = 0.25
"""If more of the rows than this lie far from their centres, so is the user of a model."""


def fit(args: Namespace) -> tuple[Summary, str]:
    """Cluster the rows of some files."""
    init, start = args.init, None
    if init not in INITS:
        if not os.path.exists(init):
            raise ValueError(f"--init {init} is neither a file nor one of {', '.join(INITS)}")
        start = model.read(init)
        init = start.original_centres
    refine, metric = "auto" if args.refine is None else args.refine, start.settings.metric if start else Settings.metric
    settings = Settings(args.k, init, args.n_init, args.max_iter, args.tol, args.metric or metric, refine, args.backend)
    if args.sample is not None:
        check_count("--sample", args.sample)

    with stopping.checkpoint_for(args) as checkpoint:
        data = _read(args, [LABELS, MODEL, REPORT, SUMMARY, CENTRES, *TABLES], start)
        with data.in_use():
            source, began = (
                data.source(args.weights and files.read_array(args.weights), args.reducer),
                time.perf_counter(),
            )
            settings = _scaled(settings, args, data, start)
            result = fitting.fit(source, settings, args.seed, None, sys.stderr.isatty(), checkpoint, args.sample)
        result = result._replace(model=result.model._replace(columns=data.columns, fills=data.fills))
        summary = results.summarise(result, time.perf_counter() - began, args.reducer)
        review, notes = (
            anomalies.Review(result.model, data, source, args.backend, result.labels),
            _notes(result.model, data, source),
        )
        outputs = _labels(data, result.labels, review) | {MODEL: functools.partial(model.write, result.model)}
        if data.columns:
            from gpukm.cli import labels

            outputs[CENTRES] = functools.partial(labels.write_centres, result.model, summary["sizes"])
        outputs |= _report(args, review, source, result.curve, notes)
        summary["notes"] = notes
        written = results.write(args.output, outputs, summary, args.reducer)
    results.warn(args, result.warning)
    chosen = [f"The SSE has a clear bend at k = {summary['k']}"] * settings.chooses_k
    return summary, "\n".join([*notes, *chosen, results.describe(summary), written])


def sweep(args: Namespace) -> tuple[Summary, str]:
    """Fit each of many k, and say which is clear, if any is."""
    settings = Settings(
        max_iter=args.max_iter, tol=args.tol, metric=args.metric or Settings.metric, backend=args.backend
    )
    names = {k: results.SWEPT_MODEL.format(k) for k in sweeping.checked_ks(args.k, sys.maxsize)}
    results.check_holds_no("fit", args.output)

    with stopping.checkpoint_for(args) as checkpoint:
        data = _read(args, [REPORT, SUMMARY, *names.values()])
        with data.in_use():
            source, began = (
                data.source(args.weights and files.read_array(args.weights), args.reducer),
                time.perf_counter(),
            )
            settings = _scaled(settings, args, data)
            models, curve = sweeping.sweep(source, args.k, settings, args.seed, sys.stderr.isatty(), checkpoint)
        models = {k: found._replace(columns=data.columns, fills=data.fills) for k, found in models.items()}
        first, seconds = models[curve.ks[0]], round(time.perf_counter() - began, 4)
        notes = _notes(first, data, source)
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


def predict(args: Namespace) -> tuple[Summary, str]:
    """Label the rows of some files with a saved model."""
    saved = model.read(args.model)
    for job in ("fit", "sweep"):
        results.check_holds_no(job, args.output)
    data = _read(args, [LABELS, SUMMARY, *TABLES], saved)
    predictor, k, source = Predictor.of(saved, args.backend), len(saved.centres), data.source(None, args.reducer)
    with data.in_use():
        labels = predictor.labels(data.values) if len(data.values) else np.empty(0, np.int32)
    review = anomalies.Review(saved, data, source, args.backend, labels)
    sizes = args.reducer.sum(results.sizes(labels, k)).tolist()
    summary = {
        "k": k,
        "rows": source.total,
        "sizes": sizes,
        "backend": args.reducer.merge(predictor.backend_name, max),
        "notes": data.notes,
    }
    has_spreads = saved.errors is not None
    written = results.write(args.output, _labels(data, labels, review if has_spreads else None), summary, args.reducer)
    if has_spreads and review.totals.far > FAR_SHARE * source.total:
        results.warn(
            args,
            f"{review.totals.far / source.total:.0%} of these rows lie over {anomalies.FAR} times as far from their "
            "centres as the model's own rows did: check that their columns and units are the same",
        )
    return summary, "\n".join([*data.notes, f"Labelled {source.total:,} rows with {k} centres", written])


def _read(args: Namespace, outputs: list[str], like: model.Model | None = None) -> Data:
    """Given a model, its columns are read, unless the user names others."""
    options = Options(
        **{field.name: getattr(args, field.name) for field in dataclasses.fields(Options) if hasattr(args, field.name)}
    )
    if like and (options.columns is None or sorted(options.columns) == sorted(like.columns or ())):
        options = dataclasses.replace(options, columns=like.columns, fills=like.fills, for_model=True)
    if args.reducer.rank == 0:
        files.check_writable(args.output)
    data = reading.read_files(args.data, options, args.reducer, sys.stderr.isatty())
    others = [getattr(args, name, None) for name in ("weights", "model")]
    results.check_output(args.output, outputs, [*(file.path for file in data.files), *others])
    results.check_replaceable(
        args.output, outputs if data.columns else [name for name in outputs if name not in (CENTRES, *TABLES)]
    )
    if like and options.for_model:
        inputs.check_columns(data, like)
    return data


def _scaled(settings: Settings, args: Namespace, data: Data, like: model.Model | None = None) -> Settings:
    usual = like.settings.scale if like else "auto" if data.has_units and settings.metric != "cosine" else None
    return dataclasses.replace(settings, scale=None if args.scale == "none" else args.scale or usual)


def _notes(fitted: model.Model, data: Data, source: Source) -> list[str]:
    notes = data.notes + fitted.notes
    if scaling.clips(fitted.scaling):
        counts = zip(fitted.names, scaling.count_clipped(fitted.scaling, source).tolist(), strict=True)
        if clipped := ", ".join(f"{count:,} in {name}" for name, count in counts if count):
            notes.append(f"Clipped cells: {clipped}")
    elif fitted.scaling is None and source.shape[1] > 1 and not isinstance(source.values, SparseRows):
        variances = source.sample(max(16, (1 << 16) // source.shape[1]), Stream(0).read).values.var(axis=0, dtype=float)
        if variances.max() > DOMINANT_SHARE * variances.sum():
            name, share = fitted.names[variances.argmax()], variances.max() / variances.sum()
            notes.append(f"{name} holds {share:.1%} of the variance, so it alone decides the clusters: see --scale")
    return notes


def _labels(data: Data, labels: Array, review: anomalies.Review | None) -> results.Outputs:
    lined_up = data.line_up(labels, -1)
    outputs: results.Outputs = {LABELS: results.Gathered(lambda: [lined_up], results.write_labels)}
    if data.columns and review:
        from gpukm.cli import labels as tables

        is_parquet = all(file.path.suffix.lower() in reading.PARQUET for file in data.files)
        outputs[TABLES[is_parquet]] = results.Gathered(
            lambda: tables.batches(review), tables.write_parquet if is_parquet else tables.write_csv
        )
    return outputs


def _report(
    args: Namespace, review: anomalies.Review | None, source: Source, curve: Curve | None, notes: list[str]
) -> results.Outputs:
    def pages() -> Iterator[bytes]:
        from gpukm import report

        shape = source.total, source.shape[1]
        page = report.render(review, curve, notes) if review else report.render_curve(curve, shape, notes)
        yield from [page.encode()] * (source.reducer.rank == 0)

    return {REPORT: results.Gathered(pages, lambda found, file: file.writelines(found))} if args.report else {}
