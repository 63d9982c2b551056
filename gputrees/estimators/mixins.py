"""What sets classifiers and regressors apart: their targets, and what they predict."""

import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import compute_sample_weight

from gputrees.data.arrays import array_module, as_array, device_of, to_host
from gputrees.data.columns import from_array
from gputrees.data.targets import (
    check_outputs,
    index_among,
    read_labels,
    read_targets,
    read_weights,
)
from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.sklearn_private import PartialDependenceHook
from gputrees.kernels.layout.arrays import Array, Float64Array, Int64Array
from gputrees.model.paths import partial_dependence


def _score_on_host(metric: Callable[..., float], predicted: Array, y: Any, weights: Any) -> float:
    truth = to_host(as_array(y))
    if isinstance(truth, np.ndarray) and truth.dtype.kind == "T":  # scikit-learn cannot read it
        truth = truth.astype(object)
    return metric(truth, to_host(predicted), sample_weight=to_host(as_array(weights)))


def warn_of_column_vector(y: Any) -> None:
    """Warn if a `y` of one output is a column, as it is then predicted as a vector."""
    if len(getattr(y, "shape", ())) == 2:
        message = "A column-vector y was passed when a 1d array was expected."
        warnings.warn(message, DataConversionWarning, stacklevel=2)


class SingleOutput:
    """Comes before a `Classifier` or a `Regressor` that cannot take several outputs."""

    def _read_targets(self, y: Any, n_rows: int, reset: bool) -> tuple[Array, tuple[int, ...]]:
        targets, n_classes = super()._read_targets(y, n_rows, reset)  # type: ignore[misc]
        if len(n_classes) > 1:
            raise ValueError(f"{type(self).__name__} takes one output; y has {len(n_classes)}.")
        warn_of_column_vector(y)
        return targets, n_classes

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.target_tags.multi_output = False
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = False
        return tags


class Classifier(ClassifierMixin, TreeEstimator):
    """Turns labels into class indices, and probabilities back into labels."""

    classes_: Any  # an array or, for several outputs, a list of them
    n_classes_: Any

    @property
    def _class_lists(self) -> list[Array]:
        return self.classes_ if isinstance(self.classes_, list) else [self.classes_]

    def _read_targets(self, y: Any, n_rows: int, reset: bool) -> tuple[Array, tuple[int, ...]]:
        if reset:
            classes, targets = read_labels(y, n_rows)
            several, counts = len(classes) > 1, list(map(len, classes))
            self.classes_, self.n_classes_ = (
                (classes, np.array(counts)) if several else (classes[0], counts[0])
            )
        elif (targets := index_among(self._class_lists, y, n_rows)).min() < 0:
            raise ValueError("y has classes that the fitted trees do not. Set warm_start=False.")
        return targets, tuple(map(len, self._class_lists))

    def _weigh_classes(self, targets: Array, weights: Array) -> Array:
        if self.class_weight is None:
            return weights
        labels = to_host(targets).astype(np.intp).T
        weights = None if weights is None else to_host(weights)
        if isinstance(self.class_weight, str):
            factors = self._balance(labels, weights)
        else:
            columns = list(map(np.take, self._class_lists, labels))
            factors = compute_sample_weight(self.class_weight, np.column_stack(columns))
            if not (factors >= 0).all():
                raise ValueError("class_weight must not be negative.")
        if factors is None:
            return weights
        return read_weights(factors if weights is None else factors * weights, len(targets))

    def _balance(self, labels: Array, weights: Array) -> Array:
        """Factors that give the classes equal weights. A tree's ignore the rows' own weights."""
        return balancing_factors(labels, None)

    def _split_outputs(self, probabilities: Array) -> list[Array]:
        bounds = itertools.accumulate(map(len, self._class_lists), initial=0)
        return [probabilities[:, start:stop] for start, stop in itertools.pairwise(bounds)]

    def _as_returned(self, probabilities: Array) -> Array:
        """From a column for each class of each output."""
        return probabilities if self.n_outputs_ == 1 else self._split_outputs(probabilities)

    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`, in an array of shape (n_samples, n_classes).

        Several outputs give a list of such arrays.
        """
        return self._as_returned(self._predict_columns(X))

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba(X)`."""
        probabilities = self._predict_columns(X)
        with device_of(probabilities), np.errstate(divide="ignore"):
            logs = array_module(probabilities).log(probabilities)
        return self._as_returned(logs)

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row; the first of `classes_` among equals.

        Labels that are not numbers come back on the host, even for input on a GPU.
        """
        return self._labels_from_proba(self._predict_columns(X))

    def _labels_from_proba(self, probabilities: Array) -> Array:
        with device_of(probabilities):
            parts = [probabilities] if self.n_outputs_ == 1 else self._split_outputs(probabilities)
            return self._labels(list(map(likeliest_column, parts)))

    def _decode_targets(self, targets: Array) -> Array:
        return self._labels(list(targets.astype(np.intp).T))

    def _labels(self, indices: list[Array]) -> Array:
        """From each output's class indices."""
        class_lists = self._class_lists
        kinds = {classes.dtype.kind for classes in class_lists}
        if not kinds.issubset("biuf"):
            indices = list(map(to_host, indices))
            if len(kinds) > 1:  # numbers must not become text
                class_lists = [classes.astype(object) for classes in class_lists]
        xp = array_module(indices[0])
        columns = [
            xp.asarray(classes)[indices[output]] for output, classes in enumerate(class_lists)
        ]
        return columns[0] if len(columns) == 1 else xp.stack(columns, axis=1)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict(X)`; with several outputs, a row must have them all right."""
        metric = accuracy_score if self.n_outputs_ == 1 else fraction_all_right
        return _score_on_host(metric, self.predict(X), y, sample_weight)

    def _validation_targets(self, y: Any, n_rows: int) -> Array:
        targets = index_among(self._class_lists, y, n_rows)
        if targets.max(axis=0).min() < 0:
            raise ValueError(f"None of these labels is among the model's classes, {self.classes_}.")
        return targets

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output
        return tags


def likeliest_column(probabilities: Array) -> Array:
    """Along the last axis. `argmax` is slow on so short a one."""
    if probabilities.shape[-1] == 2:
        return (probabilities[..., 1] > probabilities[..., 0]).view(np.uint8)
    return probabilities.argmax(axis=-1)


def balancing_factors(labels: Int64Array, weights: Float64Array | None) -> Float64Array:
    """For each row, what gives every class of `labels[output, row]` the same total weight."""
    factors = np.ones(labels.shape[1])
    for column in labels:
        totals = np.bincount(column, weights)
        mean_total = totals.sum() / np.count_nonzero(totals)
        factors *= (mean_total / np.where(totals, totals, np.inf))[column]
    return factors


def fraction_all_right(truth: Any, predicted: Array, sample_weight: Array = None) -> float:
    """The accuracy for several outputs, which scikit-learn gives only for binary ones."""
    if np.shape(truth) != predicted.shape:
        raise ValueError(f"y has shape {np.shape(truth)}, but predictions have {predicted.shape}.")
    return float(np.average((np.asarray(truth) == predicted).all(axis=1), weights=sample_weight))


class Regressor(RegressorMixin, PartialDependenceHook, TreeEstimator):
    """Reads numeric targets, and predicts them."""

    def _read_targets(self, y: Any, n_rows: int, reset: bool) -> tuple[Array, tuple[int, ...]]:
        targets = read_targets(y, n_rows)
        if not reset:
            check_outputs(targets.shape[1], self.n_outputs_)
        if getattr(self, "criterion", None) == "poisson":
            _check_counts(to_host(targets))
        return targets, (0,) * targets.shape[1]

    def predict(self, X: Any) -> Array:
        """The mean of the values of each row's leaves; a column for each output, if several."""
        return self._as_returned(self._predict_columns(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of `predict(X)`."""
        return _score_on_host(r2_score, self.predict(X), y, sample_weight)

    def _validation_targets(self, y: Any, n_rows: int) -> Array:
        return to_host(self._read_targets(y, n_rows, reset=False)[0])

    def _partial_dependence(self, grid: Array, features: Array) -> Array:
        pairs = zip(np.asarray(features).tolist(), np.asarray(grid).T, strict=True)
        values = np.column_stack(
            [self._schema.encode(j, from_array(j, column)) for j, column in pairs]
        )
        trees = map(self._forest.nodes, range(len(self._forest)))
        return np.mean([partial_dependence(nodes, values, features) for nodes in trees], axis=0).T


def _check_counts(targets: Float64Array) -> None:
    if targets.min() < 0:
        raise ValueError(
            "Some value(s) of y are negative which is not allowed for Poisson regression."
        )
    if not targets.any():
        raise ValueError("Sum of y is not positive which is necessary for Poisson regression.")
