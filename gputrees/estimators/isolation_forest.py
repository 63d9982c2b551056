"""Finding anomalies by how few random splits set a row apart."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import sklearn.ensemble
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted

from gputrees.backend.selection import DeviceRequest
from gputrees.data.arrays import array_module, device_id, device_of, to_host
from gputrees.data.columns import OtherCategory
from gputrees.data.dataset import Dataset, count_weighted
from gputrees.data.schema import Schema
from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.base_forest import (
    count_kept_trees,
    progress_reporter,
    tree_view,
)
from gputrees.estimators.parameters import ISOLATION_CONSTRAINTS, features_per_node, seed_from
from gputrees.estimators.trees import DecisionTreeRegressor
from gputrees.kernels.layout.arrays import Array, BoolArray, Int64Array
from gputrees.kernels.layout.bins import MAX_BIN
from gputrees.model.forest import join_forests
from gputrees.training.executor import Executor, executor_of
from gputrees.training.features.sample import spread_positions
from gputrees.training.forest.isolation import (
    IsolationSampling,
    average_path_length,
    grow_isolation_forest,
    tree_samples,
)
from gputrees.training.forest.isolation_categories import MOST_RANKED_CATEGORIES

_DEFAULT_ROWS_PER_TREE = 256
_SECONDS_PER_DRAW = 1e-7  # on one core, roughly; it only steers device="auto"
_VALUES_AT_ONCE = 1 << 22  # that come from a cluster to be scored, or are read to count categories


@sklearn.ensemble.IsolationForest.register
class IsolationForest(OutlierMixin, TreeEstimator):
    """Finds unusual rows: those that a few random splits are enough to set apart.

    Each tree puts a column's categories in order from the commonest in its sample to the rarest, so
    rare categories are set apart soonest. A category that `fit` did not see counts as the rarest of
    all. Ordered categories keep their order, and a new one counts as missing.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    max_samples : "auto", int or float, default="auto"
        How many rows each tree draws: a number, a fraction of the rows, or 256 for "auto".
    contamination : "auto" or float, default="auto"
        The fraction of the training rows that `predict` should call anomalies, up to 0.5. "auto"
        calls a row an anomaly if its path is shorter than a random tree's average.
    max_features : int or float, default=1.0
        How many columns each tree draws: a number, or a fraction of the columns.
    bootstrap : bool, default=False
        Whether a tree may draw a row more than once.
    n_jobs : int or None, default=None
        The number of CPU threads. None and -1 use every core that the process may, and -2 all but
        one. The model does not depend on it.
    random_state : int, RandomState or None, default=None
        The seed. The same integer gives the same model on every device.
    verbose : int, default=0
        Above 0, `fit` shows a progress bar.
    warm_start : bool, default=False
        Whether `fit` keeps the fitted trees and adds more, up to `n_estimators`.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns that hold categories, as names, positions or a mask. "from_dtype" takes those
        with text or a categorical dtype.
    device : str or list of str, default="auto"
        "cpu", "cuda", "cuda:1", or a list of GPUs. "auto" uses a GPU if there is one and the work
        is large enough to gain from it.

    Attributes
    ----------
    offset_ : float
        Rows whose `score_samples` is below this are anomalies.
    max_samples_ : int
        How many rows each tree drew.
    is_categorical_ : ndarray of bool or None
        The columns that were read as categories. None if there are none.
    n_features_in_, feature_names_in_ : int, ndarray
        The number of columns in `fit`, and their names if those are text.
    device_ : str
        Where the model was fitted, such as "cpu" or "cuda:0".

    Examples
    --------
    >>> X = [[-1.1], [0.3], [0.5], [100]]
    >>> IsolationForest(random_state=0).fit(X).predict([[0.1], [90]]).tolist()
    [1, -1]
    """

    _parameter_constraints = ISOLATION_CONSTRAINTS
    max_samples_: int
    _samplings: list[IsolationSampling]  # one for each fit that added trees

    def __init__(
        self,
        *,
        n_estimators: int = 100,
        max_samples: int | float | str = "auto",
        contamination: float | str = "auto",
        max_features: int | float = 1.0,
        bootstrap: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        categorical_features: Any = "from_dtype",
        device: str | list[str] = "auto",
    ) -> None:
        self._store(locals())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Grow the trees. If this fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_samples, n_features)
            The rows to learn from. They may include anomalies.
        y : None
            Not used.
        sample_weight : array-like of shape (n_samples,), default=None
            A row is drawn with a probability that follows its weight.
        """
        is_warm = bool(self.warm_start) and self.__sklearn_is_fitted__()
        return self._fit_atomically(lambda model: model._fit(X, sample_weight, is_warm), is_warm)

    def _fit(self, X: Any, sample_weight: Any, is_warm: bool) -> None:
        n_kept = count_kept_trees(self.n_estimators, self._forest if is_warm else None)
        data = self._read_data(X, None, sample_weight, reset=not is_warm)
        if trees := range(n_kept, self.n_estimators):
            sampling = self._sampling(data, trees)
            if is_warm and sampling.rows_per_tree != self.max_samples_:
                raise ValueError(
                    f"The fitted trees drew {self.max_samples_} rows each, and new ones would draw "
                    f"{sampling.rows_per_tree}, so their depths could not be compared."
                )
            seconds = len(trees) * sampling.rows_per_tree * _SECONDS_PER_DRAW
            request = DeviceRequest(self.device, self.n_jobs, seconds, device_id(data.values))
            with progress_reporter(self.verbose, len(trees)) as report:
                fit = grow_isolation_forest(request, data, sampling, report)
            forests = [self._forest, fit.forest] if is_warm else [fit.forest]
            self._forest = join_forests(forests, self.n_estimators)
            self._samplings = [*self._samplings, sampling] if is_warm else [sampling]
            self.max_samples_, self.device_ = sampling.rows_per_tree, fit.devices
        self.offset_ = -0.5 if self.contamination == "auto" else self._score_at_contamination(data)

    def _read_targets(self, y: Any, n_rows: int, reset: bool) -> tuple[Array, tuple[int, ...]]:
        return np.zeros((n_rows, 1)), (0,)

    def _order_categories(self, schema: Schema, data: Dataset, counted: BoolArray | None) -> Schema:
        """From the commonest to the rarest, unless the column has an order of its own.

        Each tree ranks the categories again, except in a column of very many.
        """
        if not (unordered := schema.categories.keys() - schema.ordered):
            return schema
        n_rows, n_features = data.values.shape
        rows = spread_positions(n_rows, max(_VALUES_AT_ONCE // n_features, 1))
        sample, categories = executor_of(data.values).fetch_rows(rows), dict(schema.categories)
        for feature in unordered:
            labels, is_known = categories[feature], ~np.isnan(sample[:, feature])
            weights = None if data.weights is None else to_host(data.weights)[rows[is_known]]
            counts = np.bincount(sample[is_known, feature].astype(np.intp), weights, len(labels))
            by_count = [labels[code] for code in np.argsort(-counts, kind="stable").tolist()]
            categories[feature] = [*by_count[: MAX_BIN - 1], OtherCategory()]
        large = {j for j in unordered if len(categories[j]) > MOST_RANKED_CATEGORIES}
        return replace(schema, categories=categories, ordered=schema.ordered | large)

    def _sampling(self, data: Dataset, trees: range) -> IsolationSampling:
        n_rows, n_features = data.values.shape
        if isinstance(self.max_features, Integral) and int(self.max_features) > n_features:
            raise ValueError(f"max_features is {self.max_features}; X has {n_features} columns.")
        return IsolationSampling(
            seed=seed_from(self.random_state) // 2,  # room to add the number of a tree
            trees=trees,
            n_rows=n_rows,
            n_features=n_features,
            rows_per_tree=self._rows_per_tree(count_weighted(data)),
            features_per_tree=features_per_node(self.max_features, n_features),
            with_replacement=bool(self.bootstrap),
            weights=None if data.weights is None else to_host(data.weights).copy(),
        )

    def _rows_per_tree(self, n_rows: int) -> int:
        if self.max_samples == "auto":
            return min(_DEFAULT_ROWS_PER_TREE, n_rows)
        if not isinstance(self.max_samples, Integral):
            return max(int(self.max_samples * n_rows), 1)
        if int(self.max_samples) > n_rows:
            warnings.warn(
                f"max_samples ({self.max_samples}) is more than the {n_rows} rows, so max_samples "
                "will be set to n_samples for estimation.",
                stacklevel=2,
            )
        return min(int(self.max_samples), n_rows)

    def _score_at_contamination(self, data: Dataset) -> float:
        blocks = _local_blocks(data.values)
        sums = np.concatenate([to_host(self._sum_leaves(block, self._forest)) for block in blocks])
        scores = -self._predictions(sums[:, 0] / len(self._forest))
        if data.weights is not None:
            scores = scores[to_host(data.weights) > 0]
        return float(np.percentile(scores, 100.0 * self.contamination))

    @property
    def _usual_path_length(self) -> float:
        return float(average_path_length(max(self.max_samples_, 2)))

    def _predictions(self, raw: Array) -> Array:
        """The anomaly score of a mean path length: 1/2 for a usual one, and near 1 for a short."""
        with device_of(raw):
            return array_module(raw).exp2(raw / -self._usual_path_length)

    def score_samples(self, X: Any) -> Array:
        """A score from -1 to 0 for each row. The lower it is, the more unusual the row."""
        anomaly_scores = self._predict_columns(X)
        with device_of(anomaly_scores):
            return -anomaly_scores[:, 0]

    def decision_function(self, X: Any) -> Array:
        """`score_samples(X) - offset_`, which is negative for anomalies."""
        scores = self.score_samples(X)
        with device_of(scores):
            return scores - self.offset_

    def predict(self, X: Any) -> Array:
        """-1 for each row that is an anomaly, and 1 for the others."""
        margins = self.decision_function(X)
        with device_of(margins):
            return array_module(margins).where(margins < 0, -1, 1)

    @property
    def feature_importances_(self) -> Array:
        raise AttributeError("Random splits give no importances. Use gputrees.explain.shap_values.")

    @property
    def estimators_(self) -> tuple[Any, ...]:
        """Each tree as a regressor that takes all the columns and predicts a path's length."""
        forest, state = self._fitted_forest, {"max_features_": 1}

        def views() -> tuple[Any, ...]:
            return tuple(tree_view(self, n, self.estimator_, state) for n in range(len(forest)))

        return forest.derived("estimators_", views)

    @property
    def estimator_(self) -> DecisionTreeRegressor:
        """An unfitted tree that splits as this forest's trees do."""
        check_is_fitted(self)
        return DecisionTreeRegressor(splitter="random", max_features=1, device=self.device)

    @property
    def estimators_samples_(self) -> list[Int64Array]:
        """The rows that each tree drew."""
        check_is_fitted(self)
        return [rows for sampling in self._samplings for rows, _ in tree_samples(sampling)]

    @property
    def estimators_features_(self) -> list[Int64Array]:
        """The columns that each tree drew."""
        check_is_fitted(self)
        return [features for sampling in self._samplings for _, features in tree_samples(sampling)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags


def _local_blocks(values: Array) -> Iterable[Array]:
    """A table in this process whole, or a cluster's a few rows at a time."""
    n_rows, n_features = values.shape
    if not isinstance(values, Executor):
        return [values]
    n_blocks = min(math.ceil(n_rows * n_features / _VALUES_AT_ONCE), n_rows)
    return map(values.fetch_rows, np.array_split(np.arange(n_rows), n_blocks))
