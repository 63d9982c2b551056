"""Sampling each tree's rows."""

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import RecordArray, UInt32Array
from gputrees.kernels.layout.forest import Arena, ForestContext, RowSampling
from gputrees.kernels.rules.forest_nodes import create_root, sample_of, store_node
from gputrees.kernels.rules.random import bootstrap_seed, random_row, sampled_weight

_CACHED_ROWS = 1 << 21
_PREFETCH_DISTANCE = 32


@inline_function
def _count_draws(sampling: RowSampling, tree: int, counts: NDArray[np.integer]) -> None:
    for row in range(counts.size):
        counts[row] = 0
    seed = bootstrap_seed(sampling, tree)
    prefetches = counts.size > _CACHED_ROWS and not sampling.weights.size
    for counter in range(sampling.n_draws):
        if prefetches:
            vector.prefetch(counts, random_row(sampling, seed, counter + _PREFETCH_DISTANCE))
        counts[uint64(random_row(sampling, seed, counter))] += 1


@cpu_kernel
def count_draws(sampling: RowSampling, first_tree: int, counts: UInt32Array) -> None:
    """Write how often each tree's bootstrap has each row to `counts[tree, row]`."""
    for tree in range(counts.shape[0]):
        _count_draws(sampling, first_tree + tree, counts[tree])


@cpu_kernel
def start_trees(
    context: ForestContext,
    arena: Arena,
    rows_per_tree: int,
    first_tree: int,
    start: int,
    stop: int,
    counts: NDArray[np.integer],
    counts_are_given: bool,
    roots: RecordArray,
) -> None:
    """Write the rows of a batch's trees `start:stop` to the arena, and their roots to `roots`.

    `counts[tree, row]` is a row's weight, if given. Otherwise `counts[0]` is room for a bootstrap.
    """
    samples, targets, sampling = arena.samples[0], arena.targets[0], context.sampling
    for tree in range(start, stop):
        tree_counts = counts[tree if counts_are_given else 0]
        if not counts_are_given:
            _count_draws(sampling, first_tree + tree, tree_counts)
        # A row of no weight is overwritten by the next, so the loop must not end on one.
        last_row = sampling.n_rows - 1
        while not sampled_weight(sampling, tree_counts, last_row):
            last_row -= 1
        position = tree_start = tree * rows_per_tree
        for row in range(last_row + 1):
            weight = sampled_weight(sampling, tree_counts, row)
            samples[uint64(position)] = sample_of(row, weight)
            targets[uint64(position)] = context.targets[row]
            position += weight > 0
        store_node(roots[tree], create_root(context, arena, first_tree, tree, tree_start, position))
