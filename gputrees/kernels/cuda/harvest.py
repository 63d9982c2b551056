"""Compacting an arena's trees."""

import numpy as np

from gputrees.kernels.cuda.compiler import Kernel, cuda
from gputrees.kernels.layout import Arena, Array, Trees
from gputrees.kernels.rules.harvest import harvest_share, harvest_split


@Kernel
def harvest(arena: Arena, ranks: Array, slots_per_tree: int, out: Trees) -> None:
    slot = np.int64(cuda.grid(1))
    if slot < ranks.shape[1]:
        if arena.used[0, slot]:
            first_slot = slot - np.int64(np.uint32(slot) % np.uint32(slots_per_tree))
            harvest_split(arena, ranks, first_slot, slot, out)
        if arena.used[1, slot]:
            harvest_share(arena, ranks, slot, out)
