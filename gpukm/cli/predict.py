"""Labelling the rows of a user's files with a saved model."""

from argparse import Namespace

import numpy as np

from gpukm import anomalies
from gpukm.cli import results, rows
from gpukm.cli.results import LABELS, SUMMARY, TABLES, Summary
from gpukm.methods import guides
from gpukm.prediction import Predictor

FAR_SHARE = 0.25
"""If more of the rows than this lie far from their centres, the user is told."""


def predict(args: Namespace) -> tuple[Summary, str]:
    """Label the rows of some files with a saved model."""
    saved = guides.read_any(args.model)
    results.check_holds_no(args.output, "fit", "sweep", "reduction", "rules")
    data = rows.read(args, [LABELS, SUMMARY, *TABLES], saved)
    source, labels, where, review = data.source(None, args.reducer), np.empty(0, np.int32), "", None
    with data.in_use():
        if len(data.values) and isinstance(saved, guides.Guide):
            labels, where = saved.label(data.values, args.backend)
        elif len(data.values) and not isinstance(saved, guides.Guide):
            predictor = Predictor.of(saved, args.backend)
            labels, where = predictor.labels(data.values), predictor.backend_name
    k = saved.k if isinstance(saved, guides.Guide) else len(saved.centres)
    if not isinstance(saved, guides.Guide) and saved.errors is not None:
        review = anomalies.Review(saved, data, source, args.backend, labels)
    summary = {"k": k, "rows": source.total, "sizes": args.reducer.sum(results.sizes(labels, k)).tolist()}
    summary |= {"backend": args.reducer.merge(where, max), "notes": data.notes}
    written = results.write(args.output, results.labels(data, labels, review), summary, args.reducer)
    if review and review.totals.far > FAR_SHARE * source.total:
        results.warn(
            args,
            f"{review.totals.far / source.total:.0%} of these rows lie over {anomalies.FAR} times as far from their "
            "centres as the model's own rows did: check that their columns and units are the same",
        )
    return summary, "\n".join([*data.notes, f"Labelled {source.total:,} rows with {k} clusters", written])
