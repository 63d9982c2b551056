"""Moving finished trees from their scattered positions in an arena into compact arrays.

`counts[SPLITS or LEAF_VALUES, position]` is the cumulative sum of `Arena.used`. `tree_start` is the
first position of a tree, which always holds its header and a leaf value.
"""

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Int32Array
from gputrees.kernels.layout.forest import LEAF_VALUES, SPLITS, Arena
from gputrees.kernels.layout.trees import Trees
from gputrees.kernels.rules.primitives import select


@inline_function
def _compact_child(counts: Int32Array, tree_start: int, child: int) -> int:
    is_leaf = child < 0
    kind = select(is_leaf, LEAF_VALUES, SPLITS)
    index = counts[kind, select(is_leaf, ~child, child)] - counts[kind, tree_start]
    return select(is_leaf, ~index, index)


@inline_function
def compact_split(
    arena: Arena, counts: Int32Array, tree_start: int, position: int, out: Trees
) -> None:
    """Copy the split at `position`, with its children renumbered."""
    source, split = arena.splits[position], out.splits[counts[SPLITS, position] - 1]
    split.threshold = source.threshold
    split.feature_flags = source.feature_flags
    split.gain = source.gain
    split.left = _compact_child(counts, tree_start, source.left)
    if position == tree_start:
        split.right, split.rows_before = 0, source.rows_before
    else:
        split.right = _compact_child(counts, tree_start, source.right)
        split.rows_before = position - tree_start


@inline_function
def compact_leaf_value(arena: Arena, counts: Int32Array, position: int, out: Trees) -> None:
    """Copy the leaf value at `position`."""
    source = arena.leaf_values[position]
    leaf_value = out.leaf_values[counts[LEAF_VALUES, position] - 1]
    leaf_value.value = source.value
    leaf_value.output_flags = source.output_flags
    leaf_value.weight = source.weight
