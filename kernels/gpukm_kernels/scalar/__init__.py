"""Logic that every processor needs, written once for one value at a time.

These modules import no compiler. `bind` compiles one for a target, where a value is a lane of a vector on the CPU and
a thread's register on a GPU.
"""

import functools
import importlib
import inspect
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from gpukm_kernels.scalar import primitives

MODULES = "draws", "error", "exact", "fuzzy", "heap", "mapping", "metrics", "silhouette"


@functools.cache
def bind(module_name: str, compile_function: Callable[[Any], Any], target: ModuleType) -> Any:
    """A copy of a module whose functions are compiled, and call the target's own primitives."""
    module = importlib.import_module(f"{__name__}.{module_name}")
    bound = ModuleType(f"{module.__name__}.{target.__name__}")
    names = vars(bound)
    for name, value in vars(module).items():
        if inspect.isfunction(value) and value.__module__ == primitives.__name__:
            value = getattr(target, name)
        elif inspect.isfunction(value) and value.__module__ == module.__name__:
            value = compile_function(FunctionType(value.__code__, names, name))
        elif inspect.isfunction(value) and value.__module__.startswith(__name__):
            value = getattr(bind(value.__module__.rpartition(".")[2], compile_function, target), name)
        names[name] = value
    return bound
