"""Running many updates in one kernel, on a crew of threads."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpukm import pool
from gpukm.backends.cpu import blocks
from gpukm.backends.cpu.index import CpuIndex
from gpukm.backends.cpu.plan import TASKS_A_THREAD
from gpukm.backends.seam import Stops
from gpukm.sources import Array
from gpukm.sums import Grid, Tally
from gpukm_kernels.cpu import crew, lloyd
from gpukm_kernels.cpu.records import Frame

CENTRE_TASK_VALUES, CENTRE_OVERHEAD = 4096, 64
"""The fewest of the centres' values that repay a task, where a centre's bookkeeping counts as the second number."""


class Way(NamedTuple):
    """How a tracker's search takes part."""

    kernel: Any
    centres: Array
    frame: Frame
    group_size: int
    for_thread: Callable[[Array], Any]
    """Given the array that will hold the means, the kernel's argument `way` for one thread."""
    has_gaps: bool = False
    scored: int = 0
    """The pairs of a row and a group in the last pass."""


def run(
    index: CpuIndex, way: Way, slots: Array, labels: Array, moved: int, grid: Grid, sums: Tally, stops: Stops
) -> tuple[Array, Array]:
    """Returns the new centres, and the findings that hold for all the rows. `moved` is of the last pass."""
    (k, d), threads, task_rows = way.centres.shape, index.plan.threads, index.plan.task_rows
    least = max(k // (TASKS_A_THREAD * threads), CENTRE_TASK_VALUES // (d + CENTRE_OVERHEAD), 1)
    task_centres = blocks.padded(min(least if threads > 1 else k, index.plan.patience), way.group_size)
    orders = lloyd.Orders(index.space.single, way.has_gaps, *stops, task_centres, task_rows)

    tasks = max(-(-k // task_centres), -(-index.n // task_rows))
    board, findings = crew.new_board(tasks), np.zeros((tasks + 1, lloyd.FINDINGS))
    findings[:, lloyd.MOVED] = moved * min(1, task_rows / index.n)
    findings[-1, lloyd.SCORED] = way.scored
    rows = index.n, index.all_rows, blocks.weighing(index.source.weights), slots, labels
    centres, means = np.empty((k, d)), way.centres.copy()
    state = lloyd.State(*rows, centres, means, sums.stack[: threads * k], grid.splitters, way.frame, board, findings)

    def serve(thread: int) -> None:
        try:
            with index.scratch() as work:
                own = way.for_thread(means)
                while not way.kernel(state, orders, own, work, thread, index.plan.patience):
                    pass  # Python hears Ctrl-C here.
        finally:
            crew.end(board)

    pool.each(serve, range(threads), threads)
    return centres, findings[-1]
