"""How much a model's score falls when each column is shuffled."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import Bunch, check_random_state

from gputrees.backend.protocols import Backend
from gputrees.backend.selection import host_backend
from gputrees.data.arrays import by_row, dense_blocks, to_host
from gputrees.data.targets import read_weights
from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.inspection import Inspector
from gputrees.explain.scores import default_scores
from gputrees.kernels.layout.arrays import Array, BoolArray, Float64Array, Int64Array
from gputrees.kernels.layout.permutation import MAX_REPEATS, Permutations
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
    offset: Any = None,
    qid: Any = None,
) -> Bunch:
    """Measure how much the model's score falls when each column is shuffled.

    For the same `random_state`, the results are those of scikit-learn's function of this name. It
    runs on the CPU.

    Parameters
    ----------
    model : estimator
        A fitted tree, forest, booster or imported model.
    X : table of shape (n_samples, n_features)
        Rows to score, best not those of training.
    y : array-like of shape (n_samples,)
        Their true targets.
    scoring : str or callable, default=None
        One of scikit-learn's scorers, such as "roc_auc". By default, the score is that of
        `model.score`.
    n_repeats : int, default=5
        How many times each column is shuffled.
    random_state : int, RandomState or None, default=None
        Seeds the shuffles.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights in the score.
    out_of_bag : bool, default=False
        Take a forest's training rows as `X` and `y`, and predict each with only the trees that did
        not draw it. This is refused if any of the forest's `is_target_encoded_` is true.
    offset : array-like of shape (n_samples,), default=None
        The rows' offsets, for a booster that was fitted with an offset.
    qid : array-like of shape (n_samples,), default=None
        The rows' queries, which a ranker needs to be scored.

    Returns
    -------
    sklearn.utils.Bunch
        `importances`, of shape (n_features, n_repeats); `importances_mean` and `importances_std`
        over the repeats; and `feature_names`.
    """
    inspector = Inspector(model, offset, qid)
    fitted = inspector.model
    fitted.refuse_init()
    if not isinstance(n_repeats, Integral) or n_repeats < 1:
        raise ValueError(f"n_repeats must be a positive integer, not {n_repeats!r}.")
    values = by_row(to_host(inspector.values_of(X)))
    n_rows = values.shape[0]
    targets = inspector.targets_of(y, n_rows)
    skip = inspector.in_bag(values, targets) if out_of_bag else None
    n_voters = np.full(n_rows, fitted.divisor) if skip is None else (skip == 0).sum(axis=0)
    if not n_voters.any():
        raise ValueError("Every tree drew every row, so none is out of bag.")
    rows = slice(None) if n_voters.all() else n_voters > 0
    weights = None if sample_weight is None else to_host(read_weights(sample_weight, n_rows))[rows]
    scored_values, targets = values[rows], targets[rows]
    first_scores = inspector.first_scores(X, n_rows)[rows, None]

    def scores(sums: Float64Array) -> Float64Array:
        """For each repeat in `sums[row, repeat, output column]`."""
        raw = sums[rows] / n_voters[rows, None, None] + first_scores
        if scoring is None:
            return default_scores(inspector, raw, targets, weights)
        repeats = raw.swapaxes(0, 1)
        return np.array(
            [inspector.score(scoring, scored_values, r, targets, weights) for r in repeats]
        )

    donor_rows = _donor_rows(n_rows, n_repeats, random_state)
    importances = np.zeros((fitted.n_features, n_repeats))
    with host_backend(model.n_jobs) as backend:
        trees, sums = (
            fitted.forest.loaded_on(backend),
            _sums(backend, fitted, values, skip)[:, None],
        )
        unshuffled = scores(sums)
        for start in range(0, n_repeats, MAX_REPEATS):
            repeats = slice(start, start + MAX_REPEATS)
            permutations = Permutations(values, donor_rows[:, repeats], skip, fitted.hard_vote)
            for feature, changes in backend.permuted_changes(trees, permutations, sums.shape[2]):
                importances[feature, repeats] = unshuffled - scores(sums + changes)
    return Bunch(
        importances=importances,
        importances_mean=importances.mean(axis=1),
        importances_std=importances.std(axis=1),
        feature_names=fitted.feature_names,
    )


def _sums(
    backend: Backend, model: FittedModel, values: Array, skip: BoolArray | None
) -> Float64Array:
    """[row, output column], of the trees that do not skip each row."""
    sums, trees = (
        np.zeros((values.shape[0], model.forest.n_columns)),
        model.forest.loaded_on(backend),
    )
    for rows, block in dense_blocks(values):
        skipped = None if skip is None else skip[:, rows]
        backend.add_predictions(trees, backend.upload(block), sums[rows], model.hard_vote, skipped)
    return sums


def _donor_rows(n_rows: int, n_repeats: int, random_state: Any) -> Int64Array:
    """Each shuffle is of the one before, as in scikit-learn."""
    generator = np.random.RandomState(check_random_state(random_state).randint(2**31))
    order, donor_rows = np.arange(n_rows), [np.arange(n_rows)]
    for _ in range(n_repeats):
        generator.shuffle(order)
        donor_rows.append(donor_rows[-1][order])
    return np.column_stack(donor_rows[1:])
