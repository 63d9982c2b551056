"""Arrays of counter-based random numbers, which stay the same under every version of NumPy."""

from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import BoolArray, Float64Array, Int64Array
from gputrees.kernels.rules.primitives import to_int64
from gputrees.kernels.rules.random import random_fraction


@cpu_kernel
def write_fractions(seed: int, out: Float64Array) -> None:
    """Fill `out` with numbers that are uniform in [0, 1)."""
    for counter in range(out.size):
        out[counter] = random_fraction(seed, counter)


@cpu_kernel
def write_subset(seed: int, is_drawn: BoolArray, out: Int64Array) -> None:
    """Fill `out` with distinct indices into `is_drawn`, by Floyd's algorithm.

    `is_drawn` is scratch, which is all False before and after.
    """
    for counter in range(out.size):
        last = is_drawn.size - out.size + counter
        index = to_int64(random_fraction(seed, counter) * (last + 1))
        out[counter] = last if is_drawn[index] else index
        is_drawn[out[counter]] = True
    for counter in range(out.size):
        is_drawn[out[counter]] = False
