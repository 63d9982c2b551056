"""The positions of the set bits of a byte, with which a vector is compressed."""

import numpy as np

from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.rules.primitives import ScalarOrVector

_SET_BITS = np.array(
    [sorted(range(8), key=lambda bit: not byte >> bit & 1) for byte in range(256)], np.uint16
).ravel()


@inline_function
def set_bits(byte: int) -> ScalarOrVector:
    """The positions of a byte's set bits, followed by those of the others."""
    return vector.load(_SET_BITS, byte << 3)
