"""A row's mean distances to the clusters, which go by one after another so that no row needs a sum for each."""

from typing import Any

OPEN, OWN, OTHER, FIELDS = range(4)
"""A row's notes, in a flat float64 array: its sum for the cluster that is going by, its mean distance to the rest of
its own cluster, and its least mean distance to another."""


def note(notes: Any, row: int, part: float, ends: bool, own: bool, size: int) -> None:
    """Take in the sum of a row's distances to part of a cluster of this size."""
    total = notes[row * FIELDS + OPEN] + part
    notes[row * FIELDS + OPEN] = 0.0 if ends else total
    if ends and own:
        notes[row * FIELDS + OWN] = total / max(size - 1, 1)
    elif ends:
        notes[row * FIELDS + OTHER] = min(notes[row * FIELDS + OTHER], total / size)
