"""A row's mean distances to the clusters, which go by one after another so that no row needs a sum for each."""

from typing import Any

OPEN, OWN, OTHER, FIELDS = range(4)
"""A row's notes, in a flat float64 array: its sum for the cluster that is going by, its mean distance to the rest of
its own cluster, and its least mean distance to another."""
STOP, CLUSTER, SIZE = range(3)
"""A *segment* is a run of rows of one cluster. A flat int64 table gives each one's end among the rows at hand, its
cluster, and the cluster's size if this is its last segment, or else 0."""


def note(notes: Any, row: int, label: int, part: float, segments: Any, segment: int) -> None:
    """Take in the sum of a row's distances to a segment."""
    total, size = notes[row * FIELDS + OPEN] + part, segments[3 * segment + SIZE]
    notes[row * FIELDS + OPEN] = 0.0 if size else total
    if size and label == segments[3 * segment + CLUSTER]:
        notes[row * FIELDS + OWN] = total / max(size - 1, 1)
    elif size:
        notes[row * FIELDS + OTHER] = min(notes[row * FIELDS + OTHER], total / size)
