"""Friedman's gradient boosting: trees fit the gradients, and each leaf then takes its best step."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier

from gputrees.data.arrays import to_host
from gputrees.data.dataset import Dataset
from gputrees.estimators.base_boosting import (
    BaseBoosting,
    BoostedClassifier,
    BoostedRegressor,
    StoppingParams,
    subset,
)
from gputrees.estimators.parameters import (
    BOOSTED_CLASSIFIER_CONSTRAINTS,
    BOOSTED_REGRESSOR_CONSTRAINTS,
    CLASSIC_CONSTRAINTS,
    count_rows,
    features_per_node,
)
from gputrees.estimators.sklearn_private import take_rows
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.boosting import LOGISTIC, SQUARED
from gputrees.model.fitted import FittedModel
from gputrees.training.boosting.objectives import Objective
from gputrees.training.boosting.rounds import BoostingParams
from gputrees.training.forest.fit import UNLIMITED


class _ClassicBoosting(BaseBoosting):
    def fit(self, X: Any, y: Any, sample_weight: Any = None, monitor: Any = None) -> Self:
        """Boost the trees. If this fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
        monitor : callable, default=None
            Called as `monitor(round, estimator, {})` after each round; True stops the fit.
        """
        is_warm = bool(self.warm_start) and self.__sklearn_is_fitted__()

        def fit(model: Self) -> None:
            data = model._read_data(X, y, sample_weight, reset=not is_warm)
            model._begin(data, is_warm)
            rows, sets, patience = [np.arange(len(data.targets))], [data], model.n_iter_no_change
            if patience is not None:
                if callable(model.loss):
                    raise ValueError("A loss function gives no loss for n_iter_no_change to watch.")
                rows = model._hold_out(data, model.validation_fraction)
                sets = [subset(data, own) for own in rows]
            if not is_warm:
                model._fit_init(X, sets[0], rows[0])
            starts = None
            if model.init_ is not None:
                start = np.broadcast_to(
                    model._init_scores(X), (len(data.targets), model.n_trees_per_iteration_)
                )
                model._objective.check_start(start, to_host(data.targets))
                starts = [start[own] for own in rows]
            watch = monitor and (lambda number: monitor(number, model._with_attributes(), {}))
            tol = model.tol / model._loss_factor()
            schedule = StoppingParams(
                model.n_estimators, "loss", not callable(model.loss), patience, tol, watch
            )
            model._boost(sets, starts, schedule, is_warm)
            model._with_attributes()

        return self._fit_atomically(fit, is_warm)

    def _loss_factor(self) -> int:
        """scikit-learn reports the squared error and the binary deviance, not their halves."""
        return 2 if self._objective.kind in (SQUARED, LOGISTIC) else 1

    def _with_attributes(self) -> Self:
        self.train_score_, self.validation_score_ = (
            -self._loss_factor() * np.array(own[1:]) for own in self._history
        )
        self.n_estimators_ = len(self._forest) // self.n_trees_per_iteration_
        self.max_features_ = features_per_node(self.max_features, self.n_features_in_)
        return self

    def _fit_init(self, X: Any, data: Dataset, rows: Array) -> None:
        self.init_ = self.init
        if self.init is not None and not isinstance(self.init, str):
            options = {} if data.weights is None else {"sample_weight": to_host(data.weights)}
            own = X if self.n_iter_no_change is None else take_rows(X, rows)
            self.init_ = clone(self.init).fit(own, to_host(data.targets)[:, 0], **options)

    def _init_scores(self, X: Any) -> Array:
        if isinstance(self.init_, str):
            return np.zeros(self.n_trees_per_iteration_)
        if is_classifier(self):
            known = to_host(self.init_.predict_proba(X))  # a rare class may have been held out
            predicted = np.zeros((len(known), max(self.n_classes_, 2)))
            classes = getattr(self.init_, "classes_", np.arange(known.shape[1]))
            predicted[:, np.asarray(classes, np.intp)] = known
        else:
            predicted = to_host(self.init_.predict(X))
        return self._objective.link(np.reshape(predicted, (len(predicted), -1)).astype(float))

    def _fitted_model(self) -> FittedModel:
        total = super()._fitted_model()
        if self.init_ is not None and not isinstance(self.init_, str):
            raise ValueError(
                f"This model adds its trees to the predictions of init={self.init_!r}, which "
                "cannot be exported or explained."
            )
        return total

    def _init_raw_scores(self, X: Any) -> Array:
        return self._baseline if self.init_ is None else self._init_scores(X)

    def _boosting_params(self, data: Dataset) -> BoostingParams:
        n_rows, n_features = data.values.shape
        weight = self.subsample * float(
            n_rows if data.weights is None else to_host(data.weights).sum()
        )
        return BoostingParams(
            seed=self._seed,
            objective=self._objective,
            learning_rate=float(self.learning_rate),
            max_bins=int(self.max_bins),
            max_depth=min(int(self.max_depth or UNLIMITED), UNLIMITED),
            max_leaves=min(int(self.max_leaf_nodes or 0), UNLIMITED),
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


class GradientBoostingClassifier(BoostedClassifier, _ClassicBoosting):
    """Friedman's boosting for classes. The parameters are scikit-learn's, with four added."""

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
        ccp_alpha: float = 0.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        device: str | list[str] = "auto",
    ) -> None:
        self._store(locals())


class GradientBoostingRegressor(BoostedRegressor, _ClassicBoosting):
    """Friedman's boosting for numbers. The parameters are scikit-learn's, with four added."""

    _parameter_constraints = CLASSIC_CONSTRAINTS | BOOSTED_REGRESSOR_CONSTRAINTS

    def __init__(
        self,
        *,
        loss: str | Callable[..., Any] = "squared_error",
        alpha: float = 0.9,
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
        ccp_alpha: float = 0.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        device: str | list[str] = "auto",
    ) -> None:
        self._store(locals())

    def _new_objective(self, data: Dataset) -> Objective:
        return self._objective_at(data, self.alpha)
