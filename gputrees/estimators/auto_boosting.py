"""Boosters that choose their own settings."""

import sys
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from gputrees.data.arrays import to_host
from gputrees.data.binning import BYTE_BINS
from gputrees.data.dataset import Dataset, count_weighted
from gputrees.estimators.base_boosting import subset
from gputrees.estimators.eval_sets import (
    TRAINING,
    VALIDATION,
    Rows,
    ValidatedBoosting,
    validation_rows,
)
from gputrees.estimators.hist_boosting import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from gputrees.estimators.parameters import (
    AUTO_CLASSIFIER_CONSTRAINTS,
    AUTO_REGRESSOR_CONSTRAINTS,
)
from gputrees.estimators.several_outputs import (
    MultiLabelBooster,
    MultiOutputBooster,
)
from gputrees.kernels.layout.trees import Tree
from gputrees.training.boosting.loop import BoostingFit, History
from gputrees.training.boosting.search import (
    MIN_ROWS,
    FoldResult,
    ParameterSearch,
    Params,
    Trial,
    draw_folds,
)
from gputrees.training.features.fine_bins import choose_max_bins
from gputrees.training.features.unexplained import examined_rows

_WITHOUT_SEARCH = {"max_leaf_nodes": 4, "learning_rate": 0.1, "max_iter": 50, "min_samples_leaf": 1}
# With other losses, the step of a leaf of two rows can be far off.
_STEADY_LOSSES = ("squared_error", "log_loss")
_HEAVY_QUANTILE = 0.99  # of the weights


class _AutoBoosting(ValidatedBoosting):
    _booster_class: type

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """Choose boosters, fit them to all of `X`, and average them into one model.

        If this fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), default=None
        offset : array-like of shape (n_samples,) or (n_samples, n_classes), default=None
            A known part of each row's raw score, such as the logarithm of its exposure, or another
            model's log-odds. The model learns the rest, and then needs an offset to predict.
        X_val, y_val, sample_weight_val, offset_val : default=None
            Rows to choose on, in place of random folds of `X`. Pass them if the model will meet
            later times, or other people or places, than it is fitted on.
        """
        training = {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset}
        given = X_val, y_val, sample_weight_val, offset_val
        validation = validation_rows(dict(zip(training, given, strict=True)))
        return self._fit_atomically(lambda model: model._fit(training, validation))

    def _fit(self, training: Rows, validation: Rows | None) -> None:
        data = self._start_fit(**training, is_warm=False)
        common = self._common_params(data)
        folds = self._folds(data, training, validation)
        trials, chosen = list[Trial](), [_WITHOUT_SEARCH]
        if folds:
            search = ParameterSearch(
                validate=lambda params: [self._validate(common | params, fold) for fold in folds],
                strategies=self._strategies(),
                n_searched_rows=count_weighted(folds[0][TRAINING]),
                n_held_out_rows=sum(count_weighted(fold[VALIDATION]) for fold in folds),
                n_rows=count_weighted(data),
                n_features=self.n_features_in_,
                n_columns=self._objective.n_columns,
                is_classification=data.n_classes[0] > 0,
                may_constrain=self.interaction_cst is None,
                zero_is_perfect=self._objective.zero_is_perfect,
            )
            chosen = search.choose(trials := search.run())
            folds.clear()
        self.trials_ = [
            trial.params | {"max_iter": trial.n_rounds, "loss": trial.loss} for trial in trials
        ]
        self.chosen_params_ = [
            common | params | {"early_stopping": False, "random_state": (self._seed + n) % 2**32}
            for n, params in enumerate(chosen)
        ]
        self._average(
            [self._boost_with(params, {TRAINING: data}) for params in self.chosen_params_]
        )

    def _common_params(self, data: Dataset) -> Params:
        examined = examined_rows(self._objective, data)
        bins = choose_max_bins(examined, BYTE_BINS, self.n_features_in_, self.n_jobs)
        return self._given_params() | {
            "min_samples_leaf": 2 if self.loss in _STEADY_LOSSES else 10,
            "l2_regularization": self._l2_penalty(data),
            # Where finer bins do not help, "auto" would test every fold again.
            "max_bins": "auto" if np.ndim(bins) else BYTE_BINS,
        }

    def _given_params(self) -> Params:
        """Those that the user set and that shape the model, which the boosters take as they are."""
        defaults = self._booster_class().get_params()
        return {
            name: value
            for name, value in self.get_params().items()
            if name not in ("verbose", "random_state", "n_jobs", "device")
            and (type(value) is not type(defaults[name]) or value != defaults[name])
        }

    def _l2_penalty(self, data: Dataset) -> float:
        """The weight of one row. Under a log link, the hessian for each target above 0.

        So the model does not depend on the unit of the weights, or on that of y.
        """
        weights = np.ones(len(data.targets)) if data.weights is None else to_host(data.weights)
        targets, weights = to_host(data.targets)[weights > 0], weights[weights > 0]
        # A few very heavy rows would raise the penalty until nothing is learned from the others.
        weights = weights.clip(max=np.quantile(weights, _HEAVY_QUANTILE))
        if self._objective.has_log_link:
            means = np.average(targets, axis=0, weights=weights)
            hessians = weights.sum() * means ** (2 - self._objective.variance_power)
            return float((hessians / np.count_nonzero(targets, axis=0).clip(1)).min())
        # In a table too small to search, a weight of 2 stays the same as two rows.
        return min(float(weights.mean()), 1.0 if len(weights) < MIN_ROWS else np.inf)

    def _strategies(self) -> list[Params]:
        if self._objective.n_columns == 1 or self.monotonic_cst is not None:
            return [{}]  # which leaves a tree for each column
        return [{"multi_strategy": name} for name in ("multi_output_tree", "one_output_per_tree")]

    def _folds(
        self, data: Dataset, training: Rows, validation: Rows | None
    ) -> list[dict[str, Dataset]]:
        if validation:
            return [{TRAINING: data, VALIDATION: self._read_watched(data, training, validation)}]
        if count_weighted(data) < MIN_ROWS:
            return []
        return [
            {TRAINING: subset(data, fold.training), VALIDATION: subset(data, fold.validation)}
            for fold in draw_folds(data, self._seed)
        ]

    def _validate(self, params: Params, fold: dict[str, Dataset]) -> FoldResult:
        params = params | {"early_stopping": True, "keep_best": False, "random_state": self._seed}
        booster = self._boost_with(params, fold)
        return FoldResult(-booster.validation_score_, booster.feature_importances_)

    def _boost_with(self, params: Params, datasets: dict[str, Dataset]) -> Any:
        """A booster with those parameters and this one's, fitted on rows that are read already."""
        if self.verbose:
            print(f"Boosting {len(datasets[TRAINING].targets):,} rows: {params}", file=sys.stderr)
        booster = self._booster_class()
        vars(booster).update(vars(self) | params, verbose=0)
        booster.do_early_stopping_, booster._seed = params["early_stopping"], booster._draw_seed()
        booster._boost(list(datasets.values()), None, booster._loop_params(datasets), False)
        return booster

    def _average(self, boosters: list[Any]) -> None:
        """Their rounds take turns, so that the first rounds of the whole are those of each."""
        first = boosters[0]
        self._objective, self._baseline = first._objective, first._baseline
        self.n_trees_per_iteration_, self.device_ = first.n_trees_per_iteration_, first.device_
        self.is_target_encoded_ = first.is_target_encoded_
        trees, progress = list[Tree](), []
        for booster in boosters:
            forest = booster._forest
            forest.trees.leaf_values["value"] /= len(boosters)
            trees += map(forest.tree, range(len(forest)))
            progress.append(np.arange(len(forest)) // self.n_trees_per_iteration_ / booster.n_iter_)
        order = np.concatenate(progress).argsort(kind="stable").tolist()
        self._keep(BoostingFit([trees[number] for number in order], History([[], []], {})))

    def _keep_history(self, history: History) -> None:
        super()._keep_history(history)
        self.n_iter_ = self._n_rounds


class AutoBoostingClassifier(MultiLabelBooster, _AutoBoosting):
    """Boosted trees for classes, with nothing to tune.

    It tries a few sizes of tree and ways to sample on held-out rows. It then fits the best one to
    four of those settings to all the rows, and averages their raw scores.

    Parameters
    ----------
    class_weight : dict, "balanced" or None, default=None
        A weight for each class, which multiplies `sample_weight`. "balanced" gives all classes the
        same total.
    monotonic_cst : array-like, dict or None, default=None
        1, -1 or 0 for each column, or a dict of them by name. The prediction may only rise (1) or
        only fall (-1) with that column; with two classes, the probability of the second. It takes
        one output, at most two classes, and no unordered categories.
    interaction_cst : list of lists, "pairwise", "no_interactions" or None, default=None
        Groups of columns, by name or position. A path through a tree uses columns of one group
        only, and the columns in no group form one more. "pairwise" allows any two columns, and
        "no_interactions" one; for those, groups times columns must stay within 2**30.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns that hold categories, as names, positions or a mask. "from_dtype" takes those
        with text or a categorical dtype.
    verbose : int, default=0
        Above 0, `fit` shows its progress.
    random_state : int, RandomState or None, default=None
        The seed. The same integer gives the same model on every device.
    n_jobs : int or None, default=None
        The number of CPU threads. None and -1 use every core that the process may, and -2 all but
        one. The model does not depend on it.
    device : str or list of str, default="auto"
        "cpu", "cuda", "cuda:1", or a list of GPUs. "auto" uses a GPU if there is one and the work
        is large enough to gain from it.

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of `predict_proba`'s columns. A tree or a forest with several
        outputs has a list of such arrays.
    n_classes_ : int
        The number of classes, or an array of each output's.
    chosen_params_ : list of dict
        The parameters of each `HistGradientBoosting*` that is averaged, with the best first.
    trials_ : list of dict
        What was tried, with the best first: its parameters, and its mean `loss` on held-out rows. A
        table of under 50 rows gets fixed settings, and no trials.
    n_iter_ : int
        The rounds of all the averaged boosters together.
    is_categorical_ : ndarray of bool or None
        The columns that were read as categories. None if there are none.
    n_outputs_ : int
        The number of columns of `y`.
    n_features_in_, feature_names_in_ : int, ndarray
        The number of columns in `fit`, and their names if those are text.
    device_ : str
        Where the model was fitted, such as "cpu" or "cuda:0".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> AutoBoostingClassifier(random_state=0).fit(X, y).predict(X[[0, 50, 100]]).tolist()
    [0, 1, 2]
    """

    _parameter_constraints = AUTO_CLASSIFIER_CONSTRAINTS
    _booster_class = HistGradientBoostingClassifier
    loss = "log_loss"

    def __init__(
        self,
        *,
        class_weight: Any = None,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        categorical_features: Any = "from_dtype",
        verbose: int = 0,
        random_state: Any = None,
        n_jobs: int | None = None,
        device: str | list[str] = "auto",
    ) -> None:
        self._store(locals())


class AutoBoostingRegressor(MultiOutputBooster, _AutoBoosting):
    """Boosted trees for numbers, with nothing to tune.

    It tries a few sizes of tree and ways to sample on held-out rows. It then fits the best one to
    four of those settings to all the rows, and averages their raw scores.

    Parameters
    ----------
    loss : str, default="squared_error"
        What boosting minimizes: any `loss` of `HistGradientBoostingRegressor` but a function.
    quantile : float, list of floats or None, default=None
        The quantile that loss="quantile" predicts. A rising list gives a column for each, and they
        never cross. With loss="huber", the fraction of the errors that are squared; None is 0.9.
    power : float, default=1.5
        For loss="tweedie": the variance of y is taken to grow as this power of its mean. 1 is the
        Poisson loss, and 2 the gamma loss.
    monotonic_cst : array-like, dict or None, default=None
        1, -1 or 0 for each column, or a dict of them by name. The prediction may only rise (1) or
        only fall (-1) with that column; with two classes, the probability of the second. It takes
        one output, at most two classes, and no unordered categories.
    interaction_cst : list of lists, "pairwise", "no_interactions" or None, default=None
        Groups of columns, by name or position. A path through a tree uses columns of one group
        only, and the columns in no group form one more. "pairwise" allows any two columns, and
        "no_interactions" one; for those, groups times columns must stay within 2**30.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns that hold categories, as names, positions or a mask. "from_dtype" takes those
        with text or a categorical dtype.
    verbose : int, default=0
        Above 0, `fit` shows its progress.
    random_state : int, RandomState or None, default=None
        The seed. The same integer gives the same model on every device.
    n_jobs : int or None, default=None
        The number of CPU threads. None and -1 use every core that the process may, and -2 all but
        one. The model does not depend on it.
    device : str or list of str, default="auto"
        "cpu", "cuda", "cuda:1", or a list of GPUs. "auto" uses a GPU if there is one and the work
        is large enough to gain from it.

    Attributes
    ----------
    chosen_params_ : list of dict
        The parameters of each `HistGradientBoosting*` that is averaged, with the best first.
    trials_ : list of dict
        What was tried, with the best first: its parameters, and its mean `loss` on held-out rows. A
        table of under 50 rows gets fixed settings, and no trials.
    n_iter_ : int
        The rounds of all the averaged boosters together.
    is_categorical_ : ndarray of bool or None
        The columns that were read as categories. None if there are none.
    n_outputs_ : int
        The number of columns of `y`.
    n_features_in_, feature_names_in_ : int, ndarray
        The number of columns in `fit`, and their names if those are text.
    device_ : str
        Where the model was fitted, such as "cpu" or "cuda:0".
    """

    _parameter_constraints = AUTO_REGRESSOR_CONSTRAINTS
    _booster_class = HistGradientBoostingRegressor

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        quantile: float | Sequence[float] | None = None,
        power: float = 1.5,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        categorical_features: Any = "from_dtype",
        verbose: int = 0,
        random_state: Any = None,
        n_jobs: int | None = None,
        device: str | list[str] = "auto",
    ) -> None:
        self._store(locals())
