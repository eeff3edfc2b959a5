"""Files that hold an array of rows: .npy, .npz, HDF5, .fvecs and .bvecs."""

import contextlib
import math
import threading
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from gpukm import checks
from gpukm.lazy import CHUNK_BYTES, Part
from gpukm.reading.storage import File
from gpukm.sources import Array
from gpukm.sparse import SparseRows


class Stored(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    part: Part
    is_slow: bool = False
    """It is compressed or the like, and should be read only once, in order."""

    @property
    def ndim(self) -> int:
        return len(self.shape)


def open_array(file: File, kind: str, key: str | None) -> Stored | SparseRows:
    stored = OPENERS[kind](file, key)
    if stored.dtype.kind not in "biuf":
        raise checks.NotNumbers(f"{file} must hold real numbers, not values of dtype {stored.dtype}")
    if stored.shape[:1] != (0,) or stored.ndim != 2:
        checks.check_shape(stored, str(file))
    return stored


def _header(file: File, stream: IO[bytes], size: int) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        major, _ = np.lib.format.read_magic(stream)
        header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        shape, is_fortran, dtype = header(stream)
    except Exception as error:
        cause = "it has no .npy header" if "magic" in str(error) else error
        raise ValueError(f"{file} is not a readable .npy array of numbers: {cause}") from error
    extra = 0 if dtype.hasobject else size - stream.tell() - math.prod(shape) * dtype.itemsize
    if extra > 0:
        raise ValueError(f"{file} has {extra:,} bytes after its first array: save all the rows as one array")
    if extra < 0 or min(shape, default=0) < 0:
        raise ValueError(f"{file} is not a readable .npy array of numbers: it is truncated")
    return shape, is_fortran and min(shape, default=0) > 1, dtype


def mapped(path: Path) -> Array:
    """An .npy array of any shape and dtype, mapped into memory."""
    file = File(path)
    with path.open("rb") as stream:
        if _header(file, stream, file.size)[2].hasobject:
            raise ValueError(f"{file} is not a readable .npy array of numbers: it holds Python objects")
    return np.load(path, "r")


def _npy(file: File, _: str | None) -> Stored:
    with file.path.open("rb") as stream:
        (shape, is_fortran, dtype), offset = _header(file, stream, file.size), stream.tell()

    def by_rows(start: int, stop: int) -> Array:
        return file.read(offset + start * shape[1] * dtype.itemsize, (stop - start, shape[1]), dtype)

    def by_columns(start: int, stop: int) -> Array:
        places = (offset + (column * shape[0] + start) * dtype.itemsize for column in range(shape[1]))
        return np.array([file.read(place, (stop - start,), dtype) for place in places]).T

    def fill(start: int, out: Array) -> bool:
        if fits := out.dtype == dtype:
            file.fill(offset + start * shape[1] * dtype.itemsize, out)
        return bool(fits)

    n = math.prod(shape[:1])
    return Stored(shape, dtype, Part(n, by_columns) if is_fortran else Part(n, by_rows, fill=fill), is_fortran)


def _vecs(dtype: str) -> Callable[[File, str | None], Stored]:
    def opener(file: File, _: str | None) -> Stored:
        d = int(file.read(0, (1,), "<i4")[0]) if file.size >= 4 else 0
        if not 0 < d <= checks.MOST_COLUMNS:
            raise ValueError(f"{file} gives its vectors {d:,} columns, and they may have 1 to {checks.MOST_COLUMNS:,}")
        record = np.dtype([("d", "<i4"), ("values", dtype, (d,))])
        n, extra = divmod(file.size, record.itemsize)
        if extra:
            raise ValueError(
                f"{file} is truncated: it has {extra:,} bytes after its last whole vector of {d:,} columns"
            )

        def read(start: int, stop: int) -> Array:
            records = file.read(start * record.itemsize, (stop - start,), record)
            if len(odd := np.flatnonzero(records["d"] != d)):
                raise ValueError(
                    f"{file} is damaged: vector {start + odd[0]:,} does not have the first one's {d} columns"
                )
            return records["values"]

        return Stored((n, d), np.dtype(dtype), Part(n, read))

    return opener


@contextlib.contextmanager
def _naming(file: File, kind: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        file.check()
        raise ValueError(f"{file} is truncated, damaged or not {kind}: {error}") from error


def _chosen(file: File, shapes: dict[str, tuple[int, ...]], key: str | None) -> str:
    matrices = [name for name, shape in shapes.items() if len(shape) == 2]
    if (name := key.lstrip("/") if key else matrices[0] if len(matrices) == 1 else None) not in shapes:
        listed = ", ".join(f"{name} {shape}" for name, shape in list(shapes.items())[:20]) or "no array"
        raise ValueError(f"{file} holds {listed}: name the array of rows with --key")
    return name


def _npz(file: File, key: str | None) -> Stored | SparseRows:
    with _naming(file, "an .npz file"):
        archive = zipfile.ZipFile(file.path)
        members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
        if {"format", "shape", "data"} <= set(members) and not key:
            import scipy.sparse

            with archive:
                return SparseRows.of(scipy.sparse.load_npz(file.path))
        try:
            shapes = {}
            for name, info in members.items():
                with archive.open(info) as stream:
                    shapes[name] = _header(file, stream, info.file_size)[0]
            info = members[_chosen(file, shapes, key)]
            stream = archive.open(info)
        finally:
            archive.close()  # The open member keeps the file.
        (shape, is_fortran, dtype), offset = _header(file, stream, info.file_size), stream.tell()
    lock = threading.Lock()
    whole: list[Array] = []

    def read(start: int, stop: int) -> Array:
        with lock, _naming(file, "an .npz file"):
            if is_fortran:
                whole.extend([] if whole else [np.frombuffer(stream.read(), dtype).reshape(shape, order="F")])
                return whole[0][start:stop]
            stream.seek(offset + start * shape[1] * dtype.itemsize)
            return np.frombuffer(stream.read((stop - start) * shape[1] * dtype.itemsize), dtype).reshape(-1, shape[1])

    weakref.finalize(read, stream.close)
    return Stored(shape, dtype, Part(math.prod(shape[:1]), read, CHUNK_BYTES), is_slow=True)


def _hdf5(file: File, key: str | None) -> Stored:
    try:
        import h5py
    except ImportError as error:
        raise ValueError(f'reading {file} needs h5py: in a clone of gpukm, run pip install ".[hdf5]"') from error
    with _naming(file, "an HDF5 file"):
        root, shapes = h5py.File(file.path, "r", locking=False), {}
        root.visititems(lambda name, item: shapes.update({name: item.shape or ()} if hasattr(item, "shape") else {}))
        dataset = root[_chosen(file, shapes, key)]

    def read(start: int, stop: int) -> Array:
        with _naming(file, "an HDF5 file"):
            rows = dataset[start:stop]
        file.check()
        return rows

    return Stored(dataset.shape, dataset.dtype, Part(math.prod(dataset.shape[:1]), read), dataset.chunks is not None)


OPENERS: dict[str, Callable[[File, str | None], Stored | SparseRows]] = {
    ".npy": _npy,
    ".npz": _npz,
    ".h5": _hdf5,
    ".hdf5": _hdf5,
    ".fvecs": _vecs("<f4"),
    ".bvecs": _vecs("u1"),
}
