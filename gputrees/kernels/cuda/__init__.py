"""The CUDA backend: Numba kernels on CuPy memory. Only `probe` may be imported without them."""
