"""The one grower: it serves every estimator on every backend."""

from collections.abc import Callable, Iterator

from gputrees.backend import Backend
from gputrees.kernels.layout import Task, Trees
from gputrees.model.forest import Forest, gather_trees
from gputrees.training.best_first import LeafBudget, keep_best_leaves


def grow_forest(
    backend: Backend, task: Task, trees: range, on_trees: Callable[[int], object] = int
) -> Forest:
    """Grow the trees numbered `trees`, telling `on_trees` how many each batch finished."""

    def batches() -> Iterator[Trees]:
        for batch in backend.map_batches(lambda part: _grow_batch(backend, task, part), task, trees):
            yield batch
            on_trees(len(batch.starts) - 1)

    settings = task.settings
    grown = gather_trees(backend, batches(), len(trees))
    if settings.max_leaves:
        grown = keep_best_leaves(grown, settings)
    return Forest(grown, settings.n_features, max(settings.n_classes, 1))


def _grow_batch(backend: Backend, task: Task, trees: range) -> Trees:
    growth = backend.plant(task, trees)
    budget = LeafBudget(len(trees), task.settings.max_leaves)
    while growth.open_level():
        if task.settings.max_leaves:
            growth.set_floors(budget.raise_floors(growth.open_nodes()))
        growth.grow_small_nodes()
        growth.partition(growth.choose_splits())
    return growth.harvest()
