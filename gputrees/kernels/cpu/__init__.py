"""The CPU backend: `nogil` Numba kernels on a pool of threads."""
