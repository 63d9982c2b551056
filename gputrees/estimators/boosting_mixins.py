"""What sets boosted classifiers and regressors apart: their losses, and what they predict."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gputrees.data.arrays import array_module, device_of, to_host
from gputrees.data.dataset import Dataset
from gputrees.estimators.base_boosting import BaseBoosting
from gputrees.estimators.mixins import Classifier, Regressor
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.boosting import (
    EXPONENTIAL,
    GAMMA,
    HUBER,
    LOGISTIC,
    POISSON_LOSS,
    QUANTILE,
    SOFTMAX,
    SQUARED,
    TWEEDIE,
)
from gputrees.training.boosting.custom_loss import CustomLoss
from gputrees.training.boosting.objectives import Objective

_NOT_NEGATIVE = "loss={!r} requires non-negative y and sum(y) > 0."


class BoostedClassifier(Classifier, BaseBoosting):
    """The losses and predictions of boosted classifiers."""

    def _check_domain(self, targets: Array) -> None:
        if targets.min() < 0:
            raise ValueError("y_val has classes that y does not.")

    def _new_objective(self, data: Dataset) -> Objective:
        function = self.loss if callable(self.loss) else None
        if isinstance(function, CustomLoss) and function.link is not None:
            raise ValueError("A classifier's loss takes no link: its raw scores are log-odds.")
        if data.n_classes[0] <= 2:
            kind = EXPONENTIAL if self.loss == "exponential" else LOGISTIC
            return Objective(kind, len(data.n_classes), function=function)
        if self.loss == "exponential":
            raise ValueError(f"loss='exponential' takes two classes; y has {data.n_classes[0]}.")
        return Objective(SOFTMAX, data.n_classes[0], function=function)

    def _predictions(self, raw: Array) -> Array:
        if len(self._class_lists[0]) > 1:
            return self._objective.predictions(raw)
        with device_of(raw):
            return array_module(raw).ones_like(raw)

    def decision_function(self, X: Any, *, offset: Any = None) -> Array:
        """The raw scores: of the second of two classes, or a column for each class or label.

        `offset` is added to them: one number, or an array of their shape. A model that was fitted
        with an offset needs one here, and in its other methods.
        """
        return _squeezed(self._offset_by(offset)._raw_scores(X))

    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """The probability of each of `classes_`, in an array of shape (n_samples, n_classes).

        Several labels give an array of shape (n_samples, n_labels): the probability of each.
        """
        return Classifier.predict_proba(self._offset_by(offset), X)

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Array:
        """The logarithm of `predict_proba`."""
        return Classifier.predict_log_proba(self._offset_by(offset), X)

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """The likeliest class of each row; the first of `classes_` among equals."""
        return Classifier.predict(self._offset_by(offset), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The accuracy of `predict`."""
        return Classifier.score(self._offset_by(offset), X, y, sample_weight)

    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """`decision_function` after each round."""
        return map(_squeezed, self._offset_by(offset)._staged_raw_scores(X))

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """`predict_proba` after each round."""
        return map(self._as_returned, self._staged_predictions(X, offset))

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """`predict` after each round."""
        return map(self._labels_from_proba, self._staged_predictions(X, offset))


def _squeezed(raw: Array) -> Array:
    return raw[:, 0] if raw.shape[1] == 1 else raw


class BoostedRegressor(Regressor, BaseBoosting):
    """The losses and predictions of boosted regressors."""

    def _check_domain(self, targets: Array) -> None:
        if self.loss == "gamma" and to_host(targets).min() <= 0:
            raise ValueError("loss='gamma' requires strictly positive y.")
        if self.loss == "tweedie" and self.power == 2 and to_host(targets).min() <= 0:
            raise ValueError("loss='tweedie' with power=2 requires strictly positive y.")
        if self.loss in ("poisson", "tweedie") and to_host(targets).min() < 0:
            raise ValueError(_NOT_NEGATIVE.format(self.loss))

    def _objective_at(self, data: Dataset, quantile: float | tuple[float, ...] | None) -> Objective:
        if isinstance(quantile, tuple) and self.loss != "quantile":
            raise ValueError(f"A list of quantiles needs loss='quantile', not {self.loss!r}.")
        objective, n_outputs = self._objective_of_loss(data, quantile), len(data.n_classes)
        if objective.quantiles and n_outputs > 1:
            raise ValueError(
                f"A list of quantiles takes one output; y has {n_outputs}. Fit a model for each."
            )
        return objective._replace(n_columns=len(objective.quantiles) or n_outputs)

    def _objective_of_loss(
        self, data: Dataset, quantile: float | tuple[float, ...] | None
    ) -> Objective:
        if isinstance(self.loss, CustomLoss) and self.loss.link == "log":
            means = np.average(to_host(data.targets), axis=0, weights=to_host(data.weights))
            if self.loss.baseline is None and not means.min() > 0:
                raise ValueError("link='log' needs a positive mean of y, or a baseline.")
            return Objective(POISSON_LOSS, function=self.loss)
        if callable(self.loss):
            return Objective(SQUARED, function=self.loss)
        if self.loss == "quantile" and quantile is None:
            raise ValueError("loss='quantile' needs `quantile`.")
        self._check_domain(data.targets)
        if self.loss in ("poisson", "tweedie") and not to_host(data.targets).any(axis=0).all():
            raise ValueError(_NOT_NEGATIVE.format(self.loss))
        if self.loss == "tweedie" and 1 < self.power < 2:
            return Objective(TWEEDIE, power=float(self.power))
        return {
            "squared_error": Objective(SQUARED),
            "absolute_error": Objective(QUANTILE, factor=2.0),
            "quantile": Objective(QUANTILE, quantile=quantile or 0.5),
            "huber": Objective(HUBER, quantile=quantile or 0.9),
            "poisson": Objective(POISSON_LOSS),
            "gamma": Objective(GAMMA),
            "tweedie": Objective(POISSON_LOSS if self.power == 1 else GAMMA),
        }[self.loss]

    def _as_returned(self, columns: Array) -> Array:
        return columns if self._objective.quantiles else _squeezed(columns)

    def predict_raw(self, X: Any, *, offset: Any = None) -> Array:
        """The raw scores, which for the Poisson, Tweedie and gamma losses are logarithms.

        `offset` is added to them: one number, or one for each row. A model that was fitted with an
        offset needs one here, and in its other methods.
        """
        raw = self._offset_by(offset)._raw_scores(X)
        return self._predictions(raw) if self._objective.quantiles else _squeezed(raw)

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """Each row's mean, median or quantile, as the loss has it. `offset` is on the raw scale.

        Several outputs, or a list of quantiles, give a column each. Quantiles never cross.
        """
        return Regressor.predict(self._offset_by(offset), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The R² of `predict`."""
        return Regressor.score(self._offset_by(offset), X, y, sample_weight)

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """`predict` after each round."""
        return map(self._as_returned, self._staged_predictions(X, offset))
