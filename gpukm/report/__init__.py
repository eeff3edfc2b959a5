"""The report: one HTML page with no script and no use of the network. The template escapes all text."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2
import numpy as np

from gpukm import choosing, resources, scaling
from gpukm.anomalies import Review, counted_clusters
from gpukm.backends.cpu import CpuBackend
from gpukm.choosing import Curve
from gpukm.model import Model
from gpukm.prediction import Predictor
from gpukm.randomness import Stream
from gpukm.report import charts
from gpukm.sources import Array, Block, Source

SAMPLE_ROWS, SAMPLE_VALUES, FEWEST_SAMPLE_ROWS = 3000, 1 << 20, 100
LISTED_CLUSTERS, TRAITS, LEAST_TRAIT = 100, 4, 0.25
"""The largest clusters get a line, with up to so many columns that are this many standard deviations from the mean."""
SKETCH_ROWS_A_CLUSTER = 20
"""With fewer in the sample, a fit's report has no curve."""


class Trait(NamedTuple):
    column: str
    value: float
    usual: float
    deviations: float


def render(review: Review, curve: Curve | None = None, notes: Sequence[str] = ()) -> str:
    """With no curve, one is sketched from a sample."""
    model, k, (_, given, weights) = (
        review.model,
        len(review.model.centres),
        _sample(review.source, review.source.shape[1]),
    )
    values, size, n = np.asarray(given), len(given), review.source.total
    with resources.unlimited_memory():
        labels = Predictor.of(model, "cpu").labels(given)
        chosen, has_weight = curve is not None, values.any(axis=1) if weights is None else weights * values.any(axis=1)
        if curve is None and (size == n or SKETCH_ROWS_A_CLUSTER * k <= size) and k <= size and has_weight.any():
            curve = choosing.sketch(Source(given, weights), model.space, k, size / n)
    return _page(review, values, labels, k, notes=notes, curve=curve and charts.elbow(curve, k), swept=chosen)


def render_method(review: Review, method: str, result: Any, notes: Sequence[str]) -> str:
    """For the result of one of `gpukm.methods`, and a review of its portrait."""
    labels, d, drawings = result.labels, review.source.shape[1], {}
    if len(getattr(result, "linkage", ())):
        leaves = np.arange(len(result.linkage) + 1) if method == "bisecting" else labels
        sizes = review.totals.sizes if method == "bisecting" else np.ones(len(labels), np.int64)
        drawings["tree"] = charts.dendrogram(
            result.linkage, leaves, sizes, "SSE" if method == "bisecting" else "distance"
        )
    if hasattr(result, "reachability"):
        drawings["valleys"] = charts.reachability(result.reachability[result.ordering], labels[result.ordering])
    values, sampled = (np.asarray(_sample(rows, d).values) for rows in (review.source, Source(labels[:, None])))
    k, noise = len(review.model.centres) * int(labels.max() >= 0), np.count_nonzero(labels < 0)
    return _page(review, values, sampled[:, 0], k, notes=notes, method=method, noise=noise, **drawings)


def _sample(source: Source, d: int) -> Block:
    return source.sample(max(FEWEST_SAMPLE_ROWS, min(SAMPLE_ROWS, SAMPLE_VALUES // d)), Stream(0).read)


def _page(review: Review, values: Array, labels: Array, k: int, **parts: Any) -> str:
    """From a sample of the rows."""
    model, source = review.model, review.source
    n, d = source.total, source.shape[1]
    points, names = CpuBackend().convert(values, model.space).astype(np.float64), model.names
    counted = counted_clusters(model)[0]
    spreads = points[counted[labels] | ~counted[labels].any()].std(axis=0)
    spreads[spreads == 0] = spreads.max() or np.inf

    # With two columns, the picture can be of the data itself.
    xy, centres = (values, model.original_centres) if d <= 2 else charts.project(points, model.centres)
    return _template().render(
        title=f"{k:,} cluster{'s' * (k != 1)} of {n:,} rows and {d:,} column{'s' * (d > 1)}",
        model=model,
        **parts,
        clusters=_clusters(model, review.totals.sizes, counted, names, spreads, n) if k else [],
        unlisted=max(0, k - LISTED_CLUSTERS),
        scatter=charts.scatter(xy, centres, labels, names if d <= 2 else None),
        anomalies=_anomalies(model, source, review, names),
    )


def render_curve(curve: Any, shape: tuple[int, int], notes: Sequence[str] = ()) -> str:
    """For a sweep with no clear k."""
    title = f"No clear k for {shape[0]:,} rows and {shape[1]:,} columns"
    return _template().render(title=title, model=None, notes=notes, curve=charts.elbow(curve, None), swept=True)


def _clusters(
    model: Model, sizes: Array, counted: Array, names: list[str], spreads: Array, n: int
) -> list[dict[str, Any]]:
    assert model.weights is not None
    assert model.errors is not None
    middle = np.average(model.centres.astype(np.float64), axis=0, weights=model.weights * counted)
    usual, centres = scaling.undo(model.scaling, middle[None])[0], model.original_centres

    def line(j: int) -> dict[str, Any]:
        deviations = (model.centres[j] - middle) / spreads
        columns = [c for c in np.argsort(-np.abs(deviations))[:TRAITS] if abs(deviations[c]) >= LEAST_TRAIT]
        return {
            "label": j,
            "size": sizes[j],
            "share": sizes[j] / n,
            "bar": sizes[j] / sizes.max(),
            "spread": rms[j],
            "traits": [Trait(names[c], centres[j, c], usual[c], deviations[c]) for c in columns],
        }

    rms = np.sqrt(model.errors / np.where(model.weights > 0, model.weights, 1))
    return [line(j) for j in np.argsort(-sizes, kind="stable")[:LISTED_CLUSTERS].tolist()]


def _anomalies(model: Model, source: Source, review: Review, names: list[str]) -> list[dict[str, Any]]:
    top = review.totals.top
    values = np.asarray(source.fetch(top.rows).values)
    points = CpuBackend().convert(values, model.space._replace(scaling=scaling.unclipped(model.scaling)))
    gaps, centres = np.abs(points - model.centres[top.nearest]), model.original_centres
    return [
        {
            "row": row,
            "score": score,
            "label": label,
            "nearest": j,
            "column": names[c],
            "value": own[c],
            "usual": centres[j, c],
        }
        for row, score, label, j, own, c in zip(
            review.totals.top_numbers, top.scores, top.labels, top.nearest, values, gaps.argmax(axis=1), strict=True
        )
        if score > 0
    ]


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(figure=charts.figure, colour=charts.colour, count="{:,}".format)
    return environment.get_template("report.html")
