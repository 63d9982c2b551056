"""A booster's inputs, adapted to what the targets say of its features."""

import numpy as np

from gputrees.data.arrays import to_host
from gputrees.data.dataset import Dataset
from gputrees.kernels.layout.arrays import Int64Array
from gputrees.training.boosting.objectives import Objective
from gputrees.training.boosting.rounds import BoostingInputs
from gputrees.training.features.category_effects import (
    CategoryEffects,
    find_category_effects,
    frequent_rows,
)
from gputrees.training.features.fine_bins import choose_max_bins
from gputrees.training.features.sample import counted_rows
from gputrees.training.features.target_statistics import TargetStatistics
from gputrees.training.features.unexplained import averaged_rows, examined_rows

# A category's mean or slope is trusted once its noise is a fifth of what tells categories apart.
_ROWS_PER_NOISE_RATIO = 5
_SAMPLE_ROWS = 6144  # half a forest's: shallow trees are quick, and use only the plainest detail
_MANY_CATEGORIES = 100  # with fewer, nodes rank the categories well enough to find their slopes


def adapt_inputs(
    inputs: BoostingInputs, allows_fine_bins: bool, n_jobs: int | None
) -> tuple[BoostingInputs, TargetStatistics]:
    """The inputs on the widened table, and what turns its trees into the user's.

    `inputs.kept` is left to the caller.
    """
    params, (training, *validation) = inputs.params, inputs.datasets
    examined = averaged = training  # for the tests, and for the target statistics
    if allows_fine_bins or training.n_categories.any():
        examined = examined_rows(params.objective, training)
        averaged = averaged_rows(params.objective, training, examined)
    max_bins = params.max_bins
    if allows_fine_bins:
        max_bins = choose_max_bins(
            examined, int(max_bins), params.node_features, n_jobs, _SAMPLE_ROWS
        )
    effects = find_category_effects(examined, n_jobs, _MANY_CATEGORIES)
    statistics = TargetStatistics(averaged, effects)
    params = params._replace(
        max_bins=statistics.widen_setting(max_bins),
        tree_features=statistics.widen_count(params.tree_features),
        node_features=statistics.widen_count(params.node_features),
        monotonic_cst=statistics.widen_setting(params.monotonic_cst),
        interaction_groups=statistics.widen_setting(params.interaction_groups),
        rows_per_event=_rows_per_event(params.objective, training),
        trusted_category_rows=_trusted_rows(
            effects, statistics.widen_setting(training.n_categories), params.min_trusted_rows
        ),
    )
    datasets = [
        statistics.widen_training_set(training),
        *map(statistics.widen_validation_set, validation),
    ]
    return inputs._replace(params=params, datasets=datasets), statistics


def _rows_per_event(objective: Objective, data: Dataset) -> int:
    """Under a log link, a category's rate is only as certain as its targets above 0 make it."""
    if not objective.has_log_link:
        return 1
    targets = to_host(data.targets)[counted_rows(data)]
    return targets.size // max(int(np.count_nonzero(targets)), 1)


def _trusted_rows(
    effects: list[CategoryEffects], n_categories: Int64Array, fewest: int
) -> Int64Array:
    # Frequent categories are not tested, so they must get their ranks however rare events are.
    rows = frequent_rows(n_categories) // 2
    for effect in effects:
        needed = _ROWS_PER_NOISE_RATIO * effect.noise_ratio
        rows[effect.feature] = np.clip(needed, fewest, rows[effect.feature])
    return rows
