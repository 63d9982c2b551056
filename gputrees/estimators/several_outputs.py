"""What a booster adds to take several labels, several outputs or several quantiles."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gputrees.data.arrays import device_of, to_device_of, to_host
from gputrees.data.dataset import Dataset
from gputrees.data.targets import read_weights
from gputrees.estimators.boosting_mixins import BoostedClassifier, BoostedRegressor
from gputrees.estimators.mixins import warn_of_column_vector
from gputrees.kernels.layout.arrays import Array
from gputrees.model.metrics import d2_pinball
from gputrees.training.boosting.objectives import Objective


class MultiLabelBooster(BoostedClassifier):
    """With several columns of `y`, each is a label of two classes, and has one raw score.

    `classes_` then numbers the labels, as in scikit-learn's models that give one such matrix.
    """

    _label_classes: list[Array] | None = None  # of each of several labels

    @property
    def _class_lists(self) -> list[Array]:
        return self._label_classes or super()._class_lists

    def _read_targets(self, y: Any, n_rows: int, reset: bool) -> tuple[Array, tuple[int, ...]]:
        if reset:
            self._label_classes = None
        targets, n_classes = super()._read_targets(y, n_rows, reset)
        if len(n_classes) == 1:
            warn_of_column_vector(y)
            return targets, n_classes
        if self.class_weight is not None:
            raise ValueError(
                "class_weight cannot weigh several labels, as a row has one weight for them all. "
                "Use sample_weight, or a model for each label."
            )
        if reset:
            found = self.classes_
            self._label_classes = both = [
                _two_classes(label, classes) for label, classes in enumerate(found)
            ]
            self.classes_, self.n_classes_ = np.arange(len(found)), np.full(len(found), 2)
            always_on = [labels[0] != two[0] for labels, two in zip(found, both, strict=True)]
            with device_of(targets):
                targets += to_device_of(np.array(always_on, float), targets)
        return targets, (2,) * len(n_classes)

    def _with_cached_scores(self, X: Any, raw: Array) -> Self:
        stand_in = super()._with_cached_scores(X, raw)
        if self._label_classes:  # a scorer would take two numbered labels for two classes
            stand_in.classes_ = self._label_classes
        return stand_in

    def _as_returned(self, probabilities: Array) -> Array:
        """Several labels give one matrix, of the probability that each is on."""
        if self.n_outputs_ == 1:
            return probabilities
        with device_of(probabilities):
            return probabilities[:, 1::2].copy()


def _two_classes(label: int, classes: Array) -> Array:
    """A label that is always 0, or always 1, has both classes all the same."""
    if len(classes) == 2:
        return classes
    if len(classes) == 1 and classes.dtype.kind in "biuf" and classes[0] in (0, 1):
        return np.array([0, 1], classes.dtype)
    raise ValueError(
        f"Each of several labels must have two classes, such as 0 and 1, but column {label} of y "
        f"has {len(classes)}. Fit a model for each column, or a forest."
    )


class MultiOutputBooster(BoostedRegressor):
    """It has a raw score for each column of `y`, or for each of several quantiles of one."""

    def _new_objective(self, data: Dataset) -> Objective:
        return self._objective_at(data, read_quantiles(self.quantile))

    def _read_targets(self, y: Any, n_rows: int, reset: bool) -> tuple[Array, tuple[int, ...]]:
        targets, n_classes = super()._read_targets(y, n_rows, reset)
        if len(n_classes) == 1:
            warn_of_column_vector(y)
        return targets, n_classes

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The R² of `predict`; for a list of quantiles, the mean of their D² pinball scores."""
        check_is_fitted(self)
        if not self._objective.quantiles:
            return super().score(X, y, sample_weight, offset=offset)
        predicted = self.predict(X, offset=offset)
        n_rows = len(predicted)
        weights = None if sample_weight is None else to_host(read_weights(sample_weight, n_rows))
        targets = self._validation_targets(y, n_rows)
        return d2_pinball(self._objective.quantiles, targets, to_host(predicted), weights)


def read_quantiles(quantile: Any) -> float | tuple[float, ...] | None:
    """The parameter `quantile` as one number, or as a tuple of them."""
    if quantile is None or np.ndim(quantile) == 0:
        return quantile
    try:
        quantiles = np.asarray(quantile, float)
    except (TypeError, ValueError):
        quantiles = np.empty(0)
    if quantiles.ndim > 1 or not (len(quantiles) and (np.diff([0, *quantiles, 1]) > 0).all()):
        raise ValueError(
            f"quantile must be between 0 and 1, or a rising list of such numbers, not {quantile!r}."
        )
    return tuple(quantiles.tolist())
