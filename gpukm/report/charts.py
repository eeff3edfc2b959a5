"""The report's charts, as coordinates for its SVG."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpukm.choosing import Curve
from gpukm.sources import Array

LEFT, RIGHT, TOP, BOTTOM = 74, 544, 14, 356
"""The plot's edges, in a picture of 560 by 400."""
NAMED_CENTRES, BRANCHES = 60, 30
_PALETTE = [
    "#2f6fb5",
    "#e8842a",
    "#2f9e5b",
    "#d1454b",
    "#8a63c4",
    "#94623f",
    "#dc6fb7",
    "#17a5b5",
    "#a3a623",
    "#69727d",
]


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    start: int
    end: int

    def place(self, values: Array) -> list[float]:
        shares = (np.asarray(values, np.float64) - self.low) / (self.high - self.low)
        return np.round(self.start + shares.clip(0, 1) * (self.end - self.start), 1).tolist()

    def round_values(self, least_step: float = 0) -> Array:
        """About five, at multiples of 1, 2 or 5 times a power of ten."""
        power = 10.0 ** math.floor(math.log10((self.high - self.low) / 7))
        step = max(least_step, next(m * power for m in (1, 2, 5, 10) if 7 * m * power >= self.high - self.low))
        return np.arange(math.ceil(self.low / step), math.floor(self.high / step) + 1) * step

    def ticks(self, least_step: float = 0) -> list[tuple[float, str]]:
        values = self.round_values(least_step)
        return list(zip(self.place(values), map(figure, values), strict=True))


def _axis(title: str, low: float, high: float, start: int, end: int) -> Axis:
    margin = max(0.05 * (high - low), 1e-9 * abs(high)) or 1
    return Axis(title, low - margin, high + margin, start, end)


def figure(value: float) -> str:
    """Four digits or more, as a person would write them."""
    value = float(value)
    return "∞" if value == math.inf else f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.4g}"


def colour(label: int) -> str:
    if label < 0:
        return "#b4b4b4"
    return _PALETTE[label] if label < len(_PALETTE) else f"hsl({label * 137.5 % 360:.0f} 60% {38 + label % 3 * 9}%)"


def elbow(curve: Curve, k: int | None) -> dict[str, Any]:
    """The SSE is on a log scale if it spans a factor of ten."""
    x, sse = _axis("k", curve.ks[0], curve.ks[-1], LEFT, RIGHT), np.array(curve.sse)
    logged = 0 < 10 * sse.min() < sse.max()
    heights = np.log10(sse) if logged else sse
    y = _axis("SSE (log scale)" if logged else "SSE", heights.min(), heights.max(), BOTTOM, TOP)
    y_ticks = y.ticks()
    if logged:
        marks = y.round_values(1)
        if y.high - y.low < 3:
            marks = np.add.outer(np.arange(math.floor(y.low), y.high), np.log10([1, 2, 5])).ravel()
            marks = marks[(marks >= y.low) & (marks <= y.high)]
        y_ticks = list(zip(y.place(marks), map(figure, 10**marks), strict=True))
    return {
        "axes": (x.title, x.ticks(1), y.title, y_ticks),
        "points": list(zip(x.place(curve.ks), y.place(heights), curve.ks, curve.sse, strict=True)),
        "k": k,
        "mark": k and x.place([k])[0],
        "best_k": curve.best_k,
        "estimated": curve.estimated,
    }


def project(points: Array, centres: Array) -> tuple[Array, Array]:
    """Onto the plane in which the points spread most, found by subspace iteration."""
    middle = points.mean(axis=0)
    size = np.abs(points - middle).max() or 1
    points, plane = (points - middle) / size, np.random.default_rng(0).standard_normal((points.shape[1], 2))
    for _ in range(12):
        plane = np.linalg.qr(points.T @ (points @ plane))[0]
    return points @ plane * size, (centres - middle) @ plane


def scatter(points: Array, centres: Array, labels: Array, names: list[str] | None) -> dict[str, Any]:
    """The farthest few points are drawn at the edge, so that they do not squeeze the rest."""
    points, centres, titles = (
        points.astype(np.float64),
        centres.astype(np.float64),
        names or ["first component", "second component"],
    )
    if points.shape[1] == 1:
        points = np.column_stack([points, np.random.default_rng(0).random(len(points))])
        centres, titles = np.column_stack([centres, np.full(len(centres), 0.5)]), [*titles, "jitter"]
    low, high = np.quantile(points, [0.002, 0.998], axis=0, method="nearest")
    x, y = _axis(titles[0], low[0], high[0], LEFT, RIGHT), _axis(titles[1], low[1], high[1], BOTTOM, TOP)
    named = np.unique(labels[labels >= 0]) if len(centres) <= NAMED_CENTRES else labels[:0]
    for j in named:  # A curved cluster's centre may lie in another, so its name goes on its nearest row.
        own = points[labels == j]
        centres[j] = own[np.hypot(*(own - centres[j]).T).argmin()]
    return {
        "axes": (x.title, x.ticks(), y.title, y.ticks()),
        "points": list(zip(x.place(points[:, 0]), y.place(points[:, 1]), labels.tolist(), strict=True)),
        "centres": list(zip(x.place(centres[named, 0]), y.place(centres[named, 1]), named.tolist(), strict=True)),
        "projected": names is None,
    }


def dendrogram(tree: Array, labels: Array, sizes: Array, title: str) -> dict[str, Any]:
    """The last merges of a linkage matrix, whose leaves have these labels and sizes."""
    n, children, k = len(tree) + 1, tree[:, :2].astype(np.int64).tolist(), labels.max() + 1
    first, marks, counts = 2 * n - min(n, BRANCHES), labels.tolist(), sizes.tolist()
    for a, b in children:
        marks.append(marks[a] if marks[a] == marks[b] else -1)
        counts.append(counts[a] + counts[b])

    def tips_of(node: int) -> list[int]:
        return [node] if node < first else [tip for child in children[node - n] for tip in tips_of(child)]

    tips, y = tips_of(2 * n - 2), Axis(title, 0, 1.05 * tree[:, 2].max() or 1, BOTTOM, TOP)
    across = Axis("", -1, len(tips), LEFT, RIGHT).place(np.arange(len(tips)))
    places, lines = {tip: (x, float(BOTTOM)) for tip, x in zip(tips, across, strict=True)}, []
    for node, height in enumerate(y.place(tree[first - n :, 2]), first):
        pair = children[node - n]
        places[node] = round((places[pair[0]][0] + places[pair[1]][0]) / 2, 1), height
        lines += [(*places[child], *places[node], marks[child]) for child in pair]
    return {
        "axes": ("", [], y.title, y.ticks()),
        "lines": lines,
        "tips": [(places[tip][0], counts[tip]) for tip in tips],
        "cut": y.place([tree[-k : n - k + 1, 2].mean()])[0] if 1 < k < len(tips) else None,
    }


def reachability(heights: Array, labels: Array) -> dict[str, Any]:
    """A bar stands for a run of rows, and is as high as their highest. The highest few are cut off."""
    finite, n = heights[np.isfinite(heights)], len(heights)
    x = Axis("rows, in order", 0, n, LEFT, RIGHT)
    y = Axis("reachability", 0, (1.3 * np.quantile(finite, 0.995) if len(finite) else 0) or 1, BOTTOM, TOP)
    edges = np.unique(np.arange(RIGHT - LEFT + 1) * n // (RIGHT - LEFT))
    sides, tops = x.place(edges), y.place(np.maximum.reduceat(heights, edges[:-1]))
    return {
        "axes": (x.title, x.ticks(1), y.title, y.ticks()),
        "bars": list(zip(sides[:-1], sides[1:], tops, labels[(edges[:-1] + edges[1:]) // 2].tolist(), strict=True)),
    }
