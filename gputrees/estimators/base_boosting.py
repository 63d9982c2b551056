"""What every booster does: start the loop, keep its trees, and predict from raw scores."""

import copy
from collections.abc import Iterator
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from gputrees.backend.selection import DeviceRequest
from gputrees.data.arrays import device_id, device_of, some_rows, to_device_of, to_host
from gputrees.data.categories import MAX_TRUSTED_ORDER
from gputrees.data.dataset import Dataset
from gputrees.data.schema import Schema
from gputrees.data.targets import offsets_of_rows, read_offsets, read_weights
from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.mixins import Classifier, Regressor
from gputrees.estimators.parameters import constrained_features
from gputrees.kernels.layout.arrays import Array, BoolArray, Float64Array
from gputrees.kernels.layout.boosting import SOFTMAX
from gputrees.kernels.layout.trees import join_trees
from gputrees.model.forest import TREE_INFO, Forest
from gputrees.training.boosting.early_stopping import StoppingParams
from gputrees.training.boosting.evaluation import Evaluation, Metric, sample_rows
from gputrees.training.boosting.loop import BoostingFit, History, LoopParams, boost
from gputrees.training.boosting.objectives import Objective
from gputrees.training.boosting.offsets import best_baseline, check_offsets
from gputrees.training.boosting.precision import choose_precision
from gputrees.training.boosting.rounds import BoostingInputs, BoostingParams, Rounds
from gputrees.training.executor import executor_of
from gputrees.training.features.boosting import adapt_inputs
from gputrees.training.features.unexplained import order_evidence

_SECONDS_PER_VALUE = 1.5e-9  # for one tree on one core, roughly; it only steers device="auto"


class BaseBoosting(TreeEstimator):
    """A subclass turns its parameters into an `Objective`, `BoostingParams` and `LoopParams`."""

    _baseline: Float64Array  # [output column]
    _objective: Objective
    _history: list[list[float]]  # as `History.scores`
    _needs_offset = False  # whether it was fitted with one
    _offsets: Float64Array | None = None  # as from `read_offsets`; only `_offset_by` sets it

    def _new_objective(self, data: Dataset) -> Objective:
        raise NotImplementedError

    def _boosting_params(self, data: Dataset) -> BoostingParams:
        raise NotImplementedError

    def _start_fit(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, is_warm: bool, qid: Any = None
    ) -> Dataset:
        """Read the data, and settle the loss and the seed."""
        data = self._read_data(X, y, sample_weight, reset=not is_warm)
        objective = self._new_objective(data)
        if is_warm and not objective.is_like(self._objective):
            raise ValueError("A warm start cannot change the loss.")
        if is_warm and self._needs_offset != (offset is not None):
            raise ValueError("A warm start takes an offset if, and only if, the first fit did.")
        if is_warm:
            objective = objective._replace(
                n_multi_output_trees=self._objective.n_multi_output_trees
            )
        self._objective, self.n_trees_per_iteration_ = objective, objective.n_trees
        self._needs_offset = offset is not None
        if not is_warm:
            self._seed = self._draw_seed()
        data = self._with_queries(self._with_offsets(data, offset), qid)
        data = self._with_sample_weights(data, sample_weight)
        if is_warm or not self._drop_arbitrary_orders(data):
            return data
        encoded = self._read_data(X, y, sample_weight, reset=False)
        return data._replace(values=encoded.values, n_categories=encoded.n_categories)

    def _order_categories(self, schema: Schema, data: Dataset, counted: BoolArray | None) -> Schema:
        """This has to wait for the loss, the offsets and the queries."""
        return schema

    def _drop_arbitrary_orders(self, data: Dataset) -> bool:
        """True if that changes the schema, so that the table must be encoded again."""
        declared = self._schema
        if all(len(declared.categories[j]) <= MAX_TRUSTED_ORDER for j in declared.ordered):
            return False
        rows, weights = order_evidence(self._objective, data)
        counted = None if data.weights is None else to_host(data.weights) > 0
        kept = constrained_features(getattr(self, "monotonic_cst", None), self._names)
        self._schema = declared.without_arbitrary_orders(
            rows.values, rows.targets, rows.n_classes, counted, kept, weights
        )
        return self._schema is not declared

    def _with_sample_weights(self, data: Dataset, sample_weight: Any) -> Dataset:
        """Keep the weights as they were given, where `class_weight` changes them."""
        if sample_weight is None or getattr(self, "class_weight", None) is None:
            return data._replace(sample_weights=None)
        return data._replace(sample_weights=to_host(read_weights(sample_weight, len(data.targets))))

    def _with_queries(self, data: Dataset, qid: Any) -> Dataset:
        """Only a ranker's rows have queries."""
        return data

    def _draw_seed(self) -> int:
        """As scikit-learn does, so that the same rows are held out."""
        return int(check_random_state(self.random_state).randint(2**32 - 1, dtype="u8"))

    def _with_offsets(self, data: Dataset, offset: Any) -> Dataset:
        """For the training rows, or for validation rows, which must then be like them."""
        if self._needs_offset != (offset is not None):
            raise ValueError(
                "The validation rows take an offset if, and only if, the training rows do. Pass "
                "both offset and offset_val, or neither. In eval_set, give a set as "
                "{'X': X, 'y': y, 'offset': offset}."
            )
        if offset is None:
            return data
        return data._replace(offsets=offsets_of_rows(self._read_offsets(offset), len(data.targets)))

    def _read_offsets(self, offset: Any) -> Float64Array:
        # The same number for every class of a softmax would change nothing.
        offsets = read_offsets(offset, self._objective.n_columns, self._objective.kind != SOFTMAX)
        check_offsets(self._objective, offsets)
        return offsets

    def _stopping_params(self, tol: float, has_scorer: bool = False) -> StoppingParams:
        return StoppingParams(
            patience=self.n_iter_no_change,
            tol=tol,
            keep_best=bool(self.keep_best),
            tol_is_relative=isinstance(self, Regressor),
            zero_is_perfect=has_scorer or self._objective.zero_is_perfect,
        )

    def _evaluation(self, datasets: dict[str, Dataset], metrics: list[Metric]) -> Evaluation:
        def sample(data: Dataset) -> tuple[Array, Dataset]:
            rows = sample_rows(data, self._seed)
            return rows, data if rows is None else subset(data, rows)

        return Evaluation(datasets, metrics, self._predictions, sample)

    def _boost(
        self,
        datasets: list[Dataset],
        starts: list[Float64Array] | None,
        loop_params: LoopParams,
        is_warm: bool,
    ) -> None:
        """`datasets` are the training and any validation rows; `starts`, their scores by `init`."""
        data, objective, kept = datasets[0], self._objective, self._forest if is_warm else None
        n_kept = len(kept) // objective.n_trees if kept else 0
        if loop_params.n_rounds < n_kept:
            raise ValueError(
                f"warm_start=True keeps {n_kept} rounds, so it cannot fit {loop_params.n_rounds}."
            )
        targets, weights = to_host(data.targets), to_host(data.weights)
        params = self._boosting_params(data)
        params = params._replace(
            column_factors=objective.column_factors(targets, weights),
            function_takes_gpu=device_id(data.values) is not None,
            precision=choose_precision(
                objective, params.gradient_only_splits, targets, weights, data.offsets
            ),
        )
        if kept:
            earlier = BoostingFit(list(map(kept.tree, range(len(kept)))), self._kept_history())
        else:
            earlier = BoostingFit([], History([[], []], {}))
            self._baseline = (
                np.zeros(objective.n_columns) if starts else best_baseline(objective, data)
            )
        starts = starts or [np.zeros((1, 1))] * len(datasets)
        starts = [
            self._baseline + start + (0.0 if rows.offsets is None else rows.offsets)
            for start, rows in zip(starts, datasets, strict=True)
        ]
        inputs = BoostingInputs(params, datasets, starts, None)
        inputs, statistics = adapt_inputs(inputs, self.max_bins == "auto", self.n_jobs)
        self.is_target_encoded_ = statistics.encoded_features(vars(self).get("is_target_encoded_"))
        if kept:
            inputs = inputs._replace(kept=statistics.to_statistic_splits(kept).trees)

        def train(rounds: Rounds) -> None:
            self.device_ = rounds.devices
            self._keep(boost(rounds, earlier, loop_params, statistics.to_category_tree))

        n_new_trees = (loop_params.n_rounds - n_kept) * objective.n_trees
        seconds = n_new_trees * np.prod(data.values.shape, dtype=float) * _SECONDS_PER_VALUE
        request = DeviceRequest(self.device, self.n_jobs, seconds, device_id(data.values))
        if objective.n_columns > 1:
            inputs = self._with_strategy(inputs, request, loop_params.n_rounds)
        executor_of(inputs.datasets[0].values).run_rounds(request, inputs, train)

    def _with_strategy(
        self, inputs: BoostingInputs, request: DeviceRequest, n_rounds: int
    ) -> BoostingInputs:
        """A subclass may let its trees serve all the columns of the raw scores."""
        return inputs

    def _keep(self, fit: BoostingFit) -> None:
        """Make the rounds so far the fitted model."""
        tree_info, columns = np.zeros(len(fit.trees), TREE_INFO), (0,) * self._objective.n_columns
        tree_info["weight_scale"] = 1.0
        self._forest = Forest(join_trees(fit.trees), tree_info, self.n_features_in_, columns)
        self._keep_history(fit.history)

    def _keep_history(self, history: History) -> None:
        """It goes with the present trees. A subclass adds its own attributes."""
        self._history, self.best_iteration_ = history.scores, history.best_round

    def _kept_history(self) -> History:
        return History(self._history, getattr(self, "evals_result_", {}), self.best_iteration_)

    @property
    def _n_rounds(self) -> int:
        return len(self._fitted_forest) // self.n_trees_per_iteration_

    def first_rounds(self, n_rounds: int) -> Self:
        """A copy of the model that ends after `n_rounds`, as do its scores and `evals_result_`.

        It shares the trees, and has the same parameters. A warm start goes on from its end.
        """
        if not isinstance(n_rounds, Integral) or not 1 <= n_rounds <= self._n_rounds:
            raise ValueError(f"n_rounds must be from 1 to {self._n_rounds}, not {n_rounds!r}.")
        model = copy.copy(self)
        model._forest = self._forest.part(range(n_rounds * self.n_trees_per_iteration_))
        if hasattr(self, "_history"):  # an imported model has none
            model._keep_history(self._kept_history().first(n_rounds))
        return model

    @property
    def feature_importances_(self) -> Array:
        """Each feature's fraction of the gain of all the splits. They sum to 1, or are all 0.

        A regressor's outputs count alike, whatever their units.
        """
        forest = self._fitted_forest
        # The gains of shared trees are those of rescaled outputs already.
        has_units = isinstance(self, Regressor) and not self._objective.n_multi_output_trees
        n_outputs = self.n_outputs_ if has_units else 1
        return forest.derived("gain fractions", lambda: forest.gain_fractions(n_outputs)).copy()

    def _init_raw_scores(self, X: Any) -> Array:
        return self._baseline

    def _raw_from(self, sums: Array, n_trees: int, start: Array) -> Array:
        start = self._plus_offsets(start, len(sums))
        if type(sums) is np.ndarray:
            return np.add(sums, start, sums)
        with device_of(sums):
            return sums + to_device_of(start, sums)

    def _plus_offsets(self, start: Float64Array, n_rows: int) -> Float64Array:
        if self._offsets is not None:
            return start + offsets_of_rows(self._offsets, n_rows)
        if self._needs_offset:
            raise ValueError(
                "This model was fitted with an offset, so it needs one to predict. Pass offset=, "
                "or use model.with_offset(0), which for a log exposure predicts for one unit of it."
            )
        return start

    def _offset_by(self, offset: Any) -> Self:
        """A stand-in for one call, all of whose methods add `offset` to the rows' raw scores."""
        if offset is None:
            return self
        check_is_fitted(self)
        model = copy.copy(self)
        model._offsets = self._read_offsets(offset)
        return model

    def with_offset(self, offset: float) -> Self:
        """A copy of the model that gives every row the same offset, and so needs none.

        It shares the trees. If offsets are the logarithms of exposures, `with_offset(0)` predicts
        for one unit of exposure. Use it wherever no offset can be passed, as in plots and exports.
        """
        if offset is None or np.ndim(offset):
            raise ValueError("with_offset takes one number. Pass each row's own to predict.")
        model: Any = self._offset_by(offset)
        model._baseline, model._needs_offset = model._baseline + model._offsets, False
        del model._offsets
        return model

    def _predictions(self, raw: Array) -> Array:
        return self._objective.predictions(raw)

    def _staged_predictions(self, X: Any, offset: Any) -> Iterator[Array]:
        return map(self._predictions, self._offset_by(offset)._staged_raw_scores(X))

    def apply(self, X: Any) -> Array:
        """The number of each row's leaf, depth first, by round and by tree of the round.

        A regressor that predicts one column has no axis for the trees.
        """
        leaves = self._leaves(X)
        return (
            leaves.reshape(len(leaves), -1, self._objective.n_trees)
            if isinstance(self, Classifier) or self._objective.n_columns > 1
            else leaves
        )


def subset(data: Dataset, rows: Array) -> Dataset:
    """Some rows, in the same place as the whole."""
    values = executor_of(data.values).subset(rows)
    weights = (
        None if data.weights is None else read_weights(some_rows(data.weights, rows), len(rows))
    )
    with device_of(data.targets):
        targets = data.targets[to_device_of(rows, data.targets)]
    return data._replace(
        values=values,
        targets=targets,
        weights=weights,
        offsets=None if data.offsets is None else data.offsets[rows],
        queries=None if data.queries is None else data.queries[rows],
        sample_weights=None if data.sample_weights is None else data.sample_weights[rows],
    )
