"""The one grower: it serves every estimator on every backend."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gputrees.backend.protocols import Backend, Growth
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.forest import Task
from gputrees.kernels.layout.trees import Tree, Trees, join_trees
from gputrees.model.forest import gather_trees, tree_in
from gputrees.training.forest.best_first import LeafBudget, best_first_leaves


class Hooks(NamedTuple):
    """What the host does around the growth of a batch of trees."""

    weigh: Callable[[range], Array] | None = None  # weights[tree, row], in place of a bootstrap's
    finish: Callable[[Tree, Array], Tree] | None = None  # gets the tree's samples, if rows are kept
    report: Callable[[int], object] = int  # gets the number of trees that were just finished


def grow_trees(backend: Backend, task: Task, trees: range, hooks: Hooks) -> Trees:
    """Grow the trees numbered `trees`, and bring them to the host."""

    def grow(batch: range) -> Trees:
        return _grow_batch(backend, task, batch, hooks)

    def batches() -> Iterator[Trees]:
        for batch in backend.map_batches(grow, task, trees):
            yield batch
            hooks.report(len(batch.starts) - 1)
            del batch  # before the next one grows

    return gather_trees(backend, batches(), len(trees))


def _grow_batch(backend: Backend, task: Task, trees: range, hooks: Hooks) -> Trees:
    growth = backend.plant(task, trees, hooks.weigh(trees) if hooks.weigh else None)
    if task.settings.max_leaves:
        budget = LeafBudget(len(trees), task.settings.max_leaves)
        advance(growth, lambda: growth.set_floors(budget.raise_floors(growth.open_nodes())))
        overgrown = growth.harvest()
        splits = backend.download(overgrown.splits)
        growth.cut_back(best_first_leaves(splits, overgrown.starts, task))
    advance(growth)
    grown = growth.harvest()
    if hooks.finish is None:
        return grown
    grown = Trees(*map(backend.download, grown))
    samples = growth.leaf_rows() if task.settings.keeps_rows else [None] * len(trees)
    return join_trees([hooks.finish(tree_in(grown, n), samples[n]) for n in range(len(trees))])


def advance(growth: Growth, on_level: Callable[[], object] = int) -> None:
    while growth.open_level():
        on_level()
        growth.grow_small_nodes()
        growth.partition(growth.choose_splits())
