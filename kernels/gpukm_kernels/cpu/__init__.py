"""Serial vector kernels, which the CPU backend runs on its thread pool."""
