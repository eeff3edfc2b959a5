"""Reading clusters from a reachability plot, where they are valleys."""

from dataclasses import dataclass

import numpy as np

from gpukm.sources import Array


def below(limit: float, reach: Array, cores: Array, ordering: Array) -> Array:
    """The labels for a level cut, which are DBSCAN's but for some border rows."""
    is_apart, is_core, labels = reach > limit, cores <= limit, np.empty(len(reach), np.int32)
    labels[ordering] = (is_apart & is_core)[ordering].cumsum() - 1
    labels[is_apart & ~is_core] = -1
    return labels


@dataclass
class _Descent:
    first: int
    last: int
    ridge: float = 0.0
    """The highest point since its end."""


def steep(reach: Array, ordering: Array, before: Array, xi: float, run: int, least: int, corrected: bool) -> Array:
    """[count][2]: the first and last places of each valley whose sides change by a share `xi` at a step.

    A side may hold up to `run` gentler steps in a row. Inner valleys come before those around them. This is the paper's
    figure 19, with the changes that scikit-learn makes to it. If `corrected`, a valley loses the last rows that were
    reached from outside it (E. Schubert and M. Gertz, 2018).
    """
    plot, kept = np.append(reach[ordering], np.inf), 1 - xi
    with np.errstate(all="ignore"):
        ratios = plot[:-1] / plot[1:]
        falls, rises = ratios >= np.float64(1) / kept, ratios <= kept
    sides = {True: (falls.tolist(), (ratios < 1).tolist()), False: (rises.tolist(), (ratios > 1).tolist())}
    origins = np.where(before < 0, -1, np.argsort(ordering)[before])[ordering].tolist()
    heights, descents, spans, done = plot.tolist(), list[_Descent](), [], 0
    for first in np.flatnonzero(falls | rises).tolist():
        if first < done:
            continue
        ridge, is_fall = max(heights[done : first + 1]), sides[True][0][first]
        descents = [side for side in descents if ridge < np.inf and ridge <= heights[side.first] * kept]
        for side in descents:
            side.ridge = max(side.ridge, ridge)
        last = _end_of_side(first, *sides[is_fall], run)
        done = last + 1
        if is_fall:
            descents.append(_Descent(first, last))
            continue
        for side in reversed(descents):
            if heights[done] * kept < side.ridge:
                continue
            start, end = _levelled(heights, side, first, last, kept)
            while corrected and start < end and not (heights[start] > heights[end] or start <= origins[end] < end):
                end -= 1
            if end >= first and end - start + 1 >= least:
                spans.append((start, end))
    return np.array(spans, np.int64).reshape(-1, 2)


def _end_of_side(first: int, is_steep: list[bool], turns_back: list[bool], run: int) -> int:
    last = first
    for at in range(first, len(is_steep)):
        if is_steep[at]:
            last = at
        elif turns_back[at] or at - last > run:
            break
    return last


def _levelled(heights: list[float], descent: _Descent, first: int, last: int, kept: float) -> tuple[int, int]:
    """The valley's ends, with a much higher side cut down to the other's level."""
    start, left, right = descent.first, heights[descent.first], heights[last + 1]
    if left * kept >= right:
        while start < descent.last and heights[start + 1] > right:
            start += 1
    elif right * kept >= left:
        while last > first and heights[last - 1] > left:
            last -= 1
    return start, last


def labels_of(spans: Array, ordering: Array) -> Array:
    """The innermost valleys are the clusters, and any other row is noise."""
    labels, count, taken = np.full(len(ordering), -1, np.int32), 0, -1
    for start, end in spans.tolist():
        if start > taken:
            labels[ordering[start : end + 1]], count, taken = count, count + 1, end
    return labels
