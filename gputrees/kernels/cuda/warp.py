"""Reductions and scans over a warp or a block. Every thread must call them together."""

import numpy as np
from numba import int64, uint32

from gputrees.kernels.cuda.compiler import THREADS, copied_into_caller, cuda, device_function
from gputrees.kernels.rules.primitives import ScalarOrVector

LANES = 32
ALL_LANES = 0xFFFFFFFF
MOST_WARPS = THREADS // LANES


@device_function
def lane_id() -> int:
    return int64(cuda.threadIdx.x) & (LANES - 1)


@device_function
def warp_id() -> int:
    return int64(cuda.threadIdx.x) >> 5


@device_function
def warps_in_block() -> int:
    return int64(cuda.blockDim.x) >> 5


@device_function
def ballot(condition: bool) -> int:
    return int64(uint32(cuda.ballot_sync(ALL_LANES, condition)))


@device_function
def count_lanes(mask: int) -> int:
    return int64(cuda.popc(uint32(mask)))


@device_function
def count_lower_lanes(mask: int) -> int:
    return count_lanes(mask & cuda.lanemask_lt())


@device_function
def from_first_lane(value: ScalarOrVector) -> ScalarOrVector:
    return cuda.shfl_sync(ALL_LANES, value, 0)


@device_function
def warp_max(value: ScalarOrVector) -> ScalarOrVector:
    for step in (16, 8, 4, 2, 1):
        value = max(value, cuda.shfl_xor_sync(ALL_LANES, value, step))
    return value


@device_function
def warp_sum(value: int) -> int:
    for step in (16, 8, 4, 2, 1):
        value += cuda.shfl_xor_sync(ALL_LANES, value, step)
    return value


@device_function
def sum_of_lower_lanes(value: int) -> int:
    total = value
    for step in (1, 2, 4, 8, 16):
        lower = cuda.shfl_up_sync(ALL_LANES, total, step)
        total += lower if lane_id() >= step else 0
    return total - value


@device_function
def _share_between_warps(partials: ScalarOrVector, value: ScalarOrVector) -> None:
    cuda.syncthreads()  # the last reduction may still be reading
    if lane_id() == 0:
        partials[warp_id()] = value
    cuda.syncthreads()


@copied_into_caller
def block_max(value: ScalarOrVector) -> ScalarOrVector:
    partials = cuda.shared.array(MOST_WARPS, type(value))
    _share_between_warps(partials, warp_max(value))
    for warp in range(warps_in_block()):
        value = max(value, partials[warp])
    return value


@copied_into_caller
def block_sum(value: int) -> int:
    partials = cuda.shared.array(MOST_WARPS, np.int64)
    _share_between_warps(partials, warp_sum(value))
    total = 0
    for warp in range(warps_in_block()):
        total += partials[warp]
    return total
