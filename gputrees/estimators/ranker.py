"""Boosted trees that learn to put the rows of each query in order."""

from collections.abc import Iterator
from typing import Any, Self

from gputrees.data.arrays import to_host
from gputrees.data.dataset import Dataset
from gputrees.data.queries import Judgments, read_queries
from gputrees.data.targets import read_targets, read_weights
from gputrees.estimators.base_hist_boosting import BaseHistBoosting
from gputrees.estimators.parameters import HIST_CONSTRAINTS, RANKER_CONSTRAINTS
from gputrees.kernels.layout.arrays import Array, Float64Array
from gputrees.kernels.layout.boosting import LAMBDARANK
from gputrees.model.ndcg import Ndcg, ranks_counted
from gputrees.training.boosting.objectives import Objective
from gputrees.training.boosting.rounds import BoostingParams

_MOST_GRADE = 31  # under the exponential gain


class HistGradientBoostingRanker(BaseHistBoosting):
    """LambdaMART: boosted trees whose scores put the most relevant rows of each query first.

    Parameters
    ----------
    truncation_level : int, default=30
        Each of a query's best-scored rows, up to this many, is compared with every row below it. It
        should be somewhat more than the number of rows that are shown.
    gain : {"exponential", "linear"}, default="exponential"
        What a row is worth: `2**y - 1`, for grades from 0 to 31, or `y` itself.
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
        "auto" stops early if there is an `X_val`, or if there are more than 10,000 queries.
    scoring : str, default="ndcg@10"
        The NDCG of a query's first ranks, or "ndcg" for all. `score` and early stopping use it.
    eval_metric : str, callable, list, dict or None, default=None
        Further metrics to record in `evals_result_` after each round. They do not decide when to
        stop. A function takes the targets and the predictions, which for a classifier are
        probabilities. A dict gives the metrics names.
    validation_fraction : float, int or None, default=0.1
        The fraction or the number of the queries that early stopping holds out, each of them whole.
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
    n_features_in_, feature_names_in_ : int, ndarray
        The number of columns in `fit`, and their names if those are text.
    device_ : str
        Where the model was fitted, such as "cpu" or "cuda:0".

    Examples
    --------
    >>> X, y = [[0.1], [0.9], [0.5], [0.2], [0.8]], [0, 2, 1, 0, 2]
    >>> qid = ["shoes", "shoes", "shoes", "hats", "hats"]
    >>> HistGradientBoostingRanker(min_samples_leaf=1).fit(X, y, qid=qid).score(X, y, qid=qid)
    1.0
    """

    _parameter_constraints = HIST_CONSTRAINTS | RANKER_CONSTRAINTS
    loss = "lambdarank"

    def __init__(
        self,
        *,
        truncation_level: int = 30,
        gain: str = "exponential",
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
        scoring: str = "ndcg@10",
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
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        device: str | list[str] = "auto",
    ) -> None:
        self._store(locals())

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        qid_val: Any = None,
        offset_val: Any = None,
        eval_set: Any = None,
    ) -> Self:
        """Boost the trees. If this fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            Each row's relevance to its query: 0 for none, and more for better.
        sample_weight : array-like of shape (n_samples,), default=None
            To weigh a query, give all its rows that weight. A row of weight 0 is left out.
        qid : array-like of shape (n_samples,)
            Each row's query, under any label. It is required. The rows may be in any order.
        offset : array-like of shape (n_samples,), default=None
            A known part of each row's score, such as an earlier ranker's. The model learns the
            rest, and then needs an offset to predict.
        X_val, y_val, sample_weight_val, qid_val, offset_val : default=None
            Rows to stop early on, in place of `validation_fraction` of the queries.
        eval_set : list or dict of dicts, default=None
            Further rows to measure after each round, as `{"X": X, "y": y, "qid": qid}`.
        """
        training = {"X": X, "y": y, "sample_weight": sample_weight, "qid": qid, "offset": offset}
        given = X_val, y_val, sample_weight_val, qid_val, offset_val
        return self._fit_rows(training, dict(zip(training, given, strict=True)), eval_set)

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """Each row's score. Within a query, higher is more relevant; the scale means nothing."""
        return self._offset_by(offset)._raw_scores(X)[:, 0]

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """`predict` after each round."""
        return (raw[:, 0] for raw in self._offset_by(offset)._staged_raw_scores(X))

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, qid: Any = None, offset: Any = None
    ) -> float:
        """The mean over the queries of the NDCG that `scoring` names, from 0 to 1.

        Equal scores get the mean over their orders. A query with no relevant row counts as 1.
        """
        raw = to_host(self._offset_by(offset)._raw_scores(X))
        return self._ndcg(self._validation_targets(y, len(raw)), sample_weight, qid)(raw)

    def _ndcg(self, targets: Float64Array, sample_weight: Any, qid: Any) -> Ndcg:
        weights = read_weights(1.0 if sample_weight is None else sample_weight, len(targets))
        judged = Judgments(read_queries(qid, len(targets)), targets[:, 0], to_host(weights))
        return Ndcg(judged, ranks_counted(self.scoring), self.gain, self.n_jobs)

    def _with_queries(self, data: Dataset, qid: Any) -> Dataset:
        data = data._replace(queries=read_queries(qid, len(data.targets)))
        if not Judgments.of(data).has_order().any():
            raise ValueError(
                "Every query has one sample, or samples of equal relevance, so there is no order "
                "to learn or to measure. Check that the rows of one query have the same qid."
            )
        return data

    def _read_targets(self, y: Any, n_rows: int, reset: bool) -> tuple[Array, tuple[int, ...]]:
        targets = to_host(read_targets(y, n_rows))
        if targets.shape[1] > 1:
            raise ValueError(f"A ranker takes one relevance a row; y has {targets.shape[1]}.")
        self._check_domain(targets)
        return targets, (0,)

    def _validation_targets(self, y: Any, n_rows: int) -> Float64Array:
        return self._read_targets(y, n_rows, reset=False)[0]

    def _check_domain(self, targets: Float64Array) -> None:
        if targets.min() < 0:
            raise ValueError("A ranker's y must not be negative: 0 is for a row of no relevance.")
        if self.gain == "exponential" and targets.max() > _MOST_GRADE:
            raise ValueError(
                f"y reaches {targets.max():g}, but a gain of 2**y - 1 is for grades up to "
                f"{_MOST_GRADE}. For clicks or amounts, set gain='linear'."
            )

    def _new_objective(self, data: Dataset) -> Objective:
        ranks_counted(self.scoring)  # an error is better now than after the fit
        return Objective(LAMBDARANK)

    def _boosting_params(self, data: Dataset) -> BoostingParams:
        params = super()._boosting_params(data)
        return params._replace(truncation_level=int(self.truncation_level), gain=self.gain)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.positive_only = True
        tags.target_tags.multi_output = False
        return tags
