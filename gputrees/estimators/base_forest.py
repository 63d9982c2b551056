"""What every forest can do."""

import contextlib
import inspect
import math
import warnings
from collections.abc import Callable, Iterator, Sized
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gputrees.backend.selection import DeviceRequest, host_backend
from gputrees.data.arrays import to_host
from gputrees.data.binning import forest_bins
from gputrees.data.dataset import Dataset, count_weighted
from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.base_tree_or_forest import BaseTreeOrForest
from gputrees.estimators.parameters import features_per_node
from gputrees.estimators.trees import DecisionTreeRegressor
from gputrees.kernels.layout.arrays import Array, BoolArray, Float64Array, Int32Array, Int64Array
from gputrees.kernels.rules.random import tree_seed
from gputrees.model.forest import join_forests
from gputrees.model.paths import decision_paths
from gputrees.training.executor import ForestFit, ProgressCallback, executor_of
from gputrees.training.features.category_effects import find_category_effects
from gputrees.training.features.deep_trees import DeepTrees
from gputrees.training.features.fine_bins import choose_max_bins
from gputrees.training.features.target_statistics import TargetStatistics
from gputrees.training.forest.bagging import BootstrapRecord, draw_counts
from gputrees.training.forest.fit import ForestParams
from gputrees.training.forest.grower import do_nothing
from gputrees.training.forest.out_of_bag import (
    N_FOLDS,
    assign_folds,
    heavy_rows_lack_votes,
    usual_votes,
)

_OUT_OF_BAG = ("oob_score_", "oob_prediction_", "oob_decision_function_")
_SHARED_PARAMETERS = tuple(inspect.signature(DecisionTreeRegressor).parameters)
_SHARED_WITH_TREES = (
    "_schema",
    "_names",
    "n_features_in_",
    "feature_names_in_",
    "n_outputs_",
    "is_categorical_",
    "device_",
)


class ScoreArguments(NamedTuple):
    """The default metric of an out-of-bag score, and its two arguments."""

    metric: Callable[..., float]
    truth: Array
    predicted: Array


class BaseForest(BaseTreeOrForest):
    """Independent trees whose predictions are averaged."""

    splitter = "best"
    _tree_class: type
    _bootstraps: list[BootstrapRecord]
    _has_one_training_set: bool  # a warm start may have brought another

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees. If this fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), default=None
            With a bootstrap, a row is drawn with a probability that follows its weight.
        """
        kept = self if self.warm_start and self.__sklearn_is_fitted__() else None
        return self._fit_atomically(
            lambda forest: forest._fit(X, y, sample_weight, kept), kept is not None
        )

    def _fit(self, X: Any, y: Any, sample_weight: Any, kept: "BaseForest | None") -> None:
        """`kept` is the forest that a warm start adds to."""
        n_kept = count_kept_trees(self.n_estimators, kept)
        if self.n_estimators == n_kept and not self._lacks_results():
            return
        for name in vars(self).keys() & _OUT_OF_BAG:
            delattr(self, name)
        data = self._read_data(X, y, sample_weight, reset=not n_kept)
        self._has_one_training_set = kept is None or kept._grew_from(data.values, data.targets)
        params = self._forest_params(data)._replace(trees=range(n_kept, self.n_estimators))
        self._tree_parameters = self._shared_parameters() | {"max_bins": params.max_bins}
        request = self._device_request(data, params)
        statistics = TargetStatistics(data, find_category_effects(data, self.n_jobs))
        if params.trees:
            self.is_target_encoded_ = statistics.encoded_features(
                vars(self).get("is_target_encoded_")
            )
            forest, sampling, self.device_ = self._grow(request, data, params, statistics)
            record = BootstrapRecord(params.trees, sampling)
            if kept is None:
                self._forest, self._bootstraps = forest, [record]
            else:
                self._forest = join_forests([kept._forest, forest], self.n_estimators)
                self._bootstraps = [*kept._bootstraps, record]
        if self.oob_score:
            self._score_out_of_bag(request, data, params, statistics)
        self._after_growth(request, data, statistics)

    def _lacks_results(self) -> bool:
        """Whether a warm start that adds no trees still has something to compute."""
        return bool(self.oob_score) and not hasattr(self, "oob_score_")

    def _forest_params(self, data: Dataset) -> ForestParams:
        params = super()._forest_params(data)._replace(n_draws=self._bootstrap_size(data))
        if self.max_bins == "auto":
            return params._replace(max_bins=forest_bins(*data.values.shape))
        return params

    def _bootstrap_size(self, data: Dataset) -> int:
        n_rows = data.values.shape[0]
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
        total = n_rows if data.weights is None else to_host(data.weights).sum()
        n_draws = max(int(min(self.max_samples * total, 2**62)), 1)
        if n_draws < max(10, n_rows ** (1 / 3)):
            warnings.warn(
                f"max_samples={self.max_samples} of a total weight of {total} draws only {n_draws} "
                "rows for each tree. Pass the number of rows as an integer.",
                stacklevel=2,
            )
        return n_draws

    def _grow(
        self,
        request: DeviceRequest,
        data: Dataset,
        params: ForestParams,
        statistics: TargetStatistics,
    ) -> ForestFit:
        if self.max_bins == "auto":
            usual, trees = int(params.max_bins), _deep_trees(data, params)
            max_bins = choose_max_bins(data, usual, params.max_features, self.n_jobs, trees=trees)
            params = params._replace(max_bins=max_bins)
        data, params = statistics.widen_training_set(data), statistics.widen_forest_params(params)
        with progress_reporter(self.verbose, len(params.trees)) as report:
            fit = executor_of(data.values).grow_forest(request, data, params, report)
        return fit._replace(forest=statistics.to_category_splits(fit.forest))

    def _after_growth(
        self, request: DeviceRequest, data: Dataset, statistics: TargetStatistics
    ) -> None:
        """A subclass keeps here what else it needs of the training rows."""

    def _score_out_of_bag(
        self,
        request: DeviceRequest,
        data: Dataset,
        params: ForestParams,
        statistics: TargetStatistics,
    ) -> None:
        self._require_one_training_set("oob_score")
        if heavy_rows_lack_votes(self._bootstraps):
            means = self._predict_held_out_folds(request, data, params)
        else:
            # A category's mean over all rows includes the row that is scored. Its fold's does not.
            forest = statistics.to_statistic_splits(self._forest)
            executor = executor_of(statistics.widen_training_set(data).values)
            means = executor.predict_out_of_bag(request, forest, self._bootstraps, self._hard_vote)
        scored = ~np.isnan(means[:, 0])
        if not scored.all():
            warnings.warn(
                f"Some inputs do not have OOB scores: {np.count_nonzero(~scored)} rows were drawn "
                "for every tree. Their values are NaN, and oob_score_ leaves them out. Use more "
                "trees.",
                stacklevel=2,
            )
        metric, truth, predicted = self._keep_out_of_bag(means, to_host(data.targets))
        if callable(self.oob_score):
            metric = self.oob_score
        self.oob_score_ = metric(truth[scored], predicted[scored]) if scored.any() else np.nan

    def _predict_held_out_folds(
        self, request: DeviceRequest, data: Dataset, params: ForestParams
    ) -> Float64Array:
        """Out-of-bag values from further trees, for which a fold of the rows has no weight."""
        weights = np.ones(len(data.targets)) if data.weights is None else to_host(data.weights)
        folds, executor = assign_folds(weights, params.seed), executor_of(data.values)
        params = params._replace(trees=range(usual_votes(self.n_estimators)))
        means = np.full((len(weights), self._forest.n_columns), np.nan)
        for fold in range(N_FOLDS):
            held_out = folds == fold
            if not held_out.any() or not weights[~held_out].any():
                continue
            rest = data._replace(weights=np.where(held_out, 0.0, weights))
            statistics = TargetStatistics(rest, find_category_effects(rest, self.n_jobs))
            forest, sampling, _ = self._grow(request, rest, params, statistics)
            records = [BootstrapRecord(params.trees, sampling)]
            predicted = executor.predict_out_of_bag(request, forest, records, self._hard_vote)
            means[held_out] = predicted[held_out]
        return means

    def _keep_out_of_bag(self, means: Float64Array, targets: Float64Array) -> ScoreArguments:
        """Store the out-of-bag values; return what they are scored with."""
        raise NotImplementedError

    def _grew_from(self, values: Array, targets: Float64Array) -> bool:
        """Whether every tree grew from these rows, in this order."""
        return self._has_one_training_set and self._has_seen(values, targets)

    def _require_one_training_set(self, parameter: str) -> None:
        if not self._has_one_training_set:
            raise ValueError(
                f"With warm_start, {parameter} needs the same rows, in the same order."
            )

    def _in_bag(self, values: Array, targets: Float64Array) -> BoolArray:
        """[tree, row]: whether the tree drew the row. These must be the training rows."""
        if not self._grew_from(values, targets):
            raise ValueError("out_of_bag needs the training rows, in the same order.")
        if heavy_rows_lack_votes(self._bootstraps):
            raise ValueError(
                "out_of_bag would leave out the heaviest rows, which nearly every tree drew. Pass "
                "held-out rows, or fit with class_weight='balanced_subsample'."
            )
        with host_backend(self.n_jobs) as host:
            return np.concatenate([counts > 0 for _, counts in draw_counts(host, self._bootstraps)])

    @property
    def estimators_samples_(self) -> list[Int32Array]:
        """The rows that each tree drew, in rising order and with repeats."""
        check_is_fitted(self)
        with host_backend(self.n_jobs) as host:
            return [
                np.arange(len(counts), dtype=np.int32).repeat(counts)
                for _, run in draw_counts(host, self._bootstraps)
                for counts in run
            ]

    @property
    def estimator(self) -> Any:
        """An unfitted tree with this forest's settings."""
        return self._tree_class(**self._shared_parameters())

    def _shared_parameters(self) -> dict[str, Any]:
        """All but `class_weight`, which is in the weights of the rows."""
        return {name: getattr(self, name) for name in _SHARED_PARAMETERS}

    @property
    def estimator_(self) -> Any:
        """An unfitted tree with the settings of the last fit."""
        check_is_fitted(self)
        return self._tree_class(**self._tree_parameters)

    @property
    def estimators_(self) -> tuple[Any, ...]:
        """Each tree as a fitted estimator. They are views: changing them changes nothing."""
        check_is_fitted(self)
        return self._forest.derived("estimators_", self._split_into_trees)

    def _split_into_trees(self) -> tuple[Any, ...]:
        seeds = {
            n: tree_seed(sampling.seed, n) for trees, sampling in self._bootstraps for n in trees
        }
        parameters, state = self._tree_parameters, self._state_of_trees()
        trees = []
        for number in range(len(self._forest)):
            tree = self._tree_class(**parameters | {"random_state": seeds[number]})
            trees.append(tree_view(self, number, tree, state))
        return tuple(trees)

    def _state_of_trees(self) -> dict[str, Any]:
        return {
            "max_features_": features_per_node(
                self._tree_parameters["max_features"], self.n_features_in_
            )
        }

    def __len__(self) -> int:
        check_is_fitted(self)
        return len(self._forest)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)

    def apply(self, X: Any) -> Array:
        """The number of each row's leaf in each tree, when nodes are counted depth first."""
        return self._leaves(X)

    def decision_path(self, X: Any) -> tuple[Any, Array]:
        """The trees' `decision_path` side by side, and the column at which each tree starts."""
        leaves = to_host(self._leaves(X))
        return decision_paths(list(map(self._forest.structure, range(len(self)))), leaves)

    def get_depth(self) -> Int64Array:
        """The depth of each tree."""
        check_is_fitted(self)
        return self._forest.depths()

    def get_n_leaves(self) -> Int64Array:
        """The number of leaves of each tree."""
        check_is_fitted(self)
        return self._forest.n_leaves()


def count_kept_trees(n_estimators: int, kept: Sized | None) -> int:
    """The trees that a warm start adds to. It must ask for more than these."""
    n_kept = 0 if kept is None else len(kept)
    if n_estimators < n_kept:
        raise ValueError(
            f"n_estimators={n_estimators} is fewer than the {n_kept} trees that "
            "warm_start=True keeps."
        )
    if n_estimators == n_kept:
        warnings.warn(
            "Warm-start fitting without increasing n_estimators does not fit new trees.",
            stacklevel=6,
        )
    return n_kept


@contextlib.contextmanager
def progress_reporter(verbose: int, n_trees: int) -> Iterator[ProgressCallback]:
    """What to call with each number of finished trees. If `verbose`, it moves a progress bar."""
    if not verbose:
        yield do_nothing
        return
    from tqdm.auto import tqdm

    with tqdm(total=n_trees, desc="Growing", unit="tree") as bar:
        yield bar.update


def tree_view(forest: TreeEstimator, number: int, tree: Any, state: dict[str, Any]) -> Any:
    """Make the unfitted `tree` one of the forest's trees, with `state` as further attributes."""
    shared = {name: vars(forest)[name] for name in _SHARED_WITH_TREES if name in vars(forest)}
    vars(tree).update(shared | state, _forest=forest._forest.part(range(number, number + 1)))
    return tree


def _deep_trees(data: Dataset, params: ForestParams) -> DeepTrees:
    n_rows = min(count_weighted(data), params.n_draws or math.inf)
    n_leaves = min(n_rows / params.min_samples_leaf, params.max_leaves or math.inf)
    return DeepTrees(min(math.log2(n_leaves), params.max_depth), params.random_splits)
