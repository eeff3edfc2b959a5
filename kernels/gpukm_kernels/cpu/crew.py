"""Sharing the tasks of successive *phases* among threads that stay in one kernel.

A phase's tasks go to whichever threads claim them, and the one that finishes the last task opens the next phase. So no
thread is ever waited for unless it holds a task: any may come late, leave between tasks, or never come.
"""

import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpukm_kernels.cpu.compiler import Array, inline
from gpukm_kernels.cpu.vector import I32, Lowered, address, call

_PHASE, _FINISHED, _CLAIMS = 0, 16, 32
"""Places on a *board*, cache lines apart. Each task's claim holds the last phase in which it was taken."""
OVER = 1 << 62
"""A phase later than any, as phases only rise."""
_GIVE_WAY = "SwitchToThread" if sys.platform == "win32" else "sched_yield"


def new_board(most_tasks: int) -> Array:
    """In phase 1."""
    board = np.zeros(_CLAIMS + most_tasks, np.int64)
    board[_PHASE] = 1
    return board


def end(board: Array) -> None:
    """From Python, whatever the phase."""
    board[_PHASE] = OVER


def _atomic(operation: str) -> Any:
    @intrinsic
    def change(_: Any, board: Any, place: Any, value: Any) -> Lowered:
        """Returns the value before."""

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.atomic_rmw(operation, address(context, builder, board, *args[:2]), args[2], "acq_rel")

        return types.int64(board, types.intp, types.int64), emit

    return change


_add, _raise = _atomic("add"), _atomic("max")


@intrinsic
def _read(_: Any, board: Any, place: Any) -> Lowered:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(address(context, builder, board, *args), "acquire", 8, typ=ir.IntType(64))

    return types.int64(board, types.intp), emit


@intrinsic
def _give_way(_: Any) -> Lowered:
    return types.int32(), lambda context, builder, signature, args: call(builder, _GIVE_WAY, I32)


@inline
def phase_after(board: Array, last: int) -> int:
    """Wait for it, without keeping the core from a thread that has work."""
    while _read(board, _PHASE) == last:
        _give_way()
    return _read(board, _PHASE)


@inline
def claims(board: Array, phase: int, task: int) -> bool:
    """Whether the task is this thread's to do."""
    return _read(board, _CLAIMS + task) < phase and _raise(board, _CLAIMS + task, phase) < phase


@inline
def is_last_to_finish(board: Array, tasks: int) -> bool:
    """Count a task as done. If it is the last, this thread sees all that the others wrote, and must call `begin`."""
    is_last = _add(board, _FINISHED, 1) == tasks - 1
    if is_last:
        _add(board, _FINISHED, -tasks)
    return is_last


@inline
def begin(board: Array, phase: int) -> None:
    _raise(board, _PHASE, phase)
