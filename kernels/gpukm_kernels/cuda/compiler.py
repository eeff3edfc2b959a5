"""Compiling Python kernels with numba-cuda-mlir, with or without a GPU present."""

import importlib
import logging
import threading
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any
from unittest import mock

from numba_cuda_mlir import cuda, types
from numba_cuda_mlir.numba_cuda.cudadrv import devices
from numba_cuda_mlir.numba_cuda.types import NamedTuple

from gpukm_kernels.cuda.catalogue import VARIANTS

_compiling = threading.Lock()


def device(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return cuda.jit(function, device=True, annotations_as_signatures=False, experimental_ast_transforms=False)


def unrolling(function: Callable[..., Any]) -> Any:
    """The same, with its `consteval` loops unrolled, so that the local arrays that they index stay in registers."""
    # Numba would inline a short one before unrolling it. LLVM inlines them all afterwards.
    return cuda.jit(
        function, device=True, inline="never", annotations_as_signatures=False, experimental_ast_transforms=True
    )


def _type_of(annotation: Any, dtype: str) -> Any:
    if annotation in (int, float):
        return types.int64 if annotation is int else types.float64
    if hasattr(annotation, "_fields"):
        return NamedTuple([_type_of(field, dtype) for field in annotation.__annotations__.values()], annotation)
    (target,) = annotation.__value__.__metadata__
    return (
        types.int64 if target == "address" else types.CPointer(getattr(types, dtype if target == "varied" else target))
    )


def compile_variant(name: str, chip: int) -> tuple[str, bytes]:
    """The PTX and the cubin, whose entry has the variant's name. The signature comes from the annotations."""
    variant = VARIANTS[name]
    # The compiler asks the device for its compute capability even when it is given one.
    context = SimpleNamespace(device=SimpleNamespace(compute_capability=divmod(chip, 10)))
    # It also logs to the root logger, which would configure that for the whole program if it had no handler.
    quiet = mock.patch.object(logging.root, "handlers", logging.root.handlers or [logging.NullHandler()])
    with _compiling, quiet, mock.patch.object(devices, "get_context", return_value=context):
        function = getattr(importlib.import_module(f"gpukm_kernels.cuda.{variant.module}"), variant.function)
        hints = typing.get_type_hints(function, include_extras=True)
        signature = tuple(_type_of(hint, variant.dtype) for parameter, hint in hints.items() if parameter != "return")
        kernel = cuda.jit(
            function,
            chip=f"sm_{chip}",
            lto=False,
            launch_bounds=(variant.threads_on(chip), variant.resident_on(chip)),
            annotations_as_signatures=False,
            experimental_ast_transforms=True,
        )
        result = kernel.compile(signature, abi_info={"abi_name": name})
    return result.metadata["ptx"].rstrip("\0"), bytes(result.metadata["cubin"])
