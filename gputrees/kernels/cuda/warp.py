"""Reductions and scans over a warp or a block. Every thread must call them together.

A *lane group* is a run of `width` lanes that starts at a multiple of `width`, a power of two.
Values keep their type, so that an int32 costs one shuffle and not two.
"""

import numpy as np
from numba import int64, uint32

from gputrees.kernels.cuda.compiler import copied_into_caller, cuda, device_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.rules.primitives import ScalarOrVector

LANES = 32
ALL_LANES = 0xFFFFFFFF
MOST_WARPS = 32  # in a block


@device_function
def thread_index() -> int:
    """This thread's number in a grid of one dimension."""
    return int64(uint32(cuda.blockIdx.x)) * cuda.blockDim.x + cuda.threadIdx.x


@device_function
def lane_id() -> int:
    """This thread's number in its warp."""
    return int64(cuda.threadIdx.x) & (LANES - 1)


@device_function
def warp_id() -> int:
    """This warp's number in its block."""
    return int64(uint32(cuda.threadIdx.x)) >> 5


@device_function
def warps_in_block() -> int:
    """How many warps the block has."""
    return int64(cuda.blockDim.x) >> 5


@device_function
def ballot(condition: bool) -> int:
    """A bit for each lane whose condition holds."""
    return int64(uint32(cuda.ballot_sync(ALL_LANES, condition)))


@device_function
def count_lanes(mask: int) -> int:
    """How many bits of a ballot are set."""
    return int64(cuda.popc(uint32(mask)))


@device_function
def count_lower_lanes(mask: int) -> int:
    """How many bits of a ballot are set below this lane's."""
    return count_lanes(mask & cuda.lanemask_lt())


@device_function
def highest_lane(mask: int) -> int:
    """The last lane of a ballot that is not empty."""
    return int64(uint32(cuda.clz(uint32(mask)) ^ (LANES - 1)))


@device_function
def from_lane(value: ScalarOrVector, lane: int) -> ScalarOrVector:
    """The value that `lane` holds."""
    return cuda.shfl_sync(ALL_LANES, value, lane)


@device_function
def from_first_lane(value: ScalarOrVector) -> ScalarOrVector:
    """The value that lane 0 holds."""
    return from_lane(value, 0)


@device_function
def group_mask(width: int) -> int:
    """A bit for each lane of this lane's group."""
    return int64(uint32(((1 << width) - 1) << (lane_id() & -width)))


@device_function
def group_max(value: ScalarOrVector, width: int) -> ScalarOrVector:
    """The greatest value in this lane's group."""
    for step in (16, 8, 4, 2, 1):
        if step < width:
            value = max(value, cuda.shfl_xor_sync(ALL_LANES, value, step))
    return value


@device_function
def group_min(value: ScalarOrVector, width: int) -> ScalarOrVector:
    """The least value in this lane's group."""
    for step in (16, 8, 4, 2, 1):
        if step < width:
            value = min(value, cuda.shfl_xor_sync(ALL_LANES, value, step))
    return value


@device_function
def group_sum(value: ScalarOrVector, width: int) -> ScalarOrVector:
    """The sum over this lane's group."""
    for step in (16, 8, 4, 2, 1):
        if step < width:
            value = type(value)(value + cuda.shfl_xor_sync(ALL_LANES, value, step))
    return value


@device_function
def warp_max(value: ScalarOrVector) -> ScalarOrVector:
    """The greatest value in the warp."""
    return group_max(value, LANES)


@device_function
def warp_min(value: ScalarOrVector) -> ScalarOrVector:
    """The least value in the warp."""
    return group_min(value, LANES)


@device_function
def warp_sum(value: int) -> int:
    """The sum over the warp."""
    return group_sum(value, LANES)


@device_function
def inclusive_sum(value: int) -> int:
    """The sum over the lanes up to and including this one."""
    for step in (1, 2, 4, 8, 16):
        lower = cuda.shfl_up_sync(ALL_LANES, value, step)
        if lane_id() >= step:
            value = type(value)(value + lower)
    return value


@device_function
def _exchange_between_warps(partials: Array, value: ScalarOrVector) -> None:
    cuda.syncthreads()  # the last reduction may still be reading
    if lane_id() == 0:
        partials[warp_id()] = value
    cuda.syncthreads()


@copied_into_caller
def block_max(value: ScalarOrVector) -> ScalarOrVector:
    """The greatest value in the block."""
    partials = cuda.shared.array(MOST_WARPS, type(value))
    _exchange_between_warps(partials, warp_max(value))
    for warp in range(warps_in_block()):
        value = max(value, partials[warp])
    return value


@copied_into_caller
def block_sum(value: int) -> int:
    """The sum over the block."""
    partials = cuda.shared.array(MOST_WARPS, np.int64)
    _exchange_between_warps(partials, warp_sum(value))
    total = 0
    for warp in range(warps_in_block()):
        total += partials[warp]
    return total
