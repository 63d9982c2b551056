"""Moving finished trees out of an arena's scattered slots into compact arrays.

`ranks[0, slot]` counts the splits in the slots up to and including `slot`; `ranks[1]`, the shares.
"""

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.forest import Arena
from gputrees.kernels.layout.trees import Trees
from gputrees.kernels.rules.primitives import select


@inline_function
def _compact_link(ranks: Array, first_slot: int, link: int) -> int:
    kind = select(link < 0, 1, 0)
    index = ranks[kind, select(link < 0, ~link, link)] - ranks[kind, first_slot]
    return select(link < 0, ~index, index)


@inline_function
def compact_split(arena: Arena, ranks: Array, first_slot: int, slot: int, out: Trees) -> None:
    """`first_slot` is where the slot's tree starts; it always holds the header and a share."""
    source, split = arena.splits[slot], out.splits[ranks[0, slot] - 1]
    split.threshold, split.feature_flags, split.gain = (
        source.threshold,
        source.feature_flags,
        source.gain,
    )
    split.left = _compact_link(ranks, first_slot, source.left)
    if slot == first_slot:
        split.right, split.rows_before = 0, source.rows_before
    else:
        split.right = _compact_link(ranks, first_slot, source.right)
        split.rows_before = slot - first_slot


@inline_function
def compact_leaf_value(arena: Arena, ranks: Array, slot: int, out: Trees) -> None:
    source, leaf_value = arena.leaf_values[slot], out.leaf_values[ranks[1, slot] - 1]
    leaf_value.value, leaf_value.output_flags, leaf_value.weight = (
        source.value,
        source.output_flags,
        source.weight,
    )
