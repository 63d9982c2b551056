"""Single decision trees."""

from typing import Any

import sklearn.tree

from gputrees.estimators.base_tree import BaseTree
from gputrees.estimators.mixins import Classifier, Regressor
from gputrees.estimators.parameters import (
    CLASSIFIER_CONSTRAINTS,
    REGRESSOR_CONSTRAINTS,
    TREE_CONSTRAINTS,
)


# Registering, which inherits nothing, lets `plot_tree`, `export_text` and SHAP accept these.
@sklearn.tree.DecisionTreeClassifier.register
class DecisionTreeClassifier(Classifier, BaseTree):
    """A classification tree that tries every midpoint, up to 65,535 distinct values a column.

    The parameters are scikit-learn's, with `n_jobs`, `device` and `max_bins` added.

    Examples
    --------
    >>> tree = DecisionTreeClassifier().fit([[1], [2], [8], [9]], ["low", "low", "high", "high"])
    >>> tree.predict([[4.9], [5.1]]).tolist()
    ['low', 'high']
    """

    _parameter_constraints = TREE_CONSTRAINTS | CLASSIFIER_CONSTRAINTS

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | str | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        random_state: Any = None,
        device: str | list[str] = "auto",
        max_bins: int | str = "auto",
    ) -> None:
        self._store(locals())


@sklearn.tree.DecisionTreeRegressor.register
class DecisionTreeRegressor(Regressor, BaseTree):
    """A regression tree that tries every midpoint, up to 65,535 distinct values a column.

    The parameters are scikit-learn's, with `n_jobs`, `device` and `max_bins` added.

    Examples
    --------
    >>> tree = DecisionTreeRegressor(max_depth=1).fit([[1], [2], [8], [9]], [1, 2, 10, 12])
    >>> tree.predict([[0], [9]]).tolist()
    [1.5, 11.0]
    """

    _parameter_constraints = TREE_CONSTRAINTS | REGRESSOR_CONSTRAINTS

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | str | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        random_state: Any = None,
        device: str | list[str] = "auto",
        max_bins: int | str = "auto",
    ) -> None:
        self._store(locals())
