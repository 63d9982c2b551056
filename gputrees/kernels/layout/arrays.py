"""The types of the arrays that kernels take."""

from typing import Any

Array = Any  # NumPy on the CPU backend; CuPy or a Numba view of it on the CUDA backend
Record = Any  # one element of an array with a dtype from this module


def divide_up(total: int, size: int) -> int:
    return -(-total // size)
