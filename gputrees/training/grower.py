"""The one grower: it serves every estimator on every backend."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gputrees.backend import Backend, ForestGrowth, Growth
from gputrees.kernels.layout import IN_SET, NO_SETS, Array, Task, Tree, Trees, join_trees
from gputrees.kernels.rules.levels import set_words
from gputrees.kernels.rules.routing import feature_in
from gputrees.model.forest import gather_trees, tree_in
from gputrees.training.best_first import LeafBudget, best_first_leaves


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
    if task.levels is not None:
        grown = grown._replace(splits=backend.download(grown.splits))
        grown = _with_sets(grown, growth, backend.download(task.levels.counts))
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


def _with_sets(trees: Trees, growth: ForestGrowth, n_levels: Array) -> Trees:
    """Collect the sets from their addresses in the arena."""
    splits, starts = trees.splits, trees.starts
    owners = np.flatnonzero(splits["test"] & IN_SET)
    sizes = set_words(n_levels[feature_in(splits["test"][owners])])
    places = np.concatenate([[0], np.cumsum(sizes)])
    shifts = np.repeat(splits["threshold"][owners].astype(np.int64) - places[:-1], sizes)
    sets = growth.take_sets(np.arange(places[-1]) + shifts) if len(owners) else NO_SETS
    first_owners = np.searchsorted(owners, starts[:, 0])
    starts[:, 2] = places[first_owners]
    splits["threshold"][owners] = places[:-1] - np.repeat(starts[:-1, 2], np.diff(first_owners))
    return trees._replace(sets=sets)
