"""Numba kernels for gpukm. Nothing here imports from `gpukm`."""
