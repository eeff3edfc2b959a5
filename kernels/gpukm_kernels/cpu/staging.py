"""Reaching rows that are packed or column-major from within a kernel, by converting only those that are wanted."""

from typing import NamedTuple

from gpukm_kernels.cpu.compiler import Array, inline
from gpukm_kernels.cpu.copying import copy_rows, widen
from gpukm_kernels.cpu.records import Packed


class Stage(NamedTuple):
    """Rows lie in `packed` or `columns`, or need no staging if both are empty. The rest is one thread's scratch."""

    packed: Packed
    columns: Array
    """[d][rows]."""
    values: Array
    """For the codes of a task's packed rows."""
    rows: Array
    frozen_rows: Array
    counting: Array
    picks: Array


@inline
def is_packed(stage: Stage) -> bool:
    return len(stage.packed.bytes) + len(stage.packed.halves) > 0


@inline
def packed_rows(stage: Stage, start: int, stop: int) -> Packed:
    whole = stage.packed
    return Packed(whole.bytes[start:stop], whole.halves[start:stop], whole.origin, whole.unit)


@inline
def fetch(stage: Stage, rows: Array, start: int, stop: int, wanted: Array, some: Array) -> tuple[Array, Array, Array]:
    """(rows, picks, picks of `some`), where rows[picks] are those wanted from `start` on. Both lists must rise."""
    if not len(wanted) or not (is_packed(stage) or len(stage.columns)):
        return rows[start:stop], wanted, some
    if len(stage.packed.bytes):
        widen(stage.packed.bytes[start:stop], wanted, stage.rows)
    elif len(stage.packed.halves):
        widen(stage.packed.halves[start:stop], wanted, stage.rows)
    else:
        copy_rows(stage.columns.T[start:stop], wanted, stage.rows)
    pick = 0
    for at in range(len(some)):
        while wanted[pick] != some[at]:
            pick += 1
        stage.picks[at] = pick
    return stage.frozen_rows, stage.counting[: len(wanted)], stage.picks[: len(some)]
