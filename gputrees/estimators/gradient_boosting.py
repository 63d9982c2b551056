"""Friedman's gradient boosting: trees fit the gradients, and each leaf then takes its best step."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier

from gputrees.data.arrays import to_host
from gputrees.data.binning import BYTE_BINS
from gputrees.data.dataset import Dataset
from gputrees.data.names import select_columns
from gputrees.estimators.base_boosting import BaseBoosting, subset
from gputrees.estimators.boosting_mixins import BoostedClassifier, BoostedRegressor
from gputrees.estimators.callbacks import BoosterCallbacks
from gputrees.estimators.eval_sets import TRAINING, VALIDATION
from gputrees.estimators.mixins import SingleOutput
from gputrees.estimators.parameters import (
    BOOSTED_CLASSIFIER_CONSTRAINTS,
    BOOSTED_REGRESSOR_CONSTRAINTS,
    CLASSIC_CONSTRAINTS,
    count_rows,
    features_per_node,
    growth_limit,
)
from gputrees.estimators.sklearn_private import take_rows
from gputrees.kernels.layout.arrays import Float64Array, Int32Array
from gputrees.kernels.layout.boosting import LOGISTIC, SQUARED
from gputrees.training.boosting.evaluation import LOSS
from gputrees.training.boosting.holdout import hold_out
from gputrees.training.boosting.loop import BoostingFit, History, Listener, LoopParams
from gputrees.training.boosting.objectives import Objective
from gputrees.training.boosting.rounds import BoostingParams


class _Monitor(Listener):
    """Calls the `monitor` of scikit-learn's `fit`, with the model so far."""

    def __init__(self, monitor: Callable[..., bool], model: BaseBoosting) -> None:
        self._monitor, self._model = monitor, model

    def end_round(self, n_rounds: int, fit: BoostingFit) -> bool:
        self._model._keep(fit)
        return self._monitor(n_rounds - 1, self._model, {})


class _ClassicBoosting(BaseBoosting, BoosterCallbacks):
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, monitor: Any = None, *, offset: Any = None
    ) -> Self:
        """Boost the trees. If this fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
        monitor : callable, default=None
            Called as `monitor(round, estimator, {})` after each round; True stops the fit.
        offset : array-like of shape (n_samples,) or (n_samples, n_classes), default=None
            A known part of each row's raw score, such as the logarithm of its exposure, or another
            model's log-odds. The model learns the rest, and then needs an offset to predict.
        """
        if offset is not None and not (self.init is None or isinstance(self.init, str)):
            raise ValueError("An `init` estimator would not see the offset. Use one or the other.")
        is_warm = bool(self.warm_start) and self.__sklearn_is_fitted__()

        def fit(model: Self, listeners: list[Listener]) -> None:
            data = model._start_fit(X, y, sample_weight, offset, is_warm)
            parts, datasets = [np.arange(len(data.targets), dtype=np.int32)], [data]
            if model.n_iter_no_change is not None:
                if callable(model.loss):
                    raise ValueError("A loss function gives no loss for n_iter_no_change to watch.")
                parts = hold_out(data, model.validation_fraction, model._seed)
                datasets = [subset(data, rows) for rows in parts]
            if not is_warm:
                model._fit_init(X, datasets[0], parts[0])
            starts = None
            if model.init_ is not None:
                shape = (len(data.targets), model.n_trees_per_iteration_)
                start = np.broadcast_to(model._init_scores(X), shape)
                model._objective.check_start(start, to_host(data.targets))
                starts = [start[rows] for rows in parts]
            if monitor is not None:
                listeners = [*listeners, _Monitor(monitor, model)]
            params = model._loop_params(datasets)._replace(listeners=listeners)
            model._boost(datasets, starts, params, is_warm)

        return self._fit_with_callbacks(
            fit, is_warm, self.n_estimators, X, y, sample_weight=sample_weight
        )

    def _loop_params(self, datasets: list[Dataset]) -> LoopParams:
        named = dict(zip((TRAINING, VALIDATION), datasets, strict=False))
        # A classifier's `tol` is in the unit of its reported score; a regressor's has none.
        tol = self.tol / self._loss_factor() if is_classifier(self) else self.tol
        return LoopParams(
            n_rounds=self.n_estimators,
            evaluation=None if callable(self.loss) else self._evaluation(named, [LOSS]),
            records_scores=not callable(self.loss),
            stopping=None if self.n_iter_no_change is None else self._stopping_params(tol),
            verbose=bool(self.verbose),
        )

    def _loss_factor(self) -> int:
        """scikit-learn reports the squared error and the binary deviance, not their halves."""
        return 2 if self._objective.kind in (SQUARED, LOGISTIC) else 1

    def _keep_history(self, history: History) -> None:
        super()._keep_history(history)
        self.train_score_, self.validation_score_ = (
            -self._loss_factor() * np.array(scores[1:]) for scores in history.scores
        )
        self.n_estimators_ = self._n_rounds
        self.max_features_ = features_per_node(self.max_features, self.n_features_in_)

    def _fit_init(self, X: Any, data: Dataset, rows: Int32Array) -> None:
        self.init_ = self.init
        if self.init is not None and not isinstance(self.init, str):
            options = {} if data.weights is None else {"sample_weight": to_host(data.weights)}
            training_rows = X if self.n_iter_no_change is None else take_rows(X, rows)
            self.init_ = clone(self.init).fit(training_rows, to_host(data.targets)[:, 0], **options)

    def _init_scores(self, X: Any) -> Float64Array:
        if isinstance(self.init_, str):
            return np.zeros(self.n_trees_per_iteration_)
        if self._names:  # `init_` expects the columns of the fit, in their order
            X = select_columns(X, self._names)
        if is_classifier(self):
            known = to_host(self.init_.predict_proba(X))  # a rare class may have been held out
            predicted = np.zeros((len(known), max(self.n_classes_, 2)))
            classes = getattr(self.init_, "classes_", np.arange(known.shape[1]))
            predicted[:, np.asarray(classes, np.intp)] = known
        else:
            predicted = to_host(self.init_.predict(X))
        return self._objective.link(np.reshape(predicted, (len(predicted), -1)).astype(float))

    def _init_raw_scores(self, X: Any) -> Float64Array:
        return self._baseline if self.init_ is None else self._baseline + self._init_scores(X)

    def _boosting_params(self, data: Dataset) -> BoostingParams:
        n_rows, n_features = data.values.shape
        weight = self.subsample * float(
            n_rows if data.weights is None else to_host(data.weights).sum()
        )
        return BoostingParams(
            seed=self._seed,
            objective=self._objective,
            learning_rate=float(self.learning_rate),
            max_bins=BYTE_BINS if self.max_bins == "auto" else int(self.max_bins),
            max_depth=growth_limit(self.max_depth),
            max_leaves=growth_limit(self.max_leaf_nodes, if_none=0),
            min_samples_split=count_rows(self.min_samples_split, n_rows),
            min_samples_leaf=count_rows(self.min_samples_leaf, n_rows),
            min_hessian=self.min_weight_fraction_leaf * weight,
            min_gain=self.min_impurity_decrease * weight,
            subsample=float(self.subsample),
            tree_features=n_features,
            node_features=features_per_node(self.max_features, n_features),
            ccp_gain=self.ccp_alpha * weight,
            gradient_only_splits=True,
        )


class GradientBoostingClassifier(SingleOutput, BoostedClassifier, _ClassicBoosting):
    """Friedman's original gradient boosting, for classes.

    It is here for scripts that use scikit-learn's. `HistGradientBoostingClassifier` has more
    features.

    Parameters
    ----------
    loss : "log_loss", "exponential" or callable, default="log_loss"
        What boosting minimizes. "exponential" is AdaBoost's, for two classes. A function or a
        `CustomLoss` gives gradients of your own.
    learning_rate : float, default=0.1
        Each tree's values are multiplied by this. A lower rate needs more rounds, and usually ends
        better.
    n_estimators : int, default=100
        The most boosting rounds.
    subsample : float, default=1.0
        The chance that each row is used in a round.
    criterion : "friedman_mse" or "squared_error", default="friedman_mse"
        Both choose the same splits. It is here for scikit-learn's scripts.
    min_samples_split : int or float, default=2
        The fewest rows in a node that is split: a number, or a fraction of the table.
    min_samples_leaf : int or float, default=1
        The fewest rows in a leaf: a number, or a fraction of the table. A row that was drawn twice
        counts once.
    min_weight_fraction_leaf : float, default=0.0
        The least fraction of a tree's total weight in a leaf.
    max_depth : int or None, default=3
        The most splits between the root and a leaf. None sets no limit.
    min_impurity_decrease : float, default=0.0
        The least that a split must lower the impurity, multiplied by the node's fraction of the
        tree's weight.
    init : estimator, "zero" or None, default=None
        An estimator whose predictions the trees start from. None starts from the best constant.
    random_state : int, RandomState or None, default=None
        The seed. The same integer gives the same model on every device.
    max_features : int, float, "sqrt", "log2" or None, default=None
        How many columns each node draws and tries: a number, a fraction, or a function of the
        number of columns. None tries them all.
    verbose : int, default=0
        Above 0, `fit` shows a progress bar.
    max_leaf_nodes : int or None, default=None
        The most leaves in a tree, which then makes its best splits first. None sets no limit.
    warm_start : bool, default=False
        Whether `fit` keeps the fitted rounds and adds more. The loss, the columns and the classes
        must stay the same, and a new category counts as missing.
    validation_fraction : float, default=0.1
        The fraction of the rows that early stopping holds out.
    n_iter_no_change : int or None, default=None
        Hold out some rows, and stop after this many rounds without an improvement on them. None
        grows every round.
    tol : float, default=0.0001
        The least improvement in the score that early stopping counts.
    keep_best : bool, default=True
        Whether a model that used early stopping goes back to its best round. False keeps every
        round, as scikit-learn does.
    ccp_alpha : float, default=0.0
        Prune each subtree that lowers the impurity by no more than this for each leaf that it adds.
    max_bins : int or "auto", default="auto"
        A column of numbers is cut into at most this many ranges, and splits fall between them. From
        2 to 65,535; "auto" chooses for each column.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns that hold categories, as names, positions or a mask. "from_dtype" takes those
        with text or a categorical dtype.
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
    n_estimators_ : int
        How many rounds the model has.
    best_iteration_ : int or None
        How many rounds gave the best validation score. None without early stopping.
    train_score_, validation_score_ : ndarray
        The loss after each round. The second is empty without early stopping.
    n_trees_per_iteration_ : int
        How many trees a round has.
    is_target_encoded_ : ndarray of bool
        The columns of many categories that were also split by their categories' mean targets.
    is_categorical_ : ndarray of bool or None
        The columns that were read as categories. None if there are none.
    n_outputs_ : int
        The number of columns of `y`.
    n_features_in_, feature_names_in_ : int, ndarray
        The number of columns in `fit`, and their names if those are text.
    device_ : str
        Where the model was fitted, such as "cpu" or "cuda:0".
    """

    _parameter_constraints = CLASSIC_CONSTRAINTS | BOOSTED_CLASSIFIER_CONSTRAINTS
    class_weight = None

    def __init__(
        self,
        *,
        loss: str | Callable[..., Any] = "log_loss",
        learning_rate: float = 0.1,
        n_estimators: int = 100,
        subsample: float = 1.0,
        criterion: str = "friedman_mse",
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_depth: int | None = 3,
        min_impurity_decrease: float = 0.0,
        init: Any = None,
        random_state: Any = None,
        max_features: int | float | str | None = None,
        verbose: int = 0,
        max_leaf_nodes: int | None = None,
        warm_start: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | None = None,
        tol: float = 1e-4,
        keep_best: bool = True,
        ccp_alpha: float = 0.0,
        max_bins: int | str = "auto",
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        device: str | list[str] = "auto",
    ) -> None:
        self._store(locals())


class GradientBoostingRegressor(SingleOutput, BoostedRegressor, _ClassicBoosting):
    """Friedman's original gradient boosting, for numbers.

    It is here for scripts that use scikit-learn's. `HistGradientBoostingRegressor` has more
    features.

    Parameters
    ----------
    loss : str or callable, default="squared_error"
        What boosting minimizes: "squared_error" for the mean, "absolute_error" for the median,
        "quantile", "huber" for a mean that resists outliers, "poisson" for counts, "gamma" for
        positive amounts, or "tweedie" for amounts that are often 0. A function or a `CustomLoss`
        gives gradients of your own.
    alpha : float, default=0.9
        The quantile that loss="quantile" predicts. With loss="huber", the fraction of the errors
        that are squared.
    power : float, default=1.5
        For loss="tweedie": the variance of y is taken to grow as this power of its mean. 1 is the
        Poisson loss, and 2 the gamma loss.
    learning_rate : float, default=0.1
        Each tree's values are multiplied by this. A lower rate needs more rounds, and usually ends
        better.
    n_estimators : int, default=100
        The most boosting rounds.
    subsample : float, default=1.0
        The chance that each row is used in a round.
    criterion : "friedman_mse" or "squared_error", default="friedman_mse"
        Both choose the same splits. It is here for scikit-learn's scripts.
    min_samples_split : int or float, default=2
        The fewest rows in a node that is split: a number, or a fraction of the table.
    min_samples_leaf : int or float, default=1
        The fewest rows in a leaf: a number, or a fraction of the table. A row that was drawn twice
        counts once.
    min_weight_fraction_leaf : float, default=0.0
        The least fraction of a tree's total weight in a leaf.
    max_depth : int or None, default=3
        The most splits between the root and a leaf. None sets no limit.
    min_impurity_decrease : float, default=0.0
        The least that a split must lower the impurity, multiplied by the node's fraction of the
        tree's weight.
    init : estimator, "zero" or None, default=None
        An estimator whose predictions the trees start from. None starts from the best constant.
    random_state : int, RandomState or None, default=None
        The seed. The same integer gives the same model on every device.
    max_features : int, float, "sqrt", "log2" or None, default=None
        How many columns each node draws and tries: a number, a fraction, or a function of the
        number of columns. None tries them all.
    verbose : int, default=0
        Above 0, `fit` shows a progress bar.
    max_leaf_nodes : int or None, default=None
        The most leaves in a tree, which then makes its best splits first. None sets no limit.
    warm_start : bool, default=False
        Whether `fit` keeps the fitted rounds and adds more. The loss, the columns and the classes
        must stay the same, and a new category counts as missing.
    validation_fraction : float, default=0.1
        The fraction of the rows that early stopping holds out.
    n_iter_no_change : int or None, default=None
        Hold out some rows, and stop after this many rounds without an improvement on them. None
        grows every round.
    tol : float, default=0.0001
        The least improvement that early stopping counts, as a fraction of the loss, so that the
        unit of y does not matter.
    keep_best : bool, default=True
        Whether a model that used early stopping goes back to its best round. False keeps every
        round, as scikit-learn does.
    ccp_alpha : float, default=0.0
        Prune each subtree that lowers the impurity by no more than this for each leaf that it adds.
    max_bins : int or "auto", default="auto"
        A column of numbers is cut into at most this many ranges, and splits fall between them. From
        2 to 65,535; "auto" chooses for each column.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns that hold categories, as names, positions or a mask. "from_dtype" takes those
        with text or a categorical dtype.
    n_jobs : int or None, default=None
        The number of CPU threads. None and -1 use every core that the process may, and -2 all but
        one. The model does not depend on it.
    device : str or list of str, default="auto"
        "cpu", "cuda", "cuda:1", or a list of GPUs. "auto" uses a GPU if there is one and the work
        is large enough to gain from it.

    Attributes
    ----------
    n_estimators_ : int
        How many rounds the model has.
    best_iteration_ : int or None
        How many rounds gave the best validation score. None without early stopping.
    train_score_, validation_score_ : ndarray
        The loss after each round. The second is empty without early stopping.
    n_trees_per_iteration_ : int
        How many trees a round has.
    is_target_encoded_ : ndarray of bool
        The columns of many categories that were also split by their categories' mean targets.
    is_categorical_ : ndarray of bool or None
        The columns that were read as categories. None if there are none.
    n_outputs_ : int
        The number of columns of `y`.
    n_features_in_, feature_names_in_ : int, ndarray
        The number of columns in `fit`, and their names if those are text.
    device_ : str
        Where the model was fitted, such as "cpu" or "cuda:0".
    """

    _parameter_constraints = CLASSIC_CONSTRAINTS | BOOSTED_REGRESSOR_CONSTRAINTS

    def __init__(
        self,
        *,
        loss: str | Callable[..., Any] = "squared_error",
        alpha: float = 0.9,
        power: float = 1.5,
        learning_rate: float = 0.1,
        n_estimators: int = 100,
        subsample: float = 1.0,
        criterion: str = "friedman_mse",
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_depth: int | None = 3,
        min_impurity_decrease: float = 0.0,
        init: Any = None,
        random_state: Any = None,
        max_features: int | float | str | None = None,
        verbose: int = 0,
        max_leaf_nodes: int | None = None,
        warm_start: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | None = None,
        tol: float = 1e-4,
        keep_best: bool = True,
        ccp_alpha: float = 0.0,
        max_bins: int | str = "auto",
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        device: str | list[str] = "auto",
    ) -> None:
        self._store(locals())

    def _new_objective(self, data: Dataset) -> Objective:
        return self._objective_at(data, self.alpha)
