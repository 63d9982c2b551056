"""Whether a booster's round has a tree for each output column, or a few multi-output trees."""

import math

from gputrees.backend.selection import DeviceRequest
from gputrees.data.dataset import count_weighted
from gputrees.estimators.base_boosting import subset
from gputrees.training.boosting.holdout import hold_out
from gputrees.training.boosting.multi_output_trees import count_multi_output_trees
from gputrees.training.boosting.rounds import BoostingInputs, BoostingParams, Rounds
from gputrees.training.executor import executor_of

_TRIAL_ROUNDS, _HELD_OUT_FRACTION = 3, 0.1
# With fewer columns, rounds or rows, multi-output trees would not repay the trial.
_MANY_COLUMNS, _LEAST_ROUNDS, _LEAST_ROWS = 32, 10, 1000

# A fit overfits a table of so many rows, from so many leaves and this sum of its learning rates.
_OVERFITTED_ROWS, _OVERFITTING_LEAVES, _OVERFITTING_RATES = range(100, 10_001), 16, 5.0
# Multi-output trees then end ahead unless, at this rate, the trial leaves them further behind.
_TRIAL_RATE, _MOST_LOSS_RATIO = 0.1, 1.07


def with_strategy(
    strategy: str, inputs: BoostingInputs, request: DeviceRequest, n_rounds: int
) -> BoostingInputs:
    """The inputs, with the trees that `multi_strategy` asks for. A warm start keeps its own."""
    params, objective = inputs.params, inputs.params.objective
    is_possible = objective.function is None and params.monotonic_cst is None
    if inputs.kept:
        is_multi_output = objective.n_multi_output_trees > 0
        if strategy != "auto" and is_multi_output != (strategy == "multi_output_tree"):
            raise ValueError("A warm start cannot change multi_strategy.")
    elif strategy == "auto":
        is_multi_output = is_possible and _suits_multi_output_trees(inputs, request, n_rounds)
    else:
        is_multi_output = strategy == "multi_output_tree"
    if is_multi_output and not is_possible:
        raise ValueError(
            "multi_strategy='multi_output_tree' takes neither a custom loss nor monotonic_cst."
        )
    return _with_multi_output_trees(inputs) if is_multi_output and not inputs.kept else inputs


def _with_multi_output_trees(inputs: BoostingInputs) -> BoostingInputs:
    objective = inputs.params.objective
    objective = objective._replace(
        n_multi_output_trees=count_multi_output_trees(objective.n_columns)
    )
    return inputs._replace(params=inputs.params._replace(objective=objective))


def _suits_multi_output_trees(
    inputs: BoostingInputs, request: DeviceRequest, n_rounds: int
) -> bool:
    """For several labels, or many classes, a short trial decides."""
    params, data = inputs.params, inputs.datasets[0]
    n_rows, has_labels = count_weighted(data), data.n_classes[0] > 0 and len(data.n_classes) > 1
    if has_labels and _will_overfit(params, n_rows, n_rounds):
        params = params._replace(learning_rate=_TRIAL_RATE, schedule=None)
        separate, multi_output = _trial_losses(inputs._replace(params=params), request)
        return multi_output < _MOST_LOSS_RATIO * separate
    is_large = n_rounds >= _LEAST_ROUNDS and n_rows >= _LEAST_ROWS
    if not (data.n_classes[0] and params.objective.n_columns >= _MANY_COLUMNS and is_large):
        return False
    separate, multi_output = _trial_losses(inputs, request)
    return multi_output < separate


def _will_overfit(params: BoostingParams, n_rows: int, n_rounds: int) -> bool:
    """Whether the trees are large and many, for the rows. Learning more slowly is then no harm."""
    n_leaves = min(params.max_leaves or math.inf, 2 ** min(params.max_depth, 31))
    if n_rows not in _OVERFITTED_ROWS or n_leaves < _OVERFITTING_LEAVES:
        return False
    factors = sum(map(params.schedule, range(n_rounds))) if params.schedule else n_rounds
    return params.learning_rate * factors >= _OVERFITTING_RATES


def _trial_losses(inputs: BoostingInputs, request: DeviceRequest) -> list[float]:
    """On held-out training rows, after a few rounds of separate trees and of multi-output ones.

    The second is lower where the same splits serve many columns. It is higher where each column
    has features of its own, or where the limits leave a tree too few leaves.
    """
    data, start = inputs.datasets[0], inputs.starts[0]
    parts = hold_out(data, _HELD_OUT_FRACTION, inputs.params.seed)
    trial = inputs._replace(
        datasets=[subset(data, rows) for rows in parts],
        starts=[start if len(start) == 1 else start[rows] for rows in parts],
    )
    losses = []

    def train(rounds: Rounds) -> None:
        for round_ in range(_TRIAL_ROUNDS):
            rounds.grow_rounds(range(round_, round_ + 1), False)
        losses.append(rounds.loss(1))

    for candidate in (trial, _with_multi_output_trees(trial)):
        executor_of(trial.datasets[0].values).run_rounds(request, candidate, train)
    return losses
