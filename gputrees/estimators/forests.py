"""Random forests and extra trees."""

import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted

from gputrees.backend import Backend
from gputrees.data.arrays import to_host
from gputrees.data.binning import forest_bins
from gputrees.estimators.base import Classifier, Plan, Regressor, TreeEstimator
from gputrees.estimators.parameters import (
    CLASSIFIER_CRITERIA,
    FOREST_CONSTRAINTS,
    REGRESSOR_CRITERIA,
    VOTING,
)
from gputrees.kernels.layout import Array, Task
from gputrees.training.bagging import predict_out_of_bag
from gputrees.training.grower import grow_forest


class _Forest(TreeEstimator):
    n_estimators: int
    bootstrap: bool
    max_samples: int | float | None
    oob_score: bool | Callable[..., float]
    verbose: int
    _random_cuts = False

    def _plan(self, n_rows: int, n_features: int, weights: Array) -> Plan:
        n_draws = self._bootstrap_size(n_rows, weights)
        bins = forest_bins(n_rows, n_features)
        return Plan(int(self.n_estimators), n_draws, bins, self._random_cuts)

    def _bootstrap_size(self, n_rows: int, weights: Array) -> int:
        if not self.bootstrap:
            if self.max_samples is not None:
                raise ValueError("`max_samples` cannot be set if `bootstrap=False`.")
            if self.oob_score:
                raise ValueError("Out of bag estimation only available if bootstrap=True")
            return 0
        if self.max_samples is None:
            return n_rows
        if isinstance(self.max_samples, Integral):
            return int(self.max_samples)
        total = n_rows if weights is None else to_host(weights).sum()
        n_draws = max(int(min(self.max_samples * total, 2**62)), 1)
        if n_draws < max(10, n_rows ** (1 / 3)):
            warnings.warn(
                f"max_samples={self.max_samples} of a total weight of {total} draws only {n_draws} "
                "rows for each tree. Pass the number of rows as an integer.",
                stacklevel=2,
            )
        return n_draws

    def _grow(self, backend: Backend, task: Task, values: Array) -> None:
        trees = range(self.n_estimators)
        if self.verbose:
            from tqdm.auto import tqdm

            with tqdm(total=len(trees), desc=f"Growing on {backend.name}", unit="tree") as bar:
                self._forest = grow_forest(backend, task, trees, bar.update)
        else:
            self._forest = grow_forest(backend, task, trees)
        if self.oob_score:
            means = predict_out_of_bag(
                backend, self._forest, task.sampling, values, self._hard_vote
            )
            self._score_out_of_bag(means, backend.download(task.targets))

    def _score_out_of_bag(self, means: Array, targets: Array) -> None:
        scored = ~np.isnan(means[:, 0])
        if not scored.all():
            warnings.warn(
                f"{np.count_nonzero(~scored)} rows were drawn for every tree. Their out-of-bag "
                "values are NaN, and oob_score_ leaves them out. Use more trees.",
                stacklevel=2,
            )
        metric, truth, predicted = self._keep_out_of_bag(means, targets)
        if callable(self.oob_score):
            metric = self.oob_score
        self.oob_score_ = metric(truth[scored], predicted[scored]) if scored.any() else np.nan

    def _keep_out_of_bag(self, means: Array, targets: Array) -> tuple[Any, Array, Array]:
        """Store the out-of-bag values; return the default metric and its two arguments."""
        raise NotImplementedError

    def apply(self, X: Any) -> Array:
        """The number of each row's leaf in each tree, when nodes are counted depth first."""
        return self._leaves(X)

    def get_depth(self) -> Array:
        """The depth of each tree."""
        check_is_fitted(self)
        return self._forest.depths()

    def get_n_leaves(self) -> Array:
        """The number of leaves of each tree."""
        check_is_fitted(self)
        return self._forest.n_leaves()


class _ForestClassifier(Classifier, _Forest):
    _parameter_constraints = FOREST_CONSTRAINTS | CLASSIFIER_CRITERIA | VOTING

    def _keep_out_of_bag(self, means: Array, targets: Array) -> tuple[Any, Array, Array]:
        self.oob_decision_function_ = means
        labels = self.classes_
        return accuracy_score, labels[targets.astype(np.intp)], labels[means.argmax(axis=1)]


class _ForestRegressor(Regressor, _Forest):
    _parameter_constraints = FOREST_CONSTRAINTS | REGRESSOR_CRITERIA

    def _keep_out_of_bag(self, means: Array, targets: Array) -> tuple[Any, Array, Array]:
        self.oob_prediction_ = means[:, 0]
        return r2_score, targets, self.oob_prediction_


class RandomForestClassifier(_ForestClassifier):
    """Classification trees on bootstraps of the rows, with features drawn at each node.

    The parameters are scikit-learn's, with `voting`, `device` and `max_bins` added.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> RandomForestClassifier(random_state=0).fit(X, y).predict(X[[0, 50, 100]]).tolist()
    [0, 1, 2]
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        max_features: int | float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        max_samples: int | float | None = None,
        voting: str = "soft",
        device: str = "auto",
        max_bins: int | str = "auto",
    ) -> None:
        self._store(locals())


class RandomForestRegressor(_ForestRegressor):
    """Regression trees on bootstraps of the rows.

    The parameters are scikit-learn's, with `device` and `max_bins` added. The default tries every
    feature at each node, which is plain bagging; `max_features=1/3` is the classic forest.
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        max_features: int | float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        max_samples: int | float | None = None,
        device: str = "auto",
        max_bins: int | str = "auto",
    ) -> None:
        self._store(locals())


class ExtraTreesClassifier(_ForestClassifier):
    """Classification trees that try one random threshold for each drawn feature.

    The parameters are scikit-learn's, with `voting`, `device` and `max_bins` added.
    """

    _random_cuts = True

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        max_features: int | float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: bool | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        max_samples: int | float | None = None,
        voting: str = "soft",
        device: str = "auto",
        max_bins: int | str = "auto",
    ) -> None:
        self._store(locals())


class ExtraTreesRegressor(_ForestRegressor):
    """Regression trees that try one random threshold for each drawn feature.

    The parameters are scikit-learn's, with `device` and `max_bins` added.
    """

    _random_cuts = True

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        max_features: int | float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: bool | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        max_samples: int | float | None = None,
        device: str = "auto",
        max_bins: int | str = "auto",
    ) -> None:
        self._store(locals())
