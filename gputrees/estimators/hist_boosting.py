"""The boosted classifier and regressor that work as XGBoost and LightGBM do."""

from collections.abc import Callable, Sequence
from typing import Any

from gputrees.estimators.base_hist_boosting import BaseHistBoosting
from gputrees.estimators.parameters import (
    BOOSTED_CLASSIFIER_CONSTRAINTS,
    BOOSTED_REGRESSOR_CONSTRAINTS,
    HIST_CONSTRAINTS,
)
from gputrees.estimators.several_outputs import (
    MultiLabelBooster,
    MultiOutputBooster,
)


class HistGradientBoostingClassifier(MultiLabelBooster, BaseHistBoosting):
    """Predicts a class with trees that each correct those before, as XGBoost and LightGBM do.

    Parameters
    ----------
    loss : "log_loss", "exponential" or callable, default="log_loss"
        What boosting minimizes. "exponential" is AdaBoost's, for two classes. A function or a
        `CustomLoss` gives gradients of your own.
    learning_rate : float, list or callable, default=0.1
        Each tree's values are multiplied by this. A lower rate needs more rounds, and usually ends
        better. A list gives each round's rate, as does a function of the round's number, from 0.
    max_iter : int, default=100
        The most boosting rounds.
    max_leaf_nodes : int or None, default=31
        The most leaves in a tree, which then makes its best splits first. None sets no limit.
    max_depth : int or None, default=None
        The most splits between the root and a leaf. None sets no limit.
    min_samples_leaf : int, default=20
        The fewest rows in a leaf.
    l2_regularization : float, default=0.0
        A penalty on the squares of the leaves' values, which shrinks those of small leaves.
    max_features : float, default=1.0
        The fraction of a tree's columns that each node draws and tries.
    max_bins : int or "auto", default=255
        A column of numbers is cut into at most this many ranges, and splits fall between them. From
        2 to 65,535; "auto" chooses for each column.
    monotonic_cst : array-like, dict or None, default=None
        1, -1 or 0 for each column, or a dict of them by name. The prediction may only rise (1) or
        only fall (-1) with that column; with two classes, the probability of the second. It takes
        one output, at most two classes, and no unordered categories.
    interaction_cst : list of lists, "pairwise", "no_interactions" or None, default=None
        Groups of columns, by name or position. A path through a tree uses columns of one group
        only, and the columns in no group form one more. "pairwise" allows any two columns, and
        "no_interactions" one; for those, groups times columns must stay within 2**30.
    warm_start : bool, default=False
        Whether `fit` keeps the fitted rounds and adds more. The loss, the columns and the classes
        must stay the same, and a new category counts as missing.
    early_stopping : bool or "auto", default="auto"
        Whether to stop once the validation score no longer improves. "auto" does if `fit` gets
        `X_val`, or more than 10,000 rows and no `eval_set`.
    scoring : str, callable or None, default="loss"
        What early stopping watches: "loss", the name of a metric, or a scikit-learn scorer. None is
        the estimator's `score`.
    eval_metric : str, callable, list, dict or None, default=None
        Further metrics to record in `evals_result_` after each round. They do not decide when to
        stop. A function takes the targets and the predictions, which for a classifier are
        probabilities. A dict gives the metrics names.
    validation_fraction : int, float or None, default=0.1
        How many rows early stopping holds out when there is no `X_val`: a number, or a fraction.
        None watches the training rows.
    n_iter_no_change : int, default=10
        Early stopping ends the fit after this many rounds without an improvement.
    tol : float, default=1e-07
        The least improvement in the score that early stopping counts.
    keep_best : bool, default=True
        Whether a model that used early stopping goes back to its best round. False keeps every
        round, as scikit-learn does.
    verbose : int, default=0
        Above 0, `fit` shows a progress bar.
    random_state : int, RandomState or None, default=None
        The seed. The same integer gives the same model on every device.
    class_weight : dict, "balanced" or None, default=None
        A weight for each class, which multiplies `sample_weight`. "balanced" gives all classes the
        same total.
    l1_regularization : float, default=0.0
        A penalty on the absolute values of the leaves, which sets weak ones to 0.
    min_split_gain : float, default=0.0
        The least gain for which a node is split.
    min_child_weight : float, default=0.001
        The least sum of hessians in a leaf. For squared error, that is its total weight.
    subsample : float, default=1.0
        The chance that each row is used in a round.
    colsample_bytree : float, default=1.0
        The fraction of the columns that each tree draws.
    split_randomness : float, default=0.0
        Above 0, thresholds vary more from tree to tree, which smooths the predictions and can help
        on small or noisy tables. 40 is a strong setting, and 1,000 the most.
    multi_strategy : "auto", "one_output_per_tree" or "multi_output_tree", default="auto"
        With several classes, labels, outputs or quantiles: whether a round grows a tree for each,
        or a few multi-output trees. "auto" takes those if a short trial favors them, which it makes
        for 32 or more classes or labels, and for any labels of a small table.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns that hold categories, as names, positions or a mask. "from_dtype" takes those
        with text or a categorical dtype.
    n_jobs : int or None, default=None
        The number of CPU threads. None and -1 use every core that the process may, and -2 all but
        one. The model does not depend on it.
    device : str or list of str, default="auto"
        "cpu", "cuda", "cuda:1", or a list of GPUs. "auto" uses a GPU if there is one and the work
        is large enough to gain from it.

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of `predict_proba`'s columns. A tree or a forest with several
        outputs has a list of such arrays.
    n_classes_ : int
        The number of classes, or an array of each output's.
    n_iter_ : int
        How many rounds the model has.
    best_iteration_ : int or None
        How many rounds gave the best validation score. None without early stopping.
    train_score_, validation_score_ : ndarray
        Under early stopping, the score before the first round and after each. Higher is better, so
        a loss is negated.
    n_trees_per_iteration_ : int
        How many trees a round has.
    evals_result_ : dict
        Each metric after each round, as `evals_result_[set][metric]`.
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

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> HistGradientBoostingClassifier().fit(X, y).predict(X[[0, 50, 100]]).tolist()
    [0, 1, 2]
    """

    _parameter_constraints = HIST_CONSTRAINTS | BOOSTED_CLASSIFIER_CONSTRAINTS

    def __init__(
        self,
        loss: str | Callable[..., Any] = "log_loss",
        *,
        learning_rate: Any = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int | str = 255,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        eval_metric: Any = None,
        validation_fraction: int | float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        keep_best: bool = True,
        verbose: int = 0,
        random_state: Any = None,
        class_weight: Any = None,
        l1_regularization: float = 0.0,
        min_split_gain: float = 0.0,
        min_child_weight: float = 1e-3,
        subsample: float = 1.0,
        colsample_bytree: float = 1.0,
        split_randomness: float = 0.0,
        multi_strategy: str = "auto",
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        device: str | list[str] = "auto",
    ) -> None:
        self._store(locals())


class HistGradientBoostingRegressor(MultiOutputBooster, BaseHistBoosting):
    """Predicts a number with trees that each correct those before, as XGBoost and LightGBM do.

    Parameters
    ----------
    loss : str or callable, default="squared_error"
        What boosting minimizes: "squared_error" for the mean, "absolute_error" for the median,
        "quantile", "huber" for a mean that resists outliers, "poisson" for counts, "gamma" for
        positive amounts, or "tweedie" for amounts that are often 0. A function or a `CustomLoss`
        gives gradients of your own.
    quantile : float, list of floats or None, default=None
        The quantile that loss="quantile" predicts. A rising list gives a column for each, and they
        never cross. With loss="huber", the fraction of the errors that are squared; None is 0.9.
    power : float, default=1.5
        For loss="tweedie": the variance of y is taken to grow as this power of its mean. 1 is the
        Poisson loss, and 2 the gamma loss.
    learning_rate : float, list or callable, default=0.1
        Each tree's values are multiplied by this. A lower rate needs more rounds, and usually ends
        better. A list gives each round's rate, as does a function of the round's number, from 0.
    max_iter : int, default=100
        The most boosting rounds.
    max_leaf_nodes : int or None, default=31
        The most leaves in a tree, which then makes its best splits first. None sets no limit.
    max_depth : int or None, default=None
        The most splits between the root and a leaf. None sets no limit.
    min_samples_leaf : int, default=20
        The fewest rows in a leaf.
    l2_regularization : float, default=0.0
        A penalty on the squares of the leaves' values, which shrinks those of small leaves.
    max_features : float, default=1.0
        The fraction of a tree's columns that each node draws and tries.
    max_bins : int or "auto", default=255
        A column of numbers is cut into at most this many ranges, and splits fall between them. From
        2 to 65,535; "auto" chooses for each column.
    monotonic_cst : array-like, dict or None, default=None
        1, -1 or 0 for each column, or a dict of them by name. The prediction may only rise (1) or
        only fall (-1) with that column; with two classes, the probability of the second. It takes
        one output, at most two classes, and no unordered categories.
    interaction_cst : list of lists, "pairwise", "no_interactions" or None, default=None
        Groups of columns, by name or position. A path through a tree uses columns of one group
        only, and the columns in no group form one more. "pairwise" allows any two columns, and
        "no_interactions" one; for those, groups times columns must stay within 2**30.
    warm_start : bool, default=False
        Whether `fit` keeps the fitted rounds and adds more. The loss, the columns and the classes
        must stay the same, and a new category counts as missing.
    early_stopping : bool or "auto", default="auto"
        Whether to stop once the validation score no longer improves. "auto" does if `fit` gets
        `X_val`, or more than 10,000 rows and no `eval_set`.
    scoring : str, callable or None, default="loss"
        What early stopping watches: "loss", the name of a metric, or a scikit-learn scorer. None is
        the estimator's `score`.
    eval_metric : str, callable, list, dict or None, default=None
        Further metrics to record in `evals_result_` after each round. They do not decide when to
        stop. A function takes the targets and the predictions, which for a classifier are
        probabilities. A dict gives the metrics names.
    validation_fraction : int, float or None, default=0.1
        How many rows early stopping holds out when there is no `X_val`: a number, or a fraction.
        None watches the training rows.
    n_iter_no_change : int, default=10
        Early stopping ends the fit after this many rounds without an improvement.
    tol : float, default=1e-07
        The least improvement that early stopping counts, as a fraction of the loss, so that the
        unit of y does not matter.
    keep_best : bool, default=True
        Whether a model that used early stopping goes back to its best round. False keeps every
        round, as scikit-learn does.
    verbose : int, default=0
        Above 0, `fit` shows a progress bar.
    random_state : int, RandomState or None, default=None
        The seed. The same integer gives the same model on every device.
    l1_regularization : float, default=0.0
        A penalty on the absolute values of the leaves, which sets weak ones to 0.
    min_split_gain : float, default=0.0
        The least gain for which a node is split.
    min_child_weight : float, default=0.001
        The least sum of hessians in a leaf. For squared error, that is its total weight.
    subsample : float, default=1.0
        The chance that each row is used in a round.
    colsample_bytree : float, default=1.0
        The fraction of the columns that each tree draws.
    split_randomness : float, default=0.0
        Above 0, thresholds vary more from tree to tree, which smooths the predictions and can help
        on small or noisy tables. 40 is a strong setting, and 1,000 the most.
    multi_strategy : "auto", "one_output_per_tree" or "multi_output_tree", default="auto"
        With several classes, labels, outputs or quantiles: whether a round grows a tree for each,
        or a few multi-output trees. "auto" takes those if a short trial favors them, which it makes
        for 32 or more classes or labels, and for any labels of a small table.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns that hold categories, as names, positions or a mask. "from_dtype" takes those
        with text or a categorical dtype.
    n_jobs : int or None, default=None
        The number of CPU threads. None and -1 use every core that the process may, and -2 all but
        one. The model does not depend on it.
    device : str or list of str, default="auto"
        "cpu", "cuda", "cuda:1", or a list of GPUs. "auto" uses a GPU if there is one and the work
        is large enough to gain from it.

    Attributes
    ----------
    n_iter_ : int
        How many rounds the model has.
    best_iteration_ : int or None
        How many rounds gave the best validation score. None without early stopping.
    train_score_, validation_score_ : ndarray
        Under early stopping, the score before the first round and after each. Higher is better, so
        a loss is negated.
    n_trees_per_iteration_ : int
        How many trees a round has.
    evals_result_ : dict
        Each metric after each round, as `evals_result_[set][metric]`.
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

    _parameter_constraints = HIST_CONSTRAINTS | BOOSTED_REGRESSOR_CONSTRAINTS

    def __init__(
        self,
        loss: str | Callable[..., Any] = "squared_error",
        *,
        quantile: float | Sequence[float] | None = None,
        power: float = 1.5,
        learning_rate: Any = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int | str = 255,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        eval_metric: Any = None,
        validation_fraction: int | float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        keep_best: bool = True,
        verbose: int = 0,
        random_state: Any = None,
        l1_regularization: float = 0.0,
        min_split_gain: float = 0.0,
        min_child_weight: float = 1e-3,
        subsample: float = 1.0,
        colsample_bytree: float = 1.0,
        split_randomness: float = 0.0,
        multi_strategy: str = "auto",
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        device: str | list[str] = "auto",
    ) -> None:
        self._store(locals())
