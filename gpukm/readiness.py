"""Whether the CUDA backend can be used here, and how to fix it if not.

The backend has been verified by executing its code on a CPU, but not yet on a card. So its first use on each machine
is a few small fits, whose every bit is compared with the CPU's.
"""

import contextlib
import functools
import hashlib
import platform
import threading
from collections.abc import Callable

import numpy as np

from gpukm import resources
from gpukm.backends.cpu import CpuBackend
from gpukm.backends.cuda import CudaBackend, arrays, device
from gpukm.backends.seam import Backend, Measure
from gpukm.dataset import Dataset
from gpukm.lloyd import Run, converge, lloyd
from gpukm.partition import Partition
from gpukm.progress import Progress
from gpukm.randomness import Stream
from gpukm.seeding import kmeans_plus_plus, random_partition
from gpukm.sources import PLAIN, Array, Source, Space
from gpukm_kernels import folders
from gpukm_kernels.cuda import catalogue
from gpukm_kernels.scalar import metrics as parts

_TRIALS = [
    # Rows, columns, centres, dtype, cosine. Between them they reach every kernel that a fit can.
    (700, 3, 40, "float32", False),
    (500, 21, 9, "uint8", False),
    (300, 40, 33, "float32", False),
    (400, 70, 70, "float64", True),
    (900, 40, 520, "float32", False),
]
_verdicts: dict[device.Device, "Unusable | None"] = {}
_deciding = threading.Lock()


class Unusable(Exception):
    def __init__(self, cause: str, absent: bool = False) -> None:
        super().__init__(cause)
        self.absent = absent
        """The machine has no GPU or no CuPy, which is no fault."""


def cuda_backend(number: int | None = None) -> CudaBackend:
    """On this device, or else this rank's own or CuPy's current one. Raises `Unusable`."""
    try:
        place = resources.place()
        gpu = device.device_for(place.rank) if number is None and place.ranks > 1 else device.device(number)
    except ModuleNotFoundError as error:
        raise Unusable(f"{error.name} is not installed: {device.INSTALLING}", absent=True) from error
    except Exception as error:  # A broken CuPy or driver raises many kinds.
        cause = " ".join(str(error).split())
        fix = "check that nvidia-smi shows a GPU, and a CUDA version no older than CuPy's"
        raise Unusable(f"CuPy cannot reach a GPU ({cause}): {fix}", absent=True) from error
    if gpu.chip < catalogue.OLDEST_CHIP:
        raise Unusable(f"{gpu.name} has compute capability {gpu.chip / 10}, and 7.5 is the oldest supported")
    with _deciding:
        if gpu not in _verdicts:
            _verdicts[gpu] = _examine(gpu)
    if problem := _verdicts[gpu]:
        raise Unusable(str(problem))  # The kept one would gather every caller's frames, and so their data.
    return CudaBackend(gpu)


def _examine(gpu: device.Device) -> Unusable | None:
    machine = hashlib.sha256(repr((platform.node(), gpu.name, gpu.driver)).encode()).hexdigest()[:16]
    mark = catalogue.folder(gpu.chip) / f"passed-{machine}"
    if mark.exists():
        return None
    with resources.unlimited_memory():
        expected, backend = _trial_results(CpuBackend(), np.asarray), CudaBackend(gpu)
        try:
            found = backend.run(lambda: _trial_results(backend, functools.partial(arrays.upload, gpu)))
        except (catalogue.NoCompiler, MemoryError) as error:
            raise Unusable(str(error)) from error  # Either may pass, so neither is a verdict.
        except Exception as error:
            return Unusable(f"its kernels, in {mark.parent}, fail on {gpu.name}: {error}")
    if found != expected:
        return Unusable(f"on {gpu.name} its results differ from the CPU's, which is a fault in gpukm: please report it")
    with contextlib.suppress(OSError):
        folders.publish(mark, b"")
    return None


def _trial_results(backend: Backend, carry: Callable[[Array], Array]) -> list[object]:
    """`carry` puts rows where the backend keeps its own."""
    results: list[object] = []
    for n, d, k, dtype, cosine in _TRIALS:
        rng, stream, quiet = np.random.default_rng(d), Stream(d), Progress(False)
        values = (rng.integers(4, size=(n, d)) + rng.random((n, d)) * (rng.random((n, 1)) < 0.5)).astype(dtype)
        values[0] = 0
        source = Source(values if dtype == "uint8" else carry(values), rng.random(n) if cosine else None)
        table = np.tile([[1.0], [0.0], [0.7], [-1.0], [1.5]], d) if cosine else None
        data = Dataset(source, Space.of(values.dtype, "cosine" if cosine else "euclidean", table), k, backend)
        partition = Partition(data, (kmeans_plus_plus if k < 100 else random_partition)(data, k, stream, quiet))
        results += [shifts.tobytes() for shifts in lloyd(partition, 2)]
        list(converge({Run(partition.centres): partition}, 2, 0, watched=backend.name == "cpu"))
        points = backend.convert(carry(values[:9]), data.space)
        found = [partition.centres, partition.all_labels(None), backend.distances(points, partition.centres)]
        results += [*(np.asarray(array).tobytes() for array in found), partition.sse(), backend.largest(points)]
        results += _pair_results(backend, values[:70], np.float32 if dtype == "float32" else np.float64)
    return [*results, *_algebra_results(backend)]


def _pair_results(backend: Backend, values: Array, dtype: type[np.floating]) -> list[bytes]:
    """On small whole numbers, whose sums are exact, so that processors with no fused multiply-add agree too."""
    values, (n, d), found = np.floor(values), values.shape, []
    for form, formula in (
        (parts.AS_GIVEN, parts.Formula(parts.PRODUCT, parts.ROOT, 1.0, 0.1, 1e-30)),
        (parts.PRESENCE, parts.Formula(parts.MAGNITUDE, parts.QUOTIENT, 1.0, 0.0, 0.0)),
        (parts.AS_GIVEN, parts.Formula(parts.POWER, parts.QUOTIENT, 2.5, 0.0, 0.0)),
    ):
        measure = Measure(form, formula, np.zeros(d + bool(form)), np.float64 if formula.term == parts.POWER else dtype)
        distances, notes = backend.strip(values, measure).distances(values), backend.own(np.zeros((n, 3)))
        found.append(np.array(distances))
        if form:
            segments = np.array([[9, 0, 9], [n, 1, 0]])
            backend.fold(distances, segments, backend.zero_labels(n), notes)
            found += [notes, backend.sum_down(distances, segments)]
    keys, ids = backend.own(np.full((n, 1), np.inf)), backend.own(np.zeros((n, 1), np.int64))
    squares = Measure(parts.AS_GIVEN, parts.Formula(parts.SQUARE, parts.QUOTIENT, 1.0, 0.0, 1e-30), np.zeros(d), dtype)
    backend.search(values[:9] + 1, np.arange(9), squares, n)(values, keys, ids)
    found.append(np.unpackbits(backend.marker(values[:64], squares, 2.0 * d)(values).view(np.uint8)))
    return [np.asarray(array).tobytes() for array in (*found, keys, ids)]


def _algebra_results(backend: Backend) -> list[bytes]:
    """On small whole numbers too."""
    rng = np.random.default_rng(0)
    rows = backend.convert(backend.own(rng.integers(9, size=(300, 5)).astype(np.float64)), PLAIN)
    centred, bitsets = backend.centred(rows, np.ones(5), np.float64), backend.own(rng.integers(1 << 62, size=(4, 32)))
    shares = backend.memberships(backend.distances(rows, np.eye(3, 5)), 1.7, True, None)
    counts = backend.count_common(bitsets, np.array([[0, 1], [1, 3]], np.int32))
    return [np.asarray(array).tobytes() for array in (backend.multiply(centred.T, centred), shares, counts)]
