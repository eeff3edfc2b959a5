"""Building a translated kernel, and launching it on checked memory."""

import collections
import ctypes
import functools
import hashlib
import math
import os
import platform
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from gpukm_kernels import folders

from .translation import FIRST_REGION, Translation, UnsupportedPtxError

_FLAGS = "-std=gnu++17 -O1 -ftree-vectorize -march=native -shared -fPIC -fwrapv -fno-strict-aliasing -ffp-contract=off"
_FLAGS += " -frounding-math -fno-trapping-math -fvisibility-inlines-hidden"


class KernelError(Exception):
    """The kernel did something that is an error, or undefined, on a GPU."""


class Memory:
    """Arrays at addresses so far apart that a stray access cannot land in another."""

    REGIONS, KEPT_FOR_KERNELS, START = 1 << 14, 128, 1 << 39

    def __init__(self):
        self.table = np.zeros((self.REGIONS, 4), np.uint64)
        self._free = collections.deque(range(self.KEPT_FOR_KERNELS, self.REGIONS))
        self._arrays = {}

    def map(self, array):
        """The address of a contiguous array."""
        region = self._free.popleft()
        self._arrays[region] = array
        self.table[region] = array.ctypes.data, self.START, array.nbytes, array.flags.writeable
        return (region << 40) + self.START

    def unmap(self, address):
        region = address >> 40
        del self._arrays[region]
        self.table[region] = 0
        self._free.append(region)

    def span(self, address, size):
        """The bytes at an address."""
        array, start = self._arrays.get(address >> 40), address % (1 << 40) - self.START
        if array is None or not 0 <= start <= array.nbytes - size:
            raise KernelError(f"{size} bytes at {address:#x} are not in one live allocation")
        return array.reshape(-1).view(np.uint8)[start : start + size]


@functools.cache
def _build(source):
    here = Path(__file__).parent
    setting = source + (here / "runtime.h").read_text() + _FLAGS + platform.node()
    library = folders.cache_root() / "ptx-on-cpu" / f"{hashlib.sha256(setting.encode()).hexdigest()[:24]}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory() as folder:
            command = [os.environ.get("CXX", "c++"), "-xc++", "-", "-o", f"{folder}/out", *_FLAGS.split(), f"-I{here}"]
            done = subprocess.run(command, input=source, capture_output=True, text=True)
            if done.returncode:
                raise UnsupportedPtxError(f"the translation did not compile:\n{done.stderr[:2000]}")
            folders.publish(library, Path(folder, "out").read_bytes())
    return ctypes.CDLL(str(library))


class Kernel:
    """One entry of a PTX module, compiled for the CPU."""

    def __init__(self, ptx, name=None):
        self.max_dynamic_shared_size_bytes = None  # The opt-in above 48 KiB.
        self._lines = ptx.split("\n")
        self._layout = Translation(ptx, name)
        self._run = _build(self._layout.source).run
        self._run.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_uint64]

    def __call__(
        self, memory, grid, block, args, *, shared_mem=0, order="forward", check_shared=True, max_branches=10**8
    ):
        """Launch the kernel on NumPy scalars, and wait for it. One thread at a time may use a memory.

        `order` is that of blocks, warps and lanes: "forward", "reversed", or an integer that seeds a shuffle.
        `check_shared=False` allows races and lets unwritten shared memory read as NaN.
        `max_branches` bounds each thread, so that an endless loop raises.
        """
        layout = self._layout
        self._check_shape(grid, block, shared_mem)
        if len(args) != layout.parameter_count:
            raise TypeError(f"expected {layout.parameter_count} arguments, got {len(args)}")
        for i, (value, parameter) in enumerate(zip(args, layout.variables, strict=False)):
            if (value.itemsize, value.dtype.kind == "f") != (parameter.itemsize, parameter.dtype.kind == "f"):
                raise TypeError(f"argument {i} is {value.dtype}, and the kernel reads {parameter.dtype}")
            parameter[0] = value.view(parameter.dtype)
        table = memory.table
        table[FIRST_REGION : FIRST_REGION + len(layout.variables)] = self._regions
        extents = np.array([*layout.extents, (layout.dynamic_start, layout.dynamic_start + shared_mem)], np.uint64)
        code = ["forward", "reversed"].index(order) if isinstance(order, str) else order + 2
        fields = [*(*grid, 1, 1)[:3], *(*block, 1, 1)[:3], shared_mem, layout.local_size, code]
        fields += [check_shared, max_branches, len(table), len(extents)]
        request = np.array([*fields, table.ctypes.data, extents.ctypes.data], np.uint64)
        message = ctypes.create_string_buffer(256)
        if line := self._run(request.ctypes.data, message, len(message)):
            statement = " ".join(self._lines[line - 1].split())
            raise KernelError(f"{message.value.decode()}, line {line}: {statement}")

    @functools.cached_property
    def _regions(self):
        return np.array([(v.ctypes.data, 0, v.nbytes, 1) for v in self._layout.variables], np.uint64)

    def _check_shape(self, grid, block, shared_mem):
        threads, limits = math.prod(block), self._layout.thread_limits
        if min(*grid, *block) < 1 or max(grid[1:], default=1) > 65535:
            raise ValueError(f"invalid grid {grid} or block {block}")
        if threads > limits.get("maxntid", 1024) or threads != limits.get("reqntid", threads):
            raise ValueError(f"block {block} is outside the launch bounds {limits}")
        static = sum(end - start for start, end in self._layout.extents)
        if not 0 <= shared_mem <= (self.max_dynamic_shared_size_bytes or 48 * 1024 - static):
            raise ValueError(f"{shared_mem} shared bytes need max_dynamic_shared_size_bytes")
