"""A stand-in for the parts of CuPy 14.2 that gpukm calls: allocation, copies and launches.

A launch executes the kernel's real PTX on the CPU. The stand-in refuses what CuPy refuses, and is stricter where a GPU
would go silently wrong: new memory is poisoned, freed memory faults, and a copy on a side stream is put off until
something waits for it.
"""

import collections
import ctypes
import functools
import threading
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from ptx import Kernel, Memory

card = SimpleNamespace(chip=90, total=1 << 36, taken_by_others=0, used=0, peak=0, order="reversed", rewrite=None)
"""What tests may change. `rewrite(name, ptx)` plants a fault in kernels that are loaded after it is set."""
calls = collections.Counter()
"""Allocations, launches by kernel, and copies with their bytes."""
_memory, _lock = Memory(), threading.RLock()
_launches, _last_used, _streams = 0, {}, weakref.WeakValueDictionary()


class OutOfMemoryError(MemoryError):
    pass


def _release(address, size):
    with _lock:
        card.used -= size
        _memory.unmap(address)


class MemoryPointer:
    def __init__(self, array):
        with _lock:
            self.ptr, card.used = _memory.map(array), card.used + array.nbytes
            card.peak = max(card.peak, card.used)
        weakref.finalize(self, _release, self.ptr, array.nbytes)


def _alloc(size):
    if not isinstance(size, int) or size < 0:
        raise OverflowError(f"cannot allocate {size!r} bytes")
    if size > _free_and_total()[0]:
        raise OutOfMemoryError(size)
    assert _current_stream().captured is None
    calls["alloc"] += 1
    return MemoryPointer(np.full(size, 0xFF, np.uint8))


def _free_and_total():
    return card.total - card.taken_by_others - card.used, card.total


def _host(address, size):
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


class Stream:
    captured = None
    """The launches of a graph that is being recorded, which may hold nothing else."""

    def __init__(self, null=False, non_blocking=False):
        self.ptr, self.waiting, self.launches_seen = 0 if null else id(self), collections.deque(), 0
        _streams[self.ptr] = self

    def run_until(self, last):
        while last in self.waiting:
            self.waiting.popleft()()

    def wait_event(self, event):
        self.launches_seen = max(self.launches_seen, event.launches)
        event.synchronize()

    def synchronize(self):
        while self.waiting:
            self.waiting.popleft()()

    def use(self):
        _local.stream = self

    def begin_capture(self):
        assert self.ptr, "the null stream cannot be captured"
        self.captured = []

    def end_capture(self):
        launches, self.captured = self.captured, None
        return SimpleNamespace(launch=lambda: [launch() for launch in launches])


class Event:
    def __init__(self, block=False, disable_timing=False):
        self.launches, self._stream, self._last = 0, None, None

    def record(self, stream):
        self.launches, self._stream = _launches if stream is _current_stream() else stream.launches_seen, stream
        self._last = stream.waiting[-1] if stream.waiting else None

    def synchronize(self):
        if self._stream:
            self._stream.run_until(self._last)


_null_stream, _local = Stream(null=True), threading.local()


def _current_stream():
    return getattr(_local, "stream", _null_stream)


def _memcpy(target, source, size, kind, stream):
    def copy():
        to = _host(target, size) if kind == 2 else _memory.span(target, size)
        to[:] = _host(source, size) if kind == 1 else _memory.span(source, size)

    assert _current_stream().captured is None
    calls[name := {1: "to device", 2: "to host", 3: "on device"}[kind]] += 1
    calls[f"bytes {name}"] += size
    if stream == _current_stream().ptr:
        return copy()
    if _last_used.get(target >> 40, 0) > _streams[stream].launches_seen:
        raise AssertionError("a side stream writes to memory that a kernel may still be using")
    return _streams[stream].waiting.append(copy)


def _memset(address, value, size, stream):
    assert _current_stream().captured is None
    _memory.span(address, size)[:] = value


def _argument(value):
    if isinstance(value, ndarray):
        return np.int64(value.data.ptr)
    if isinstance(value, np.ndarray):
        raise TypeError(f"You are trying to pass a numpy.ndarray of shape {value.shape} as a kernel parameter")
    if isinstance(value, np.generic):
        return value
    if type(value) not in (bool, int, float):
        raise TypeError(f"Unsupported type {type(value)}")
    return {bool: np.bool_, int: np.int64, float: np.float64}[type(value)](value)


_translated = functools.cache(Kernel)


class RawKernel:
    def __init__(self, ptx, name):
        self._name, self._kernel = name, _translated(ptx, name)
        self.max_dynamic_shared_size_bytes = None

    def __call__(self, grid, block, args, *, shared_mem=0):
        if not (isinstance(grid, tuple) and isinstance(block, tuple)):
            raise TypeError("grid and block must be tuples")
        launch = functools.partial(self._launch, grid, block, [_argument(value) for value in args], shared_mem)
        return launch() if (captured := _current_stream().captured) is None else captured.append(launch)

    def _launch(self, grid, block, values, shared_mem):
        global _launches
        with _lock:
            calls[self._name] += 1
            _launches += 1
            _last_used.update((int(value) >> 40, _launches) for value in values if value.dtype == np.int64)
            self._kernel.max_dynamic_shared_size_bytes = self.max_dynamic_shared_size_bytes
            self._kernel(_memory, grid, block, values, shared_mem=shared_mem, order=card.order)


class RawModule:
    def __init__(self, *, path):
        if not isinstance(path, str):
            raise TypeError("path must be a str")
        self._path = Path(path)

    def get_function(self, name):
        ptx = self._path.with_suffix(".ptx").read_text()
        if not self._path.read_bytes().startswith(b"\x7fELF") or f".target sm_{card.chip}\n" not in ptx:
            raise RuntimeError("CUDA_ERROR_NO_BINARY_FOR_GPU")
        return RawKernel(card.rewrite(name, ptx) if card.rewrite else ptx, name)


class Device:
    def __init__(self, number):
        self.id = number

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


class ndarray:
    """It can be sliced and transposed, and has no arithmetic."""

    device = Device(0)

    def __init__(self, shape, dtype, memptr):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        self._memptr, self._whole = memptr, _memory.span(memptr.ptr, size)
        self._show(self._whole.view(dtype).reshape(shape))

    def _show(self, view):
        self._view, self.shape, self.dtype, self.strides = view, view.shape, view.dtype, view.strides
        self.data = SimpleNamespace(ptr=self._memptr.ptr + view.ctypes.data - self._whole.ctypes.data)
        return self

    def _viewing(self, view):
        return ndarray(self._whole.shape, np.uint8, self._memptr)._show(view)

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, slices):
        return self._viewing(self._view[slices])

    @property
    def T(self):
        return self._viewing(self._view.T)

    def get(self):
        return self._view.copy()

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream=None, max_version=None, copy=None):
        return self


def asarray(values):
    """Zeros stay untouched pages, so that a huge array costs nothing."""
    values = np.ascontiguousarray(values)
    return ndarray(values.shape, values.dtype, MemoryPointer(values if values.nbytes > 1 << 31 else values.copy()))


def from_dlpack(array):
    if array.__dlpack_device__()[0] == 1:
        raise TypeError("CPU arrays cannot be directly imported to CuPy")
    return array.__dlpack__(stream=_current_stream().ptr or 1, max_version=(1, 0), copy=None)


def get_default_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda: setattr(card, "peak", card.used), total_bytes=lambda: card.peak)


cuda = SimpleNamespace(
    Device=Device,
    Event=Event,
    Stream=Stream,
    alloc=_alloc,
    alloc_pinned_memory=lambda size: bytearray(size + 512),
    get_current_stream=_current_stream,
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=SimpleNamespace(
        driverGetVersion=lambda: 13000,
        getDevice=lambda: 0,
        getDeviceCount=lambda: 2,
        getDeviceProperties=lambda _: {
            "name": b"PTX on a CPU",
            "major": card.chip // 10,
            "minor": card.chip % 10,
            "multiProcessorCount": 1,
            "totalGlobalMem": card.total,
        },
        memGetInfo=_free_and_total,
        memcpyAsync=_memcpy,
        memsetAsync=_memset,
    ),
)
