"""The one grower: it serves every estimator on every backend."""

from collections.abc import Callable, Iterator

from gputrees.backend import Backend, Growth
from gputrees.data.binning import BinnedTable
from gputrees.kernels.layout import Array, Sampling, Settings, Task, Trees
from gputrees.kernels.rules.draws import shuffled_features
from gputrees.model.forest import Forest, gather_trees
from gputrees.training.best_first import LeafBudget, best_first_leaves


def new_task(
    backend: Backend, table: BinnedTable, targets: Array, sampling: Sampling, settings: Settings
) -> Task:
    orders = shuffled_features(sampling.seed, table.n_features)
    orders = orders._replace(features=backend.upload(orders.features))
    return Task(table.codes, table.bins, targets, orders, sampling, settings)


def grow_forest(
    backend: Backend, task: Task, trees: range, on_trees: Callable[[int], object] = int
) -> Forest:
    """Grow the trees numbered `trees`, telling `on_trees` how many each batch finished."""

    def batches() -> Iterator[Trees]:
        for batch in backend.map_batches(
            lambda part: _grow_batch(backend, task, part), task, trees
        ):
            yield batch
            on_trees(len(batch.starts) - 1)

    grown = gather_trees(backend, batches(), len(trees))
    return Forest(grown, task.settings.n_features, max(task.settings.n_classes, 1))


def _grow_batch(backend: Backend, task: Task, trees: range) -> Trees:
    growth = backend.plant(task, trees)
    if task.settings.max_leaves:
        _advance(growth, LeafBudget(len(trees), task.settings.max_leaves))
        overgrown = growth.harvest()
        splits = backend.download(overgrown.splits)
        growth.cut_back(best_first_leaves(splits, overgrown.starts, task))
    _advance(growth)
    return growth.harvest()


def _advance(growth: Growth, budget: LeafBudget | None = None) -> None:
    while growth.open_level():
        if budget:
            growth.set_floors(budget.raise_floors(growth.open_nodes()))
        growth.grow_small_nodes()
        growth.partition(growth.choose_splits())
