"""Which rows each tree sees, and predictions from the trees that did not see a row."""

import numpy as np

from gputrees.backend import Backend
from gputrees.data.targets import integer_weights
from gputrees.kernels.layout import Array, Sampling, Trees
from gputrees.model.forest import Forest

MAX_DRAWS = 2**31 - 1
_WEIGHT_BITS = 30  # a tree's total weight must stay below 2**31
_PROBABILITY_BITS = 52
_COUNTS_AT_ONCE = 1 << 25


def plan_sampling(
    backend: Backend, seed: int, n_rows: int, n_draws: int, weights: Array
) -> tuple[Sampling, int]:
    """The sampling, and the total weight that it gives a tree. `n_draws` 0 is no bootstrap."""
    if n_draws > MAX_DRAWS:
        raise ValueError(f"max_samples asks for more than the limit of {MAX_DRAWS:,} draws.")
    if weights is None:
        return Sampling(seed, n_rows, n_draws, backend.xp.empty(0, np.int64)), n_draws or n_rows
    if n_draws:
        cumulative = integer_weights(weights, _PROBABILITY_BITS).cumsum()
        return Sampling(seed, n_rows, n_draws, cumulative), n_draws
    integers = integer_weights(weights, _WEIGHT_BITS)
    return Sampling(seed, n_rows, 0, integers), int(integers.sum())


def predict_out_of_bag(
    backend: Backend, forest: Forest, sampling: Sampling, values: Array, hard_vote: bool
) -> Array:
    """As `Forest.predict`, on the host, with NaN for the rows that every tree drew."""
    xp, trees = backend.xp, forest.loaded_on(backend)
    totals, n_voters = xp.zeros((len(values), forest.n_columns)), xp.zeros(len(values), np.int64)
    step = max(_COUNTS_AT_ONCE // len(values), 1)
    for start in range(0, len(forest), step):
        numbers = range(len(forest))[start : start + step]
        counts = backend.count_draws(sampling, numbers)
        some = Trees(trees.splits, trees.shares, trees.starts[start : numbers.stop + 1])
        backend.add_predictions(some, values, totals, hard_vote, skip=counts)
        n_voters += (counts == 0).sum(axis=0)
    return backend.download(totals / xp.where(n_voters > 0, n_voters, np.nan)[:, None])
