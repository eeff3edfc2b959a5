"""How kernels are compiled. Fast-math stays off: every result depends on the order of its operations."""

import importlib
import pickle
import sys
from collections.abc import Callable
from typing import Any

import numba

from gpukm_kernels.cpu.cache import KernelCache

type Array = Any
"""A C-contiguous array, whose dtype and shape each kernel states."""

# Kernels allocate nothing, so they need no reference counts, whose atomics threads would fight over.
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "boundscheck": False, "no_cfunc_wrapper": True}
_KERNELS: dict[tuple[str, str], Any] = {}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile, on first use, a function that Python calls. It releases the GIL and is cached on disk."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    dispatcher._cache = KernelCache(f"{function.__module__}.{function.__name__}")
    _KERNELS[function.__module__, function.__name__] = dispatcher
    return dispatcher


def signatures() -> dict[tuple[str, str], list[Any]]:
    """What each kernel has been called with in this process."""
    return {name: dispatcher.signatures for name, dispatcher in _KERNELS.items()}


def compile_signatures_from_input() -> None:
    """Compile, and so cache, the pickled `signatures()` of another process."""
    for (module, name), wanted in pickle.load(sys.stdin.buffer).items():
        for signature in wanted:
            getattr(importlib.import_module(module), name).compile(signature)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call, into its callers."""
    # Numba names a symbol after this, and would mix up closures of one function that differ in what they hold.
    constants = [cell.cell_contents for cell in function.__closure__ or ()]
    function.__qualname__ += "".join(f"_{getattr(value, '__name__', value)}" for value in constants)
    return numba.njit(**_OPTIONS, forceinline=True, no_cpython_wrapper=True)(function)
