"""Moving finished trees out of an arena's scattered slots into compact arrays.

`ranks[0, slot]` counts the splits in the slots up to and including `slot`; `ranks[1]`, the shares.
"""

from gputrees.kernels.jit.decorators import inlined
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.forest import Arena
from gputrees.kernels.layout.trees import Trees
from gputrees.kernels.rules.primitives import select


@inlined
def _compact_link(ranks: Array, first_slot: int, link: int) -> int:
    kind = select(link < 0, 1, 0)
    index = ranks[kind, select(link < 0, ~link, link)] - ranks[kind, first_slot]
    return select(link < 0, ~index, index)


@inlined
def harvest_split(arena: Arena, ranks: Array, first_slot: int, slot: int, out: Trees) -> None:
    """`first_slot` is where the slot's tree starts; it always holds the header and a share."""
    source, split = arena.splits[slot], out.splits[ranks[0, slot] - 1]
    split.threshold, split.test, split.gain = source.threshold, source.test, source.gain
    split.left = _compact_link(ranks, first_slot, source.left)
    if slot == first_slot:
        split.right, split.rows_before = 0, source.rows_before
    else:
        split.right = _compact_link(ranks, first_slot, source.right)
        split.rows_before = slot - first_slot


@inlined
def harvest_share(arena: Arena, ranks: Array, slot: int, out: Trees) -> None:
    source, share = arena.shares[slot], out.shares[ranks[1, slot] - 1]
    share.value, share.place, share.weight = source.value, source.place, source.weight
