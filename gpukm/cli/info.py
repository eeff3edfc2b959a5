"""What this machine offers."""

import platform
from argparse import Namespace

import numpy as np

import gpukm
from gpukm import resources
from gpukm.cli.results import Summary


def info(args: Namespace) -> tuple[Summary, str]:
    """Show the backends and threads, and why any is unusable."""
    import numba

    from gpukm import readiness
    from gpukm_kernels import folders
    from gpukm_kernels.cpu.isa import CPU_NAME, ISA

    try:
        gpu = readiness.cuda_backend().device
        cuda = f"usable: {gpu.name} (sm_{gpu.chip}, {gpu.total_bytes / 2**30:.0f} GiB)"
    except readiness.Unusable as problem:
        cuda = f"not usable: {problem}"
    summary = {
        "gpukm": gpukm.__version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "numba": numba.__version__,
        "cpu": f"usable: {CPU_NAME}, with {ISA.name} kernels",
        "cuda": cuda,
        "threads": resources.thread_count(),
        "kernel cache": str(folders.cache_root()),
    }
    return summary, "\n".join(f"{name:<14}{value}" for name, value in summary.items())
