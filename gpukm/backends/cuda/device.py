"""One GPU. Every call that gpukm makes to CuPy is in this file: it allocates, copies and launches, and that is all.

Work goes to CuPy's current stream, so it is ordered after the caller's own.
"""

import functools
import gc
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukm_kernels.cuda import catalogue
from gpukm_kernels.cuda.records import THREADS

INSTALLING = 'in a clone of gpukm, run pip install ".[cuda13]", or ".[cuda12]" for a driver before 580'
TO_DEVICE, TO_HOST, ON_DEVICE = 1, 2, 3
"""The kinds of `cudaMemcpyAsync`."""
BLOCKS_A_MULTIPROCESSOR = 8
"""Enough to fill it, in kernels whose threads stride over their rows."""


class DeviceFull(MemoryError):
    """The device has too little memory for gpukm's own arrays."""


class Device:
    def __init__(self, number: int) -> None:
        import cupy

        self._cupy, self._runtime, self.number = cupy, cupy.cuda.runtime, number
        properties = self._runtime.getDeviceProperties(number)
        self.name: str = properties["name"].decode()
        self.chip: int = 10 * properties["major"] + properties["minor"]
        self.multiprocessors: int = properties["multiProcessorCount"]
        self.total_bytes: int = properties["totalGlobalMem"]
        self.driver: int = self._runtime.driverGetVersion()
        self._kernels: dict[str, tuple[Any, tuple[int], int]] = {}

    def current(self) -> Any:
        """A context in which this is the current device. Everything below needs that."""
        return self._cupy.cuda.Device(self.number)

    def allocate(self, size: int) -> Any:
        """A block of CuPy's pool, with its address in `ptr`. It returns to the pool with its last reference."""
        try:
            return self._cupy.cuda.alloc(size)
        except self._cupy.cuda.memory.OutOfMemoryError as error:
            raise DeviceFull(f"there is no room for an array of {size:,} bytes") from error

    def allocate_pinned(self, size: int) -> np.ndarray:
        return np.frombuffer(self._cupy.cuda.alloc_pinned_memory(size), np.uint8, size)

    def free_bytes(self) -> int:
        gc.collect()
        self._cupy.get_default_memory_pool().free_all_blocks()
        return self._runtime.memGetInfo()[0]

    def pool_bytes(self) -> int:
        """What CuPy's pool holds, in use or not. Since `free_bytes` emptied it, that is the peak."""
        return self._cupy.get_default_memory_pool().total_bytes()

    def stream(self) -> Any:
        return self._cupy.cuda.get_current_stream()

    def side_stream(self) -> Any:
        return self._cupy.cuda.Stream(non_blocking=True)

    def event(self) -> Any:
        return self._cupy.cuda.Event(disable_timing=True)

    def copy(self, target: int, source: int, size: int, kind: int, stream: Any = None) -> None:
        """A copy to the host has ended when this returns. Pageable memory has been read by then, and pinned has not."""
        if size:
            stream = stream or self.stream()
            self._runtime.memcpyAsync(target, source, size, kind, stream.ptr)
            if kind == TO_HOST:
                stream.synchronize()

    def clear(self, address: int, size: int) -> None:
        self._runtime.memsetAsync(address, 0, size, self.stream().ptr)

    def launch(self, name: str, blocks: int, *arguments: Any, shared_bytes: int = 0) -> None:
        """Arguments are Python ints and floats, which CuPy passes in 64 bits, arrays on the device, and records."""
        kernel, threads, most_shared = self._kernels.get(name) or self._load(name)
        fields: list[Any] = []
        for argument in arguments:
            fields += argument if isinstance(argument, tuple) else (argument,)
        values = [getattr(field, "ptr", field) for field in fields]
        kernel((max(blocks, 1),), threads, values, shared_mem=shared_bytes or most_shared)

    def recorded(self, launching: Callable[[], None]) -> Callable[[], None]:
        """A CUDA graph, which repeats a function's launches for the price of one. They are not run now."""
        before, stream = self.stream(), self.side_stream()
        stream.begin_capture()
        try:
            stream.use()  # A `with` block would not bring back a stream that the caller chose in this way.
            launching()
        finally:
            before.use()
            graph = stream.end_capture()
        return graph.launch

    def _load(self, name: str) -> tuple[Any, tuple[int], int]:
        variant = catalogue.VARIANTS[name]
        kernel = self._cupy.RawModule(path=str(catalogue.cubin(name, self.chip))).get_function(name)
        if variant.shared_bytes:
            kernel.max_dynamic_shared_size_bytes = variant.shared_bytes
        self._kernels[name] = kernel, (variant.threads_on(self.chip),), variant.shared_bytes
        return self._kernels[name]

    def striding(self, threads: int) -> int:
        """Blocks for a kernel whose threads stride over work for this many."""
        return min(covering(threads), BLOCKS_A_MULTIPROCESSOR * self.multiprocessors)

    def filling(self, name: str, threads: int) -> int:
        """The same, but no more blocks of this kernel than run at once."""
        variant = catalogue.VARIANTS[name]
        return min(-(-threads // variant.threads_on(self.chip)), variant.resident_on(self.chip) * self.multiprocessors)

    def export(self, memory: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return self._cupy.ndarray(shape, dtype, memory)


def covering(threads: int) -> int:
    """Blocks for a kernel with a thread for each item."""
    return -(-threads // THREADS)


def device(number: int | None = None) -> Device:
    """CuPy's current device, unless one is named."""
    import cupy

    return _opened(cupy.cuda.runtime.getDevice() if number is None else number)


def device_for(place: int) -> Device:
    """For the rank with this place on its node. Ranks that each see one GPU take that."""
    import cupy

    return _opened(place % cupy.cuda.runtime.getDeviceCount())


def borrow(array: Any) -> Any:
    """A CuPy view of any library's device array. Through DLPack, the current stream waits for the array's own."""
    import cupy

    return cupy.from_dlpack(array)


_opened = functools.cache(Device)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_opened.cache_clear)


def any_opened() -> bool:
    return _opened.cache_info().currsize > 0
