"""How much a model's score falls when each column is shuffled."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.metrics import check_scoring
from sklearn.utils import Bunch, check_random_state

from gputrees.data.arrays import by_row, dense_blocks, to_host
from gputrees.data.targets import read_weights
from gputrees.estimators.base import TreeEstimator, fitted
from gputrees.estimators.base_forest import BaseForest
from gputrees.estimators.mixins import Classifier
from gputrees.explain.scores import default_scores
from gputrees.kernels.cpu.backend import CpuBackend
from gputrees.kernels.cpu.predict.permutation import Permutations, shuffled_changes
from gputrees.kernels.cpu.predict.rerouted_paths import MOST_REPEATS
from gputrees.kernels.layout.arrays import Array
from gputrees.model.fitted import FittedModel


def permutation_importance(
    model: TreeEstimator,
    X: Any,
    y: Any,
    *,
    scoring: Any = None,
    n_repeats: int = 5,
    random_state: Any = None,
    sample_weight: Any = None,
    out_of_bag: bool = False,
) -> Bunch:
    """scikit-learn's function of this name, with the same shuffles for a seed, on the CPU.

    With `out_of_bag`, `X` and `y` are a forest's training rows, and each is predicted by the trees
    that did not draw it. Returns `importances` of shape (n_features, n_repeats), their
    `importances_mean` and `importances_std`, and `feature_names`.
    """
    total, values = fitted(model)._fitted_model(), to_host(model._read_values(X))
    if not isinstance(n_repeats, Integral) or n_repeats < 1:
        raise ValueError(f"n_repeats must be a positive integer, not {n_repeats!r}.")
    values, n_rows = by_row(values), values.shape[0]
    targets = model._validation_targets(y, n_rows)
    weights = None if sample_weight is None else to_host(read_weights(sample_weight, n_rows))
    skip = _in_bag(model, values, targets) if out_of_bag else None
    n_voters = np.full(n_rows, total.divisor) if skip is None else (skip == 0).sum(axis=0)
    if not n_voters.any():
        raise ValueError("Every tree drew every row, so none is out of bag.")
    rows = slice(None) if n_voters.all() else n_voters > 0
    score = _scorer(
        model, scoring, (values[rows], targets[rows], None if weights is None else weights[rows])
    )
    sums = _sums(total, values, skip, model.n_jobs)[:, None]

    def scores(changes: Array) -> Array:
        return score((sums + changes)[rows] / n_voters[rows, None, None] + total.baseline)

    unshuffled, donor_rows = scores(0.0), _donor_rows(n_rows, n_repeats, random_state)
    importances = np.zeros((model.n_features_in_, n_repeats))
    for start in range(0, n_repeats, MOST_REPEATS):
        repeats = slice(start, start + MOST_REPEATS)
        trial = Permutations(values, donor_rows[:, repeats], skip)
        for feature, changes in shuffled_changes(total, trial, model.n_jobs):
            importances[feature, repeats] = unshuffled - scores(changes)
    return Bunch(
        importances=importances,
        importances_mean=importances.mean(axis=1),
        importances_std=importances.std(axis=1),
        feature_names=list(map(model._name_of, range(model.n_features_in_))),
    )


def _in_bag(model: TreeEstimator, values: Array, targets: Array) -> Array:
    if not isinstance(model, BaseForest):
        raise TypeError("out_of_bag needs a forest that was fitted with a bootstrap.")
    return model._in_bag(values, targets)


def _sums(total: FittedModel, values: Array, skip: Array, n_jobs: int | None) -> Array:
    sums = np.zeros((values.shape[0], total.forest.n_columns))
    with CpuBackend(n_jobs) as backend:
        trees = total.forest.loaded_on(backend)
        for rows, block in dense_blocks(values):
            own = None if skip is None else skip[:, rows]
            backend.add_predictions(trees, backend.upload(block), sums[rows], total.hard_vote, own)
    return sums


def _donor_rows(n_rows: int, n_repeats: int, random_state: Any) -> Array:
    """Each shuffle is of the one before, as in scikit-learn."""
    generator = np.random.RandomState(check_random_state(random_state).randint(2**31))
    order, donor_rows = np.arange(n_rows), [np.arange(n_rows)]
    for _ in range(n_repeats):
        generator.shuffle(order)
        donor_rows.append(donor_rows[-1][order])
    return np.column_stack(donor_rows[1:])


def _scorer(
    model: TreeEstimator, scoring: Any, rows: tuple[Array, Array, Array]
) -> Callable[[Array], Array]:
    """From raw outputs, [row, repeat, column], to a score for each repeat."""
    X, targets, weights = rows
    if scoring is None:
        return lambda raw: default_scores(model, raw, targets, weights)
    if not (isinstance(scoring, str) or callable(scoring)):
        raise TypeError("scoring must be the name of one scorer, or a function.")
    if targets.min() < 0 and isinstance(model, Classifier):
        raise ValueError("y has classes that the model does not.")
    y = model._decode_targets(targets)
    options = {} if weights is None else {"sample_weight": weights}

    def score(raw: Array) -> float:
        stand_in = model._with_cached_scores(X, raw)
        return float(check_scoring(stand_in, scoring)(stand_in, X, y, **options))

    return lambda raw: np.array([score(np.ascontiguousarray(own)) for own in raw.swapaxes(0, 1)])
