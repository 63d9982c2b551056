"""What every forest can do."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gputrees.backend.protocols import Backend
from gputrees.backend.selection import DeviceRequest, run_job
from gputrees.data.arrays import to_host
from gputrees.data.binning import forest_bins
from gputrees.data.dataset import Dataset
from gputrees.data.targets import checksum
from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.parameters import features_per_node
from gputrees.estimators.trees import DecisionTreeRegressor
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.rules.random import tree_seed
from gputrees.model.forest import join_forests
from gputrees.model.paths import decision_paths
from gputrees.training.executor import ForestFit, executor_of
from gputrees.training.features.category_effects import find_category_effects
from gputrees.training.features.fine_bins import choose_max_bins
from gputrees.training.features.target_statistics import TargetStatistics
from gputrees.training.forest.bagging import BootstrapRecord, draw_counts
from gputrees.training.forest.fit import ForestParams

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


class BaseForest(TreeEstimator):
    splitter = "best"
    _tree_class: type
    _bootstraps: list[BootstrapRecord]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees. If this fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), default=None
            With a bootstrap, a row is drawn with a probability that follows its weight.
        """
        n_kept = len(self._forest) if self.warm_start and self.__sklearn_is_fitted__() else 0
        return self._fit_atomically(
            lambda forest: forest._fit(X, y, sample_weight, n_kept), n_kept > 0
        )

    def _fit(self, X: Any, y: Any, sample_weight: Any, n_kept: int) -> None:
        if self.n_estimators < n_kept:
            raise ValueError(
                f"n_estimators={self.n_estimators} is fewer than the {n_kept} trees that "
                "warm_start=True keeps."
            )
        if self.n_estimators == n_kept:
            warnings.warn(
                "Warm-start fitting without increasing n_estimators does not fit new trees.",
                stacklevel=5,
            )
            if not self._lacks_results():
                return
        for name in vars(self).keys() & _OUT_OF_BAG:
            delattr(self, name)
        data = self._read_data(X, y, sample_weight, reset=not n_kept)
        forest_params = self._forest_params(data)._replace(trees=range(n_kept, self.n_estimators))
        self._tree_parameters = self._shared_parameters() | {"max_bins": forest_params.max_bins}
        job = self._job(data, forest_params)
        statistics = TargetStatistics(data, find_category_effects(data, self.n_jobs))
        if forest_params.trees:
            forest, sampling, self.device_ = self._grow(job, data, forest_params, statistics)
            forest = statistics.to_category_splits(forest)
            parts = [self._forest, forest] if n_kept else [forest]
            self._forest = join_forests(parts, sum(map(len, parts)))
            self._bootstraps = [
                *(self._bootstraps if n_kept else ()),
                BootstrapRecord(forest_params.trees, sampling, checksum(data.targets)),
            ]
        self._after_growth(job, data, statistics)

    def _lacks_results(self) -> bool:
        """Whether a warm start that adds no trees still has something to compute."""
        return bool(self.oob_score) and not hasattr(self, "oob_score_")

    def _forest_params(self, data: Dataset) -> ForestParams:
        forest_params = super()._forest_params(data)._replace(n_draws=self._bootstrap_size(data))
        if self.max_bins == "auto":
            return forest_params._replace(max_bins=forest_bins(*data.values.shape))
        return forest_params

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
        self, job: DeviceRequest, data: Dataset, params: ForestParams, statistics: TargetStatistics
    ) -> ForestFit:
        if self.max_bins == "auto":
            max_bins = choose_max_bins(data, int(params.max_bins), params.max_features, self.n_jobs)
            params = params._replace(max_bins=max_bins)
        data, params = statistics.widen_training_set(data), statistics.widen_forest_params(params)
        if not self.verbose:
            return executor_of(data.values).grow_forest(job, data, params)
        from tqdm.auto import tqdm

        with tqdm(total=len(params.trees), desc="Growing", unit="tree") as bar:
            return executor_of(data.values).grow_forest(job, data, params, bar.update)

    def _after_growth(
        self, job: DeviceRequest, data: Dataset, statistics: TargetStatistics
    ) -> None:
        if not self.oob_score:
            return
        self._require_same_rows(data, "oob_score")
        # A category's mean over all rows includes the row that is scored. Its fold's does not.
        forest = statistics.to_statistic_splits(self._forest)
        executor = executor_of(statistics.widen_training_set(data).values)
        means = executor.predict_out_of_bag(job, forest, self._bootstraps, self._hard_vote)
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

    def _keep_out_of_bag(
        self, means: Array, targets: Array
    ) -> tuple[Callable[..., float], Array, Array]:
        """Store the out-of-bag values; return the default metric and its two arguments."""
        raise NotImplementedError

    def _was_fitted_on(self, targets: Array) -> bool:
        marks = {(bag.sampling.n_rows, bag.checksum) for bag in self._recorded_bags()}
        return marks == {(len(targets), checksum(targets))}

    def _require_same_rows(self, data: Dataset, parameter: str) -> None:
        if not self._was_fitted_on(data.targets):
            raise ValueError(
                f"With warm_start, {parameter} needs the same rows, in the same order."
            )

    def _recorded_bags(self) -> list[BootstrapRecord]:
        if sum(len(bag.trees) for bag in self._bootstraps) < len(self._forest):
            raise AttributeError("A model of format 1 has no record of its draws. Fit it again.")
        return self._bootstraps

    @property
    def estimators_samples_(self) -> list[Array]:
        """The rows that each tree drew, in rising order and with repeats."""
        check_is_fitted(self)

        def list_rows(backend: Backend) -> list[Array]:
            runs = (
                backend.download(counts)
                for _, counts in draw_counts(backend, self._recorded_bags())
            )
            return [np.arange(len(own), dtype=np.int32).repeat(own) for run in runs for own in run]

        return run_job(DeviceRequest("cpu", self.n_jobs, 0, None), list_rows)

    @property
    def estimator(self) -> Any:
        """An unfitted tree with this forest's settings."""
        return self._tree_class(**self._shared_parameters())

    def _shared_parameters(self) -> dict[str, Any]:
        """All but `class_weight`, which is in the weights of the rows."""
        return {name: getattr(self, name) for name in _SHARED_PARAMETERS}

    @property
    def estimator_(self) -> Any:
        check_is_fitted(self)
        return self._tree_class(**self._tree_parameters)

    @property
    def estimators_(self) -> tuple[Any, ...]:
        """Each tree as a fitted estimator. They are views: changing them changes nothing."""
        check_is_fitted(self)
        return self._forest.derived("estimators_", self._split_into_trees)

    def _split_into_trees(self) -> tuple[Any, ...]:
        seeds = {
            n: tree_seed(sampling.seed, n) for trees, sampling, _ in self._bootstraps for n in trees
        }
        parameters, state = self._tree_parameters, self._state_of_trees()
        trees = []
        for number in range(len(self._forest)):
            tree = self._tree_class(**parameters | {"random_state": seeds.get(number)})
            vars(tree).update(state, _forest=self._forest.part(range(number, number + 1)))
            trees.append(tree)
        return tuple(trees)

    def _state_of_trees(self) -> dict[str, Any]:
        state = {name: vars(self)[name] for name in _SHARED_WITH_TREES if name in vars(self)}
        return state | {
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

    def get_depth(self) -> Array:
        """The depth of each tree."""
        check_is_fitted(self)
        return self._forest.depths()

    def get_n_leaves(self) -> Array:
        """The number of leaves of each tree."""
        check_is_fitted(self)
        return self._forest.n_leaves()
