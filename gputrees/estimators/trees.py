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
    """One tree of yes-or-no questions that predicts a class.

    It tries every threshold of a column, up to 65,535 distinct values.

    Parameters
    ----------
    criterion : "gini", "entropy", "log_loss" or "gain_ratio", default="gini"
        How a split is scored. "log_loss" is another name for "entropy". "gain_ratio" is C4.5's.
    splitter : "best" or "random", default="best"
        "random" tries one random threshold for each column, as extra trees do.
    max_depth : int or None, default=None
        The most splits between the root and a leaf. None sets no limit.
    min_samples_split : int or float, default=2
        The fewest rows in a node that is split: a number, or a fraction of the table.
    min_samples_leaf : int or float, default=1
        The fewest rows in a leaf: a number, or a fraction of the table. A row that was drawn twice
        counts once.
    min_weight_fraction_leaf : float, default=0.0
        The least fraction of a tree's total weight in a leaf.
    max_features : int, float, "sqrt", "log2" or None, default=None
        How many columns each node draws and tries: a number, a fraction, or a function of the
        number of columns. None tries them all.
    max_leaf_nodes : int or None, default=None
        The most leaves in a tree, which then makes its best splits first. None sets no limit.
    min_impurity_decrease : float, default=0.0
        The least that a split must lower the impurity, multiplied by the node's fraction of the
        tree's weight.
    class_weight : dict, list of dicts, "balanced" or None, default=None
        A weight for each class, which multiplies `sample_weight`; a dict for each output, if there
        are several. "balanced" gives all classes the same total.
    ccp_alpha : float, default=0.0
        Prune each subtree that lowers the impurity by no more than this for each leaf that it adds.
    monotonic_cst : array-like, dict or None, default=None
        1, -1 or 0 for each column, or a dict of them by name. The prediction may only rise (1) or
        only fall (-1) with that column; with two classes, the probability of the second. It takes
        one output, at most two classes, and no unordered categories.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns that hold categories, as names, positions or a mask. "from_dtype" takes those
        with text or a categorical dtype.
    n_jobs : int or None, default=None
        The number of CPU threads. None and -1 use every core that the process may, and -2 all but
        one. The model does not depend on it.
    random_state : int, RandomState or None, default=None
        The seed. The same integer gives the same model on every device.
    device : str or list of str, default="auto"
        "cpu", "cuda", "cuda:1", or a list of GPUs. "auto" uses a GPU if there is one and the work
        is large enough to gain from it.
    max_bins : int or "auto", default="auto"
        A column of numbers is cut into at most this many ranges, and splits fall between them. From
        2 to 65,535; "auto" chooses for each column.

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of `predict_proba`'s columns. A tree or a forest with several
        outputs has a list of such arrays.
    n_classes_ : int
        The number of classes, or an array of each output's.
    is_categorical_ : ndarray of bool or None
        The columns that were read as categories. None if there are none.
    n_outputs_ : int
        The number of columns of `y`.
    n_features_in_, feature_names_in_ : int, ndarray
        The number of columns in `fit`, and their names if those are text.
    device_ : str
        Where the model was fitted, such as "cpu" or "cuda:0".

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
    """One tree of yes-or-no questions that predicts a number.

    It tries every threshold of a column, up to 65,535 distinct values.

    Parameters
    ----------
    criterion : "squared_error", "absolute_error" or "poisson", default="squared_error"
        How a split is scored. "friedman_mse" is taken as "squared_error". "absolute_error" predicts
        medians, and runs only on the CPU. "poisson" is for counts.
    splitter : "best" or "random", default="best"
        "random" tries one random threshold for each column, as extra trees do.
    max_depth : int or None, default=None
        The most splits between the root and a leaf. None sets no limit.
    min_samples_split : int or float, default=2
        The fewest rows in a node that is split: a number, or a fraction of the table.
    min_samples_leaf : int or float, default=1
        The fewest rows in a leaf: a number, or a fraction of the table. A row that was drawn twice
        counts once.
    min_weight_fraction_leaf : float, default=0.0
        The least fraction of a tree's total weight in a leaf.
    max_features : int, float, "sqrt", "log2" or None, default=None
        How many columns each node draws and tries: a number, a fraction, or a function of the
        number of columns. None tries them all.
    max_leaf_nodes : int or None, default=None
        The most leaves in a tree, which then makes its best splits first. None sets no limit.
    min_impurity_decrease : float, default=0.0
        The least that a split must lower the impurity, multiplied by the node's fraction of the
        tree's weight.
    ccp_alpha : float, default=0.0
        Prune each subtree that lowers the impurity by no more than this for each leaf that it adds.
    monotonic_cst : array-like, dict or None, default=None
        1, -1 or 0 for each column, or a dict of them by name. The prediction may only rise (1) or
        only fall (-1) with that column; with two classes, the probability of the second. It takes
        one output, at most two classes, and no unordered categories.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns that hold categories, as names, positions or a mask. "from_dtype" takes those
        with text or a categorical dtype.
    n_jobs : int or None, default=None
        The number of CPU threads. None and -1 use every core that the process may, and -2 all but
        one. The model does not depend on it.
    random_state : int, RandomState or None, default=None
        The seed. The same integer gives the same model on every device.
    device : str or list of str, default="auto"
        "cpu", "cuda", "cuda:1", or a list of GPUs. "auto" uses a GPU if there is one and the work
        is large enough to gain from it.
    max_bins : int or "auto", default="auto"
        A column of numbers is cut into at most this many ranges, and splits fall between them. From
        2 to 65,535; "auto" chooses for each column.

    Attributes
    ----------
    is_categorical_ : ndarray of bool or None
        The columns that were read as categories. None if there are none.
    n_outputs_ : int
        The number of columns of `y`.
    n_features_in_, feature_names_in_ : int, ndarray
        The number of columns in `fit`, and their names if those are text.
    device_ : str
        Where the model was fitted, such as "cpu" or "cuda:0".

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
