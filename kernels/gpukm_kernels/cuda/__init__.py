"""Kernels for NVIDIA GPUs. Only `records` and `catalogue` can be imported without the CUDA compiler."""
