"""The one grower: it serves every estimator on every backend."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gputrees.backend.protocols import Backend, Growth
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.forest import ForestContext
from gputrees.kernels.layout.trees import Tree, Trees, join_trees
from gputrees.model.forest import gather_trees, tree_in
from gputrees.training.forest.best_first import LeafBudget, best_first_leaves


class GrowthCallbacks(NamedTuple):
    """What the host does around the growth of a batch of trees."""

    weigh: Callable[[range], Array] | None = None  # weights[tree, row], in place of a bootstrap's
    finish: Callable[[Tree, Array], Tree] | None = None  # gets the tree's samples, if rows are kept
    report: Callable[[int], object] = int  # gets the number of trees that were just finished


def grow_trees(
    backend: Backend, context: ForestContext, trees: range, hooks: GrowthCallbacks
) -> Trees:
    """Grow the trees numbered `trees`, and bring them to the host."""

    def grow(batch: range) -> Trees:
        return _grow_batch(backend, context, batch, hooks)

    def batches() -> Iterator[Trees]:
        for batch in backend.map_batches(grow, context, trees):
            yield batch
            hooks.report(len(batch.offsets) - 1)
            del batch  # before the next one grows

    return gather_trees(backend, batches(), len(trees))


def _grow_batch(
    backend: Backend, context: ForestContext, trees: range, hooks: GrowthCallbacks
) -> Trees:
    growth = backend.start_trees(context, trees, hooks.weigh(trees) if hooks.weigh else None)
    if context.params.max_leaves:
        budget = LeafBudget(len(trees), context.params.max_leaves)
        grow_levels(
            growth,
            lambda: growth.set_min_path_gain(budget.raise_min_path_gain(growth.open_nodes())),
        )
        overgrown = growth.compact()
        splits = backend.download(overgrown.splits)
        growth.prune_to_max_leaves(best_first_leaves(splits, overgrown.offsets, context))
    grow_levels(growth)
    grown = growth.compact()
    if hooks.finish is None:
        return grown
    grown = Trees(*map(backend.download, grown))
    samples = growth.leaf_rows() if context.params.keeps_rows else [None] * len(trees)
    return join_trees([hooks.finish(tree_in(grown, n), samples[n]) for n in range(len(trees))])


def grow_levels(growth: Growth, on_level: Callable[[], object] = int) -> None:
    while growth.open_level():
        on_level()
        growth.grow_small_nodes()
        growth.partition(growth.find_splits())
