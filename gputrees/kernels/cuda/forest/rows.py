"""Reading rows. Arrays are indexed flat and by 32 bits, which takes the fewest instructions.

An `index` counts through both of the arena's buffers, as those of a `RowRange` and a `Segment` do.

Numba widens all integer arithmetic to 64 bits. Here and in the kernels, a cast to `int32` lets the
compiler narrow it again, and an unsigned index spares the test for a negative one.
"""

from numba import int32, int64, uint32

from gputrees.kernels.cuda.compiler import device_function
from gputrees.kernels.layout.forest import Arena, ForestContext
from gputrees.kernels.rules.forest_nodes import row_in


@device_function
def sample_at(arena: Arena, index: int) -> int:
    """A row's number and weight."""
    return arena.samples.flat[int64(uint32(index))]


@device_function
def target_at(arena: Arena, index: int) -> float:
    """A row's first target."""
    return arena.targets.flat[int64(uint32(index))]


@device_function
def output_at(context: ForestContext, arena: Arena, index: int, sample: int, output: int) -> float:
    """A row's target for any output."""
    if context.params.n_outputs == 1:
        return target_at(arena, index)
    return context.outputs[row_in(sample), uint32(output)]


@device_function
def bin_at(context: ForestContext, sample: int, feature: int) -> int:
    """A row's bin."""
    by_row = context.binned.by_row
    return int32(by_row.flat[row_in(sample) * uint32(by_row.shape[1]) + uint32(feature)])


@device_function
def copy_row(arena: Arena, index: int, new_index: int) -> None:
    """Copy a row within the arena."""
    sample, target = sample_at(arena, index), target_at(arena, index)
    arena.samples.flat[int64(uint32(new_index))] = sample
    arena.targets.flat[int64(uint32(new_index))] = target
