"""The paths that go down trees together, as lists that vector instructions keep short.

A batch is an array of four lists. An entry is a child and a *path id*, such as the number of its
row. The first two lists hold the *active* entries, which are at a split, and the other two the
*finished* ones, which have reached a leaf.
"""

from typing import Any

import numpy as np
from numba import types

from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.compress import store_chosen
from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.jit.numba_private import array_fields, emit_array
from gputrees.kernels.layout.arrays import Int32Array, RecordArray
from gputrees.kernels.layout.trees import SPLIT

CHILDREN, PATH_IDS, LEAVES, FINISHED_IDS = range(4)

_WORDS, _SPLIT_WORDS = types.Array(types.int64, 1, "C"), SPLIT.itemsize // 8


def new_batch(n_entries: int) -> Int32Array:
    """A batch with room for that many entries, and for a vector past the last."""
    return np.empty((4, n_entries + vector.WIDTH), np.int32)


@inline_function
def retire_finished(batch: Int32Array, n_active: int, n_finished: int) -> tuple[int, int]:
    """Move the active entries that are at a leaf to the finished. Returns both new lengths."""
    active, active_ids, n_kept = batch[CHILDREN], batch[PATH_IDS], 0
    leaves, finished_ids = batch[LEAVES], batch[FINISHED_IDS]
    for start in range(0, n_active, vector.WIDTH):
        children, path_ids = vector.load(active, start), vector.load(active_ids, start)
        present = (1 << min(n_active - start, vector.WIDTH)) - 1
        at_leaf = vector.bitmask(vector.narrow(children) < 0) & present
        at_split = at_leaf ^ present
        store_chosen(active, n_kept, children, at_split)
        store_chosen(active_ids, n_kept, path_ids, at_split)
        store_chosen(leaves, n_finished, children, at_leaf)
        store_chosen(finished_ids, n_finished, path_ids, at_leaf)
        n_kept += vector.count_bits(at_split)
        n_finished += vector.count_bits(at_leaf)
    return n_kept, n_finished


@inline_function
def prefetch_split(splits: RecordArray, child: int) -> None:
    """Start to fetch both halves of a split: NumPy's alignment can put them in two cache lines."""
    vector.prefetch(_words_of(splits), child * _SPLIT_WORDS)
    vector.prefetch(_words_of(splits), child * _SPLIT_WORDS + _SPLIT_WORDS // 2)


@vector.instruction(lambda records: _WORDS)
def _words_of(context: Any, builder: Any, records: Any) -> Any:
    """An array of int64 that has their address, and no length."""
    data, zero = array_fields(context, builder, *records).data, context.get_constant(types.intp, 0)
    return emit_array(context, builder, _WORDS, data, zero, zero)
