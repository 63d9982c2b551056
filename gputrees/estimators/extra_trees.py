"""Extra trees: forests with random thresholds."""

from collections.abc import Callable
from typing import Any

import sklearn.ensemble

from gputrees.estimators.forests import ForestClassifier, ForestRegressor


@sklearn.ensemble.ExtraTreesClassifier.register
class ExtraTreesClassifier(ForestClassifier):
    """A forest for classes whose nodes try one random threshold for each column that they draw.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    criterion : "gini", "entropy", "log_loss" or "gain_ratio", default="gini"
        How a split is scored. "log_loss" is another name for "entropy". "gain_ratio" is C4.5's.
    max_depth : int or None, default=None
        The most splits between the root and a leaf. None sets no limit.
    min_samples_split : int or float, default=2
        The fewest rows in a node that is split: a number, or a fraction of the table.
    min_samples_leaf : int or float, default=1
        The fewest rows in a leaf: a number, or a fraction of the table. A row that was drawn twice
        counts once.
    min_weight_fraction_leaf : float, default=0.0
        The least fraction of a tree's total weight in a leaf.
    max_features : int, float, "sqrt", "log2" or None, default="sqrt"
        How many columns each node draws and tries: a number, a fraction, or a function of the
        number of columns. None tries them all.
    max_leaf_nodes : int or None, default=None
        The most leaves in a tree, which then makes its best splits first. None sets no limit.
    min_impurity_decrease : float, default=0.0
        The least that a split must lower the impurity, multiplied by the node's fraction of the
        tree's weight.
    bootstrap : bool, default=False
        Whether each tree grows from its own sample of the rows, drawn with replacement.
    oob_score : bool or callable, default=False
        Whether to score each training row with the trees that did not draw it, by accuracy or R². A
        function `(y_true, y_predicted)` gives another score. It needs `bootstrap`.
    n_jobs : int or None, default=None
        The number of CPU threads. None and -1 use every core that the process may, and -2 all but
        one. The model does not depend on it.
    random_state : int, RandomState or None, default=None
        The seed. The same integer gives the same model on every device.
    verbose : int, default=0
        Above 0, `fit` shows a progress bar.
    warm_start : bool, default=False
        Whether `fit` keeps the fitted trees and adds more, up to `n_estimators`. The columns and
        the classes must stay the same, and a new category counts as missing. `oob_score` and
        `keep_targets` need the same rows each time.
    class_weight : dict, list of dicts, "balanced", "balanced_subsample" or None, default=None
        A weight for each class, which multiplies `sample_weight`; a dict for each output, if there
        are several. "balanced" gives all classes the same total, and "balanced_subsample" does so
        within each tree's sample.
    ccp_alpha : float, default=0.0
        Prune each subtree that lowers the impurity by no more than this for each leaf that it adds.
    monotonic_cst : array-like, dict or None, default=None
        1, -1 or 0 for each column, or a dict of them by name. The prediction may only rise (1) or
        only fall (-1) with that column; with two classes, the probability of the second. It takes
        one output, at most two classes, and no unordered categories.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns that hold categories, as names, positions or a mask. "from_dtype" takes those
        with text or a categorical dtype.
    max_samples : int, float or None, default=None
        How many rows each tree draws: a number, or a fraction of the rows (of their total weight,
        if they have weights). None draws as many as there are.
    voting : "soft" or "hard", default="soft"
        "soft" averages the trees' probabilities. "hard" gives each tree one vote, so that
        `predict_proba` returns fractions of the vote; it takes one output.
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
    oob_score_ : float
        The score of the training rows under `oob_score`. A row that every tree drew is left out.
    oob_decision_function_ : ndarray
        Each training row's probabilities under `oob_score`, or NaN if every tree drew it.
    is_target_encoded_ : ndarray of bool
        The columns of many categories that were also split by their categories' mean targets.
    is_categorical_ : ndarray of bool or None
        The columns that were read as categories. None if there are none.
    n_outputs_ : int
        The number of columns of `y`.
    n_features_in_, feature_names_in_ : int, ndarray
        The number of columns in `fit`, and their names if those are text.
    device_ : str
        Where the model was fitted, such as "cpu" or "cuda:0".
    """

    splitter = "random"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: bool | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
        max_samples: int | float | None = None,
        voting: str = "soft",
        device: str | list[str] = "auto",
        max_bins: int | str = "auto",
    ) -> None:
        self._store(locals())


@sklearn.ensemble.ExtraTreesRegressor.register
class ExtraTreesRegressor(ForestRegressor):
    """A forest for numbers whose nodes try one random threshold for each column that they draw.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    criterion : "squared_error", "absolute_error" or "poisson", default="squared_error"
        How a split is scored. "friedman_mse" is taken as "squared_error". "absolute_error" predicts
        medians, and runs only on the CPU. "poisson" is for counts.
    max_depth : int or None, default=None
        The most splits between the root and a leaf. None sets no limit.
    min_samples_split : int or float, default=2
        The fewest rows in a node that is split: a number, or a fraction of the table.
    min_samples_leaf : int or float, default=1
        The fewest rows in a leaf: a number, or a fraction of the table. A row that was drawn twice
        counts once.
    min_weight_fraction_leaf : float, default=0.0
        The least fraction of a tree's total weight in a leaf.
    max_features : int, float, "sqrt", "log2" or None, default=1.0
        How many columns each node draws and tries: a number, a fraction, or a function of the
        number of columns. None tries them all.
    max_leaf_nodes : int or None, default=None
        The most leaves in a tree, which then makes its best splits first. None sets no limit.
    min_impurity_decrease : float, default=0.0
        The least that a split must lower the impurity, multiplied by the node's fraction of the
        tree's weight.
    bootstrap : bool, default=False
        Whether each tree grows from its own sample of the rows, drawn with replacement.
    oob_score : bool or callable, default=False
        Whether to score each training row with the trees that did not draw it, by accuracy or R². A
        function `(y_true, y_predicted)` gives another score. It needs `bootstrap`.
    n_jobs : int or None, default=None
        The number of CPU threads. None and -1 use every core that the process may, and -2 all but
        one. The model does not depend on it.
    random_state : int, RandomState or None, default=None
        The seed. The same integer gives the same model on every device.
    verbose : int, default=0
        Above 0, `fit` shows a progress bar.
    warm_start : bool, default=False
        Whether `fit` keeps the fitted trees and adds more, up to `n_estimators`. The columns and
        the classes must stay the same, and a new category counts as missing. `oob_score` and
        `keep_targets` need the same rows each time.
    ccp_alpha : float, default=0.0
        Prune each subtree that lowers the impurity by no more than this for each leaf that it adds.
    monotonic_cst : array-like, dict or None, default=None
        1, -1 or 0 for each column, or a dict of them by name. The prediction may only rise (1) or
        only fall (-1) with that column; with two classes, the probability of the second. It takes
        one output, at most two classes, and no unordered categories.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns that hold categories, as names, positions or a mask. "from_dtype" takes those
        with text or a categorical dtype.
    max_samples : int, float or None, default=None
        How many rows each tree draws: a number, or a fraction of the rows (of their total weight,
        if they have weights). None draws as many as there are.
    keep_targets : bool, default=False
        Whether to keep the training targets, which `predict_quantiles` needs.
    device : str or list of str, default="auto"
        "cpu", "cuda", "cuda:1", or a list of GPUs. "auto" uses a GPU if there is one and the work
        is large enough to gain from it.
    max_bins : int or "auto", default="auto"
        A column of numbers is cut into at most this many ranges, and splits fall between them. From
        2 to 65,535; "auto" chooses for each column.

    Attributes
    ----------
    oob_score_ : float
        The score of the training rows under `oob_score`. A row that every tree drew is left out.
    oob_prediction_ : ndarray
        Each training row's prediction under `oob_score`, or NaN if every tree drew it.
    is_target_encoded_ : ndarray of bool
        The columns of many categories that were also split by their categories' mean targets.
    is_categorical_ : ndarray of bool or None
        The columns that were read as categories. None if there are none.
    n_outputs_ : int
        The number of columns of `y`.
    n_features_in_, feature_names_in_ : int, ndarray
        The number of columns in `fit`, and their names if those are text.
    device_ : str
        Where the model was fitted, such as "cpu" or "cuda:0".
    """

    splitter = "random"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: bool | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
        max_samples: int | float | None = None,
        keep_targets: bool = False,
        device: str | list[str] = "auto",
        max_bins: int | str = "auto",
    ) -> None:
        self._store(locals())
