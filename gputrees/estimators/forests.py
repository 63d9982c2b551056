"""What a forest does that depends on its task: classes or numbers."""

from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted

from gputrees.backend.selection import DeviceRequest, run_on_device
from gputrees.data.arrays import to_device_of, to_host
from gputrees.data.dataset import Dataset
from gputrees.estimators.base_forest import BaseForest, ScoreArguments
from gputrees.estimators.mixins import Classifier, Regressor, balancing_factors, fraction_all_right
from gputrees.estimators.parameters import (
    FOREST_CLASSIFIER_CONSTRAINTS,
    FOREST_REGRESSOR_CONSTRAINTS,
    monotonic_directions,
)
from gputrees.estimators.trees import DecisionTreeClassifier, DecisionTreeRegressor
from gputrees.kernels.layout.arrays import Array, Float64Array
from gputrees.model.leaf_samples import LeafSamples
from gputrees.model.quantiles import MonotonicQuantileForest, QuantileForest
from gputrees.training.features.target_statistics import TargetStatistics
from gputrees.training.forest.fit import ForestParams


class ForestClassifier(Classifier, BaseForest):
    """The base of the forests that predict classes."""

    _parameter_constraints = FOREST_CLASSIFIER_CONSTRAINTS
    _tree_class = DecisionTreeClassifier

    @property
    def _balances_draws(self) -> bool:
        return self.class_weight == "balanced_subsample" and bool(self.bootstrap)

    def _balance(self, labels: Array, weights: Array) -> Array:
        return None if self._balances_draws else balancing_factors(labels, weights)

    def _forest_params(self, data: Dataset) -> ForestParams:
        if self._hard_vote and len(data.n_classes) > 1:
            raise ValueError("voting='hard' takes one output.")
        return super()._forest_params(data)._replace(balances_draws=self._balances_draws)

    def _keep_out_of_bag(self, means: Float64Array, targets: Float64Array) -> ScoreArguments:
        self.oob_decision_function_, metric = means, accuracy_score
        if self.n_outputs_ > 1:  # [row, class, output], with 0 past an output's classes
            padded = np.zeros((len(means), max(self.n_classes_), self.n_outputs_))
            for output, part in enumerate(self._split_outputs(means)):
                padded[:, : part.shape[1], output] = part
            self.oob_decision_function_, metric = padded, fraction_all_right
        return ScoreArguments(metric, self._decode_targets(targets), self._labels_from_proba(means))

    def _state_of_trees(self) -> dict[str, Any]:
        """As in scikit-learn, a forest's trees predict the indices of its classes."""
        indices = [np.arange(count, dtype=float) for count in self._forest.n_classes]
        classes = indices if self.n_outputs_ > 1 else indices[0]
        return super()._state_of_trees() | {"classes_": classes, "n_classes_": self.n_classes_}


class ForestRegressor(Regressor, BaseForest):
    """The base of the forests that predict numbers."""

    _parameter_constraints = FOREST_REGRESSOR_CONSTRAINTS
    _tree_class = DecisionTreeRegressor
    _leaf_samples: LeafSamples | None

    def _keep_out_of_bag(self, means: Float64Array, targets: Float64Array) -> ScoreArguments:
        self.oob_prediction_ = means if self.n_outputs_ > 1 else means[:, 0]
        truth = targets.reshape(self.oob_prediction_.shape)
        return ScoreArguments(r2_score, truth, self.oob_prediction_)

    def _lacks_results(self) -> bool:
        return super()._lacks_results() or bool(self.keep_targets) != (
            self._leaf_samples is not None
        )

    def _after_growth(
        self, request: DeviceRequest, data: Dataset, statistics: TargetStatistics
    ) -> None:
        self._leaf_samples = None
        if self.keep_targets:
            self._require_one_training_set("keep_targets")
            weights = np.ones(len(data.targets)) if data.weights is None else to_host(data.weights)
            forest = statistics.to_statistic_splits(self._forest)
            rows = (statistics.widen_training_set(data).values, to_host(data.targets), weights)
            self._leaf_samples = run_on_device(
                request, lambda backend: LeafSamples.of(backend, forest, *rows)
            )

    def predict_quantiles(self, X: Any, quantiles: Any) -> Array:
        """Quantiles of the training targets that share each row's leaves. Needs `keep_targets`.

        Returns an array of shape (n_samples, n_quantiles), or (n_samples, n_outputs, n_quantiles).
        If `quantiles` is one number, there is no last axis. The quantiles keep `monotonic_cst`.
        """
        check_is_fitted(self)
        if (samples := self._leaf_samples) is None:
            raise ValueError("predict_quantiles needs a forest fitted with keep_targets=True.")
        fractions = np.asarray(quantiles, float)
        if fractions.ndim > 1 or not ((fractions >= 0) & (fractions <= 1)).all():
            raise ValueError(f"quantiles must be numbers from 0 to 1, not {quantiles!r}.")
        leaves = self._leaves(X)
        # A warm start can keep other rows for the same trees.
        predictor = self._forest.derived(
            f"quantiles {id(samples)}", lambda: self._quantile_forest(samples)
        )
        found = predictor.predict(to_host(leaves), fractions.flatten(), self.n_jobs)
        outputs = (self.n_outputs_,) if self.n_outputs_ > 1 else ()
        return to_device_of(found.reshape(len(found), *outputs, *fractions.shape), leaves)

    def _quantile_forest(self, samples: LeafSamples) -> QuantileForest:
        n_categories = self._schema.n_categories(self.n_features_in_)
        columns = Dataset(None, n_categories, samples.targets, self._forest.n_classes, None)
        constraints = self._tree_parameters["monotonic_cst"]
        if (directions := monotonic_directions(constraints, columns, self._names)) is None:
            return QuantileForest(samples)
        return MonotonicQuantileForest(samples, self._forest, directions)
