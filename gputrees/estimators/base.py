"""What all the estimators share: one `fit`, and the two kinds of prediction."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted, validate_data

from gputrees.backend import Backend, Job, run_job
from gputrees.data.arrays import adopt, beside, device_of, gpu_of, namespace_of, to_host
from gputrees.data.binning import bin_table
from gputrees.data.schema import Schema, Table, read_table
from gputrees.data.targets import read_labels, read_targets, read_weights
from gputrees.estimators.parameters import features_per_node, seed_from, settings_of
from gputrees.estimators.sklearn_private import validate_parameters
from gputrees.kernels.layout import MAX_CODE, Array, Task
from gputrees.model.forest import Forest
from gputrees.training.bagging import plan_sampling
from gputrees.training.grower import new_task

# What one core needs for a row and tree, roughly; they only steer device="auto".
_SECONDS_TO_SEARCH_FEATURE = 15e-9
_SECONDS_TO_WALK = 30e-9


class Plan(NamedTuple):
    """What sets one kind of estimator's trees apart."""

    n_trees: int = 1
    n_draws: int = 0
    auto_bins: int = MAX_CODE
    random_cuts: bool = False


class TreeEstimator(BaseEstimator):
    device: str
    max_bins: int | str
    max_features: Any
    n_jobs: int | None
    random_state: Any
    _forest: Forest
    _schema: Schema

    def _store(self, parameters: dict[str, Any]) -> None:
        """Keep a constructor's arguments, given as its `locals()`, under their own names."""
        for name, value in parameters.items():
            if name != "self":
                setattr(self, name, value)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees. If this fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Numbers, on the host or on a GPU. NaN is a missing value.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            With a bootstrap, a row is drawn with a probability that follows its weight.
        """
        validate_parameters(self)
        fitted = copy.copy(self)
        for name in [name for name in vars(fitted) if name.endswith("_")]:
            delattr(fitted, name)
        fitted._fit(X, y, sample_weight)
        self.__dict__ = fitted.__dict__
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> None:
        table = self._read_table(X, reset=True)
        n_rows, n_features = table.values.shape
        targets, n_classes = self._read_targets(y, n_rows)
        weights = None if sample_weight is None else read_weights(sample_weight, n_rows)
        self._schema = Schema.of(table)
        values, seed = self._schema.values_of(table), seed_from(self.random_state)
        plan = self._plan(n_rows, n_features, weights)
        cells = plan.n_trees * n_rows * features_per_node(self.max_features, n_features)

        def train(backend: Backend) -> None:
            on_device = backend.upload(values)
            row_weights = None if weights is None else backend.upload(weights)
            sampling, total_weight = plan_sampling(backend, seed, n_rows, plan.n_draws, row_weights)
            max_bins = plan.auto_bins if self.max_bins == "auto" else int(self.max_bins)
            binned = bin_table(backend, on_device, max_bins, row_weights)
            settings = settings_of(self, binned, n_classes, total_weight, plan.random_cuts)
            task = new_task(backend, binned, backend.upload(targets), sampling, settings)
            self._grow(backend, task, on_device)
            self.device_ = backend.name

        seconds = cells * _SECONDS_TO_SEARCH_FEATURE
        run_job(Job(self.device, self.n_jobs, seconds, gpu_of(values)), train)

    def _read_targets(self, y: Any, n_rows: int) -> tuple[Array, int]:
        """Each row's target as a float64, and the number of classes."""
        raise NotImplementedError

    def _plan(self, n_rows: int, n_features: int, weights: Array) -> Plan:
        raise NotImplementedError

    def _grow(self, backend: Backend, task: Task, values: Array) -> None:
        raise NotImplementedError

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the decrease in impurity. They sum to 1, or are all 0."""
        check_is_fitted(self)
        return self._forest.importances()

    def _read_table(self, X: Any, reset: bool) -> Table:
        table = read_table(X)
        named = X if gpu_of(table.values) is None else table.values
        validate_data(self, named, reset=reset, skip_check_array=True)
        return table

    def _infer(self, X: Any, operation: Callable[[Backend, Array], Array]) -> Array:
        """Run `operation` on the best device, and return its result where `X` is."""
        check_is_fitted(self)
        values = self._schema.values_of(self._read_table(X, reset=False))
        seconds = len(values) * len(self._forest) * _SECONDS_TO_WALK
        # A fitted model predicts the same anywhere, so it need not insist on its GPU.
        job = Job(self.device, self.n_jobs, seconds, gpu_of(values), insists=False)
        return run_job(job, lambda on: beside(operation(on, on.upload(values)), values))

    def _mean_leaves(self, X: Any) -> Array:
        return self._infer(X, lambda on, values: self._forest.predict(on, values, self._hard_vote))

    def _leaves(self, X: Any) -> Array:
        return self._infer(X, lambda on, values: on.find_leaves(self._forest.loaded_on(on), values))

    @property
    def _hard_vote(self) -> bool:
        return getattr(self, "voting", "soft") == "hard"

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_forest")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _score_on_host(metric: Callable[..., float], predicted: Array, y: Any, weights: Any) -> float:
    return metric(to_host(adopt(y)), to_host(predicted), sample_weight=to_host(adopt(weights)))


class Classifier(ClassifierMixin, TreeEstimator):
    def _read_targets(self, y: Any, n_rows: int) -> tuple[Array, int]:
        self.classes_, targets = read_labels(y, n_rows)
        self.n_classes_ = len(self.classes_)
        return targets, self.n_classes_

    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`, in an array of shape (n_samples, n_classes)."""
        return self._mean_leaves(X)

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row; the first of `classes_` among equals.

        Labels that are not numbers come back on the host, even for input on a GPU.
        """
        probabilities = self._mean_leaves(X)
        with device_of(probabilities):
            indices = probabilities.argmax(axis=1)
            if self.classes_.dtype.kind not in "biuf":
                return self.classes_[to_host(indices)]
            return namespace_of(indices).asarray(self.classes_)[indices]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict(X)`."""
        return _score_on_host(accuracy_score, self.predict(X), y, sample_weight)


class Regressor(RegressorMixin, TreeEstimator):
    def _read_targets(self, y: Any, n_rows: int) -> tuple[Array, int]:
        return read_targets(y, n_rows), 0

    def predict(self, X: Any) -> Array:
        """The mean target in each row's leaves."""
        return self._mean_leaves(X)[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of `predict(X)`."""
        return _score_on_host(r2_score, self.predict(X), y, sample_weight)
