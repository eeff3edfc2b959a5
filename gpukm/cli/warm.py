"""Filling the kernel cache ahead of time, perhaps for another machine."""

import itertools
import os
import pickle
import re
import subprocess
import sys
from argparse import Namespace
from typing import Any

import numpy as np

import gpukm
from gpukm import fitting, methods
from gpukm.backends.cpu import blocks
from gpukm.cli.results import Summary
from gpukm.prediction import Predictor
from gpukm.settings import INITS, METRICS, Settings
from gpukm.sources import Source
from gpukm.sparse import SparseRows
from gpukm_kernels import folders
from gpukm_kernels.cpu import compiler, decimals
from gpukm_kernels.cuda import catalogue


def warm(args: Namespace) -> tuple[Summary, str]:
    """Compile every kernel now, so that a compute node need not. No GPU is needed."""
    chips = [_chip(name) for name in args.arch]
    root = folders.cache_root()
    root.mkdir(parents=True, exist_ok=True)
    if not os.access(root, os.W_OK):
        raise ValueError(f"{root} is not writable: set GPUKM_CACHE_DIR to a folder that is")
    _use_every_cpu_kernel()
    if args.cpu:
        _compile_for(args.cpu)
    for chip in chips:
        for name in catalogue.names(chip):
            catalogue.cubin(name, chip)
    targets = ["this processor", *filter(None, [args.cpu]), *args.arch]
    return {"targets": targets, "kernel cache": str(root)}, f"{root} has the kernels for {', '.join(targets)}"


def _chip(name: str) -> int:
    found = re.fullmatch(r"sm_(\d{2,3})", name)
    if not found or int(found[1]) < catalogue.OLDEST_CHIP:
        raise ValueError(f"--arch must be sm_{catalogue.OLDEST_CHIP} or later, such as sm_90, not {name!r}")
    return int(found[1])


def _use_every_cpu_kernel() -> None:
    """Each is compiled for the few kinds of array that reach it, and these jobs bring them all."""
    import scipy.sparse

    line, roles = blocks.frozen(np.array([49, 10], np.uint8)), np.zeros(1, np.int64)
    decimals.parse(line, 44, 46, roles, np.empty((1, 1)), np.empty(0, np.uint8), np.empty(2, np.int32))
    values = np.random.default_rng(0).integers(3, size=(200, 10))
    for dtype in (np.uint8, np.float16, np.float32, np.float64):
        packed = values.astype(dtype)
        for rows in (packed, np.asfortranarray(packed), packed[:, ::2]):
            for init, metric in zip(INITS * 2, np.repeat(METRICS, len(INITS)).tolist(), strict=True):
                centres = fitting.fit(Source(rows), Settings(3, init, metric=metric, backend="cpu"), 0).model.centres
                for kind in "fd":
                    Predictor(centres.astype(kind), metric, "cpu").distances(rows)
        fitting.fit(Source(packed), Settings(3, backend="cpu", scale="auto"), 0)
        fitting.fit(Source(packed[:, :2]), Settings(20, backend="cpu"), 0)
        with gpukm.limits(2, "1GB"):  # Under a limit no rows count as small, so each step is a call of its own.
            for rows in (packed, np.asfortranarray(packed), packed[::2], packed[:, :2]):
                fitting.fit(Source(rows), Settings(20, backend="cpu"), 0)
        for other, name in itertools.product((packed, values), ("euclidean", "cosine", "minkowski")):
            for x, y in ((packed, other), (other, packed), (np.tile(packed, (8, 1)), np.tile(other, (8, 1)))):
                gpukm.pairwise_distances(x, y, name, p=3, backend="cpu")
                gpukm.nearest(x, y, 2, name, p=3, backend="cpu")
        for metric in METRICS:
            sparse = SparseRows.of(scipy.sparse.csr_array(values.astype(np.promote_types(dtype, np.float32))))
            fitting.fit(Source(sparse), Settings(3, metric=metric), 0)
        wide = np.tile(packed, (1, 7))
        for kind, metric in itertools.product("fd", METRICS):
            Predictor(wide[:3].astype(kind), metric, "cpu").distances(wide)
        with gpukm.limits(n_threads=2):
            fitting.fit(Source(np.tile(wide, (100, 1))), Settings(40, "random", 1, 1, refine=False, backend="cpu"), 0)
            gpukm.nearest(wide[:2], np.tile(wide, (40, 1)), backend="cpu")
        _use_other_methods(packed)
        gpukm.silhouette_score(np.tile(packed, (16, 1)), np.tile(values[:, 0], 16), backend="cpu")


def _use_other_methods(rows: np.ndarray) -> None:
    def fit(name: str, given: np.ndarray, *arguments: Any, **options: Any) -> None:
        methods.module(name).fit(given, *arguments, **options, backend="cpu")

    for name in ("kmedians", "fuzzy", "bisecting", "pca"):
        fit(name, rows, 3)
    for linkage in ("ward", "single", "average", "centroid"):
        fit("agglomerative", np.tile(rows, (8, 1)), 3, linkage)
    for given in (rows, rows[:, :2]):
        fit("dbscan", given, 3, weights=np.ones(len(rows)))
    fit("optics", rows)
    fit("isomap", rows)
    gpukm.apriori(rows > 0, backend="cpu")


def _compile_for(cpu: str) -> None:
    """Numba has one target in a process, and the code may not run here, so another process only compiles it."""
    done = subprocess.run(
        [sys.executable, "-c", "from gpukm_kernels.cpu import compiler; compiler.compile_signatures_from_input()"],
        input=pickle.dumps(compiler.signatures()),
        env={**os.environ, "NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": ""},
        capture_output=True,
    )
    if b"not a recognized processor" in done.stderr:
        raise ValueError(f"LLVM knows no processor {cpu!r}: gpukm info on the compute node gives its name")
    if done.returncode:
        raise ValueError(f"compiling for {cpu} failed: {done.stderr.decode(errors='replace').strip()[-500:]}")
