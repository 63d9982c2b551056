"""Single decision trees."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from gputrees.backend import Backend
from gputrees.estimators.base import Classifier, Plan, Regressor, TreeEstimator
from gputrees.estimators.parameters import CLASSIFIER_CRITERIA, REGRESSOR_CRITERIA, TREE_CONSTRAINTS
from gputrees.kernels.layout import Array, Task
from gputrees.training.grower import grow_forest


class _SingleTree(TreeEstimator):
    def _plan(self, n_rows: int, n_features: int, weights: Array) -> Plan:
        return Plan()

    def _grow(self, backend: Backend, task: Task, values: Array) -> None:
        self._forest = grow_forest(backend, task, range(1))
        self.max_features_ = task.settings.max_features

    def apply(self, X: Any) -> Array:
        """The number of each row's leaf, when nodes are counted depth first."""
        return self._leaves(X)[:, 0]

    def get_depth(self) -> int:
        """The most splits on a path from the root to a leaf."""
        check_is_fitted(self)
        return int(self._forest.depths()[0])

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        check_is_fitted(self)
        return int(self._forest.n_leaves()[0])


class DecisionTreeClassifier(Classifier, _SingleTree):
    """A classification tree that tries every midpoint, up to 65,535 distinct values a column.

    The parameters are scikit-learn's, with `n_jobs`, `device` and `max_bins` added.

    Examples
    --------
    >>> tree = DecisionTreeClassifier().fit([[1], [2], [8], [9]], ["low", "low", "high", "high"])
    >>> tree.predict([[4.9], [5.1]]).tolist()
    ['low', 'high']
    """

    _parameter_constraints = TREE_CONSTRAINTS | CLASSIFIER_CRITERIA

    def __init__(
        self,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        max_features: int | float | str | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        n_jobs: int | None = None,
        random_state: Any = None,
        device: str = "auto",
        max_bins: int | str = "auto",
    ) -> None:
        self._store(locals())


class DecisionTreeRegressor(Regressor, _SingleTree):
    """A regression tree that tries every midpoint, up to 65,535 distinct values a column.

    The parameters are scikit-learn's, with `n_jobs`, `device` and `max_bins` added.

    Examples
    --------
    >>> tree = DecisionTreeRegressor(max_depth=1).fit([[1], [2], [8], [9]], [1, 2, 10, 12])
    >>> tree.predict([[0], [9]]).tolist()
    [1.5, 11.0]
    """

    _parameter_constraints = TREE_CONSTRAINTS | REGRESSOR_CRITERIA

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        max_features: int | float | str | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        n_jobs: int | None = None,
        random_state: Any = None,
        device: str = "auto",
        max_bins: int | str = "auto",
    ) -> None:
        self._store(locals())
