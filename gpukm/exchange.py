"""Taking other libraries' device arrays with no copy, and giving results back as their kind."""

import importlib
from typing import Any

import numpy as np

from gpukm.sources import Array

_CUDA, _CUDA_MANAGED = 2, 13
"""DLPack's numbers for these kinds of memory."""


def on_device(array: Any) -> bool:
    foreign = hasattr(array, "__dlpack_device__") and not isinstance(array, np.ndarray)
    return foreign and array.__dlpack_device__()[0] in (_CUDA, _CUDA_MANAGED)


def adopt(array: Any, name: str = "X") -> Any:
    """A device array as the CUDA backend's own kind, and anything else as it is."""
    if not on_device(array):
        return array
    from gpukm.backends.cuda import arrays, device

    try:
        view = device.borrow(array.detach() if getattr(array, "requires_grad", False) else array)
    except ImportError as error:
        raise ValueError(f"{name} is on a GPU, and reading it there needs CuPy: {device.INSTALLING}") from error
    except NotImplementedError:  # CuPy's answer to bfloat16 and the like.
        view = None
    if view is None or view.dtype.kind not in "biuf":
        kind = getattr(array, "dtype", "its dtype")
        raise ValueError(f"{name} must hold integers, float16, float32 or float64: convert it from {kind}")
    return arrays.DeviceArray(device.device(view.device.id), view, view.data.ptr, view.shape, view.dtype, view.strides)


def may_overlap(a: Array, b: Array) -> bool:
    """For host arrays, and those that `adopt` gave."""
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.may_share_memory(a, b)
    (a_first, a_last), (b_first, b_last) = a.byte_bounds(), b.byte_bounds()
    return a_first <= b_last and b_first <= a_last


def like(X: Any, result: Array) -> Any:
    """A whole result, as NumPy's array or else as the kind of device array that X is."""
    if not on_device(X):
        return result
    from gpukm.backends.cuda import arrays, device

    gpu = device.device(X.__dlpack_device__()[1])
    with gpu.current():
        result = arrays.upload(gpu, result)
        exported = gpu.export(result.owner, result.shape, result.dtype)
        converted = exported if isinstance(X, type(exported)) else _as_kind_of(X, exported)
        # By default JAX rounds float64 to float32, and rounded centres would no longer give the same labels.
        return converted if str(converted.dtype).endswith(result.dtype.name) else np.asarray(result)


def _as_kind_of(X: Any, exported: Any) -> Any:
    if hasattr(X, "__array_namespace__"):
        return X.__array_namespace__().from_dlpack(exported)
    packages = (importlib.import_module(kind.__module__.partition(".")[0]) for kind in type(X).__mro__)
    return next((package.from_dlpack(exported) for package in packages if hasattr(package, "from_dlpack")), exported)
