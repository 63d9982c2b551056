"""Drawing each tree's rows."""

from numba import uint64

from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.forest import Arena, ForestContext, RowSampling
from gputrees.kernels.rules.forest_nodes import create_root, sample_of, store_node
from gputrees.kernels.rules.random import bootstrap_seed, random_row, sampled_weight

_CACHED_ROWS, _AHEAD = 1 << 21, 32


@inline_function
def _count_draws(sampling: RowSampling, tree: int, counts: Array) -> None:
    for row in range(counts.size):
        counts[row] = 0
    seed = bootstrap_seed(sampling, tree)
    is_far = counts.size > _CACHED_ROWS and not sampling.weights.size
    for counter in range(sampling.n_draws):
        if is_far:
            vector.prefetch(counts, random_row(sampling, seed, counter + _AHEAD))
        counts[uint64(random_row(sampling, seed, counter))] += 1


@cpu_kernel
def count_draws(sampling: RowSampling, first_tree: int, counts: Array) -> None:
    """Write how often each tree's bootstrap drew each row to `counts[tree, row]`."""
    for tree in range(counts.shape[0]):
        _count_draws(sampling, first_tree + tree, counts[tree])


@cpu_kernel
def start_trees(
    context: ForestContext,
    arena: Arena,
    first_tree: int,
    trees: tuple[int, int, int],
    counts: Array,
    given: bool,
    roots: Array,
) -> None:
    """Fill the slots and open the roots of `trees`: a start, a stop, and the slots of each.

    `counts` is working memory for a bootstrap or, if `given`, the rows' weights in each tree.
    """
    start, stop, n_slots = trees
    samples, targets = arena.samples[0], arena.targets[0]
    for tree in range(start, stop):
        weights = counts[tree if given else 0]
        if not given:
            _count_draws(context.sampling, first_tree + tree, weights)
        slot, last_row = tree * n_slots, context.sampling.n_rows - 1
        while not sampled_weight(context.sampling, weights, last_row):
            last_row -= 1
        # A row that was not drawn is overwritten by the next, so the last must be a drawn one.
        for row in range(last_row + 1):
            weight = sampled_weight(context.sampling, weights, row)
            samples[uint64(slot)] = sample_of(row, weight)
            targets[uint64(slot)] = context.targets[row]
            slot += weight > 0
        store_node(roots[tree], create_root(context, arena, first_tree, tree, tree * n_slots, slot))
