"""When a forest's own trees cannot give a fair out-of-bag score, and the folds that then do.

A bootstrap draws rows by weight, so a heavy row is in nearly every tree. It gets few votes or none,
and a score over the remaining rows would leave out those that matter most, such as a rare class.
"""

import math

import numpy as np

from gputrees.kernels.layout.arrays import Float64Array, Int64Array
from gputrees.training.forest.bagging import BootstrapRecord

N_FOLDS = 5
_ENOUGH_VOTES = 20
_SHORTFALL = 4  # a row is short of votes if it has this many times fewer than usual
_NEGLIGIBLE_WEIGHT = 0.01


def heavy_rows_lack_votes(records: list[BootstrapRecord]) -> bool:
    """Whether their weights keep rows that matter from being out of bag in enough trees."""
    if not any(len(record.sampling.weights) for record in records):
        return False
    n_rows, n_trees = records[0].sampling.n_rows, records[-1].trees.stop
    votes, weights = np.zeros(n_rows), np.zeros(n_rows)
    for trees, sampling in records:
        cumulative = sampling.weights if len(sampling.weights) else np.arange(1, n_rows + 1)
        chances = np.diff(cumulative, prepend=0) / cumulative[-1]
        weights += chances * (len(trees) / n_trees)
        if sampling.n_draws:
            votes += len(trees) * (1 - chances) ** sampling.n_draws
    is_short = votes < min(_ENOUGH_VOTES, usual_votes(n_trees) / _SHORTFALL)
    return bool(weights[is_short].sum() > _NEGLIGIBLE_WEIGHT)


def assign_folds(weights: Float64Array, seed: int) -> Int64Array:
    """Each row's fold. Rows are dealt out in the order of weight, so each fold has every class."""
    shuffled = np.random.RandomState(seed % 2**32).permutation(len(weights))
    folds = np.empty(len(weights), np.int64)
    folds[shuffled[np.argsort(weights[shuffled], kind="stable")]] = np.arange(len(weights))
    return folds % N_FOLDS


def usual_votes(n_trees: int) -> int:
    """How many trees leave out a row, on average, when all rows weigh the same."""
    return math.ceil(n_trees / math.e)
