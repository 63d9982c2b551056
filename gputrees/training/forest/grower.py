"""The level-wise grower, which serves every tree and forest on every backend."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gputrees.backend.protocols import Backend, ForestBuilder
from gputrees.kernels.layout.arrays import Array, UInt32Array
from gputrees.kernels.layout.forest import ForestContext
from gputrees.kernels.layout.trees import Tree, Trees, join_trees
from gputrees.model.forest import gather_trees, tree_in
from gputrees.training.forest.best_first import LeafBudget, best_first_leaves


def do_nothing(*arguments: object) -> None:
    """The default callback."""


class GrowthCallbacks(NamedTuple):
    """What the host does around the growth of a batch of trees."""

    weigh: Callable[[range], UInt32Array] | None = None  # [tree, row], in place of a bootstrap
    finish: Callable[[Tree, Array], Tree] | None = None  # also gets its samples, or None
    report: Callable[[int], object] = do_nothing  # gets the number of trees just finished


def grow_trees(
    backend: Backend, context: ForestContext, trees: range, callbacks: GrowthCallbacks
) -> Trees:
    """Grow the trees numbered `trees`, and bring them to the host."""

    def grow(batch: range) -> Trees:
        return _grow_batch(backend, context, batch, callbacks)

    def batches() -> Iterator[Trees]:
        for batch in backend.map_batches(grow, context, trees):
            yield batch
            callbacks.report(len(batch.offsets) - 1)
            del batch  # before the next one grows

    return gather_trees(backend, batches(), len(trees))


def _grow_batch(
    backend: Backend, context: ForestContext, trees: range, callbacks: GrowthCallbacks
) -> Trees:
    weights = callbacks.weigh(trees) if callbacks.weigh else None
    builder = backend.start_trees(context, trees, weights)
    del weights
    if context.params.max_leaves:
        _grow_best_first(backend, context, builder, len(trees))
    grow_levels(builder)
    grown = builder.compact()
    if callbacks.finish is None:
        return grown
    grown = Trees(*map(backend.download, grown))
    samples = builder.leaf_rows() if context.params.keeps_rows else [None] * len(trees)
    return join_trees([callbacks.finish(tree_in(grown, n), samples[n]) for n in range(len(trees))])


def _grow_best_first(
    backend: Backend, context: ForestContext, builder: ForestBuilder, n_trees: int
) -> None:
    """Grow past `max_leaves`, and leave the builder with the best-first trees' leaves to make."""
    budget = LeafBudget(n_trees, context.params.max_leaves)

    def on_level() -> None:
        builder.set_min_path_gain(budget.raise_min_path_gain(builder.open_nodes()))

    grow_levels(builder, on_level)
    overgrown = builder.compact()
    splits = backend.download(overgrown.splits)
    builder.prune_to_max_leaves(best_first_leaves(splits, overgrown.offsets, context))


def grow_levels(builder: ForestBuilder, on_level: Callable[[], object] = do_nothing) -> None:
    """Advance a batch of trees a level at a time, until no node is left to split."""
    while builder.open_level():
        on_level()
        builder.grow_small_nodes()
        builder.partition(builder.find_splits())
