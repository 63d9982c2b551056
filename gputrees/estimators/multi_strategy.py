"""Whether a booster's round has a tree for each output column, or a few multi-output trees."""

from gputrees.backend.selection import DeviceRequest
from gputrees.data.dataset import count_weighted
from gputrees.estimators.base_boosting import subset
from gputrees.kernels.layout.boosting import SOFTMAX
from gputrees.training.boosting.holdout import hold_out
from gputrees.training.boosting.multi_output_trees import count_multi_output_trees
from gputrees.training.boosting.rounds import BoostingInputs, Rounds
from gputrees.training.executor import executor_of

# With fewer classes or rounds, multi-output trees would not repay the trial.
_MANY_CLASSES, _LEAST_ROUNDS = 32, 10
_TRIAL_ROUNDS = 3
_HELD_OUT_FRACTION, _LEAST_ROWS = 0.1, 1000


def with_strategy(
    strategy: str, inputs: BoostingInputs, request: DeviceRequest, n_rounds: int
) -> BoostingInputs:
    """The inputs, with the trees that `multi_strategy` asks for. A warm start keeps its own."""
    params, objective = inputs.params, inputs.params.objective
    is_possible = objective.function is None and params.monotonic_cst is None
    if inputs.kept:
        is_multi_output = objective.n_shared_trees > 0
        if strategy != "auto" and is_multi_output != (strategy == "multi_output_tree"):
            raise ValueError("A warm start cannot change multi_strategy.")
    elif strategy == "auto":
        is_large = objective.n_columns >= _MANY_CLASSES and n_rounds >= _LEAST_ROUNDS
        is_large = is_large and count_weighted(inputs.datasets[0]) >= _LEAST_ROWS
        is_multi_output = (
            is_possible and is_large and objective.kind == SOFTMAX and _wins_trial(inputs, request)
        )
    else:
        is_multi_output = strategy == "multi_output_tree"
    if is_multi_output and not is_possible:
        raise ValueError(
            "multi_strategy='multi_output_tree' takes neither a custom loss nor monotonic_cst."
        )
    return _with_multi_output_trees(inputs) if is_multi_output and not inputs.kept else inputs


def _with_multi_output_trees(inputs: BoostingInputs) -> BoostingInputs:
    objective = inputs.params.objective
    objective = objective._replace(n_shared_trees=count_multi_output_trees(objective.n_columns))
    return inputs._replace(params=inputs.params._replace(objective=objective))


def _wins_trial(inputs: BoostingInputs, request: DeviceRequest) -> bool:
    """Whether a few rounds of multi-output trees leave the lower loss on held-out training rows.

    They do where the same splits tell many classes apart. They do not where each class has
    features of its own, as in text, or where the limits leave a tree too few leaves.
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
    return losses[-1] < losses[0]
