"""What all the estimators share: reading data, and one way to predict."""

import copy
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from gputrees.backend.protocols import Backend
from gputrees.backend.selection import DeviceRequest, device_names, run_on_devices
from gputrees.data.arrays import (
    array_module,
    blocks_for_trees,
    by_row,
    device_id,
    device_of,
    to_device_of,
    to_host,
)
from gputrees.data.dataset import Dataset
from gputrees.data.fit_table import FitTable, LocalTable, RemoteTable
from gputrees.data.names import record_rows, select_columns, single_row
from gputrees.data.schema import Schema
from gputrees.data.tables import Table, as_table, header_of, is_records, read_rows, read_table
from gputrees.data.targets import checksum, read_weights
from gputrees.estimators.parameters import (
    categorical_mask,
    constrained_features,
)
from gputrees.estimators.sklearn_private import Estimator, validate_parameters
from gputrees.estimators.state import get_state, set_state
from gputrees.kernels.layout.arrays import Array, BoolArray, Float64Array, Int64Array
from gputrees.model.forest import Forest
from gputrees.storage.archive import write_archive
from gputrees.storage.files import PathLike
from gputrees.training.fingerprint import rows_checksum

# What one core needs for a row and tree, roughly; it only steers device="auto".
_SECONDS_TO_TRAVERSE = 30e-9
# So few are predicted on the calling thread, with no backend, from a copy in float64.
_FEW_ROWS, _FEW_VALUES = 24, 1 << 15
_FLOATS = (np.dtype("f4"), np.dtype("f8"))


class TreeEstimator(Estimator):
    """The base of every estimator. A fitted one has trees, and a schema to encode their input."""

    _forest: Forest
    _schema: Schema
    n_features_in_: int
    _names: list[Any] | None  # of the fitted columns, text or not

    def _store(self, parameters: dict[str, Any]) -> None:
        """Keep a constructor's arguments, given as its `locals()`, under their own names."""
        for name, value in parameters.items():
            if name != "self":
                setattr(self, name, value)

    def _fit_atomically(self, fit: Callable[[Self], None], keeps_model: bool = False) -> Self:
        """Fit a copy, so that a failure or an interruption leaves the estimator as it was."""
        validate_parameters(self)
        device_names(self.device)
        fitted = copy.copy(self)
        if not keeps_model:
            for name in [name for name in vars(fitted) if name.endswith("_")]:
                delattr(fitted, name)
        fit(fitted)
        self.__dict__ = fitted.__dict__
        return self

    def _read_data(self, X: Any, y: Any, sample_weight: Any, reset: bool = True) -> Dataset:
        """With `reset`, learn the schema and the classes; otherwise hold the data to them."""
        table: FitTable
        if isinstance(X, RemoteTable):
            table, names = X, self._read_table(X.example, reset).names
        else:
            local = self._read_table(X if reset else select_columns(X, self._names), reset)
            table, names = LocalTable(local), local.names
        n_rows, n_features = table.shape
        targets, n_classes = self._read_targets(y, n_rows, reset)
        weights = None if sample_weight is None else read_weights(sample_weight, n_rows)
        weights, self._targets_checksum = self._weigh_classes(targets, weights), checksum(targets)

        if reset:
            self._names, self.n_outputs_ = names, len(n_classes)
            values = self._learn_schema(table, targets, n_classes, weights)
        else:
            values = table.encode(self._schema)
        self._rows_checksum = rows_checksum(values)
        return Dataset(values, self._schema.n_categories(n_features), targets, n_classes, weights)

    def _learn_schema(
        self,
        table: FitTable,
        targets: Float64Array,
        n_classes: tuple[int, ...],
        weights: Float64Array | None,
    ) -> Array:
        """Set the schema from the table, and return the table's values under it."""
        counted = None if weights is None else to_host(weights) > 0
        find_mask = partial(categorical_mask, self.categorical_features)
        declared, mask = table.learn_schema(find_mask, counted)
        self.is_categorical_ = mask if mask.any() else None
        values = table.encode(declared)
        data = Dataset(values, declared.n_categories(len(mask)), targets, n_classes, weights)
        self._schema = self._order_categories(declared, data, counted)
        return values if self._schema is declared else table.encode(self._schema)

    def _order_categories(self, schema: Schema, data: Dataset, counted: BoolArray | None) -> Schema:
        """Settle which columns' categories are split in an order. `schema` has encoded `data`."""
        kept = constrained_features(getattr(self, "monotonic_cst", None), self._names)
        return schema.without_arbitrary_orders(
            data.values, data.targets, data.n_classes, counted, kept
        )

    def _has_seen(self, values: Array, targets: Float64Array) -> bool:
        """Whether these are the rows of the last fit, in the same order."""
        if getattr(self, "_targets_checksum", None) != checksum(targets):
            return False
        return getattr(self, "_rows_checksum", None) in (None, rows_checksum(values))

    def _read_targets(self, y: Any, n_rows: int, reset: bool) -> tuple[Array, tuple[int, ...]]:
        """`targets[row, output]` as float64, and the number of classes of each output."""
        raise NotImplementedError

    def _weigh_classes(self, targets: Array, weights: Array) -> Array:
        return weights

    @property
    def feature_importances_(self) -> Float64Array:
        """Each feature's fraction of the decrease in impurity. They sum to 1, or are all 0."""
        forest = self._fitted_forest
        return forest.derived("importances", forest.importances).copy()

    @property
    def _fitted_forest(self) -> Forest:
        if not hasattr(self, "_forest"):  # scikit-learn's own check is slow
            check_is_fitted(self)
        return self._forest

    def _read_table(self, X: Any, reset: bool) -> Table:
        """With `reset`, record the columns' names and number; otherwise check them."""
        table = read_table(X := as_table(X))
        if not reset and (table.shape[1], table.names) == (self.n_features_in_, self._names):
            return table
        if reset and type(X) is np.ndarray:  # scikit-learn is slow to see that it has no names
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_ = table.shape[1]
            return table
        validate_data(self, header_of(X, table), reset=reset, skip_check_array=True)
        # scikit-learn ignores names that are not text, and a cluster's partitions keep their order.
        if not reset and table.names and set(table.names) == set(self._names or ()):
            raise ValueError(f"The feature names should be in the order of fit: {self._names}.")
        return table

    def _read_values(self, X: Any, is_fitting: bool = False, lazily: bool = False) -> Array:
        """`X` as the floats that the trees compare. Ready arrays and single rows skip `Table`."""
        if not is_fitting and not hasattr(self, "_forest"):  # scikit-learn's own check is slow
            check_is_fitted(self)
        if type(X) is np.ndarray:
            is_ready = X.shape[1:] == (self.n_features_in_,) and X.dtype in _FLOATS and len(X)
            if is_ready and self._names is None and not self._schema.converted:
                return X
        elif (row := single_row(X, self._names)) is not None:
            return self._schema.values_of_row(row, self._names or ())
        if is_records(X):
            table = read_rows(record_rows(X, self._names), self._names or [])
        else:
            table = self._read_table(select_columns(X, self._names), reset=False)
        return self._schema.values_of(table, lazily)

    def _map_blocks(
        self, values: Array, operation: Callable[[Backend, Array], Array], n_trees: int, width: int
    ) -> Array:
        """Run `operation`, which gives `width` numbers a row, and return them where `values` is."""
        table = by_row(values)

        def run(backend: Backend, rows: range) -> list[Array]:
            blocks = blocks_for_trees(backend, table, rows, width)
            return [to_device_of(operation(backend, block), table) for _, block in blocks]

        seconds = values.shape[0] * n_trees * _SECONDS_TO_TRAVERSE
        # A fitted model predicts the same anywhere, so it need not insist on its GPU.
        request = DeviceRequest(self.device, self.n_jobs, seconds, device_id(values), strict=False)
        parts = list(itertools.chain(*run_on_devices(request, run, range(values.shape[0]))))
        with device_of(values):
            return parts[0] if len(parts) == 1 else array_module(values).concatenate(parts)

    def _sum_leaves(self, values: Array, forest: Forest) -> Float64Array:
        hard_vote = self._hard_vote
        if type(values) is np.ndarray and len(values) <= _FEW_ROWS and values.size <= _FEW_VALUES:
            return forest.sum_few(values, hard_vote)
        return self._map_blocks(
            values,
            lambda backend, block: forest.sum_leaves(backend, block, hard_vote),
            len(forest),
            forest.n_columns,
        )

    def _raw_scores(self, X: Any) -> Float64Array:
        """[row, column], where `X` is: the mean of a forest's leaves, or a booster's sum."""
        sums = self._sum_leaves(self._read_values(X, lazily=True), self._forest)
        return self._raw_from(sums, len(self._forest.tree_info), self._init_raw_scores(X))

    def _init_raw_scores(self, X: Any) -> Array:
        """The raw scores that a booster's trees add to."""

    def _raw_from(self, sums: Float64Array, n_trees: int, start: Array) -> Float64Array:
        """The raw scores from the sums of some trees' leaves. This may overwrite `sums`."""
        with device_of(sums):
            if n_trees > 1:
                sums /= float(n_trees)
            return sums

    def _staged_raw_scores(self, X: Any) -> Iterator[Float64Array]:
        """The raw scores after each tree, or each round of boosting."""
        values, size = self._read_values(X), getattr(self, "n_trees_per_iteration_", 1)
        start = self._init_raw_scores(X)
        sums: Array = 0.0
        for stop in range(size, len(self._forest) + 1, size):
            added = self._sum_leaves(values, self._forest.part(range(stop - size, stop)))
            with device_of(added):
                sums = sums + added
                so_far = sums.copy()
            yield self._raw_from(so_far, stop, start)

    def _predictions(self, raw: Float64Array) -> Float64Array:
        return raw

    def _predict_columns(self, X: Any) -> Float64Array:
        return self._predictions(self._raw_scores(X))

    def _as_returned(self, columns: Array) -> Array:
        """The result of `_predictions`, in the shape that users get."""
        return columns[:, 0] if self.n_outputs_ == 1 else columns

    def _with_cached_scores(self, X: Any, raw: Float64Array) -> Self:
        """A stand-in for scorers, which has the raw scores of `X` already."""

        def raw_scores(given: Any) -> Array:
            if given is not X:
                raise ValueError("Here a scorer can predict only the X that it is given.")
            return raw

        stand_in: Any = copy.copy(self)
        stand_in._raw_scores, stand_in._forest = raw_scores, vars(self).get("_forest")
        return stand_in

    def _decode_targets(self, targets: Float64Array) -> Array:
        """Targets in the form that `predict` gives."""
        return targets[:, 0] if self.n_outputs_ == 1 else targets

    def _leaves(self, X: Any) -> Int64Array:
        values, forest = self._read_values(X, lazily=True), self._forest
        return self._map_blocks(
            values,
            lambda backend, block: backend.find_leaves(forest.loaded_on(backend), block),
            len(forest),
            len(forest),
        )

    @property
    def _hard_vote(self) -> bool:
        return getattr(self, "voting", "soft") == "hard"

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one file, whole or not at all. `gputrees.load` opens it."""
        check_is_fitted(self)
        write_archive(path, self)

    def __getstate__(self) -> dict[str, Any]:
        return get_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        set_state(self, state)

    def __copy__(self) -> Self:
        """Shares the attributes as they are, where the default would store and restore them."""
        twin = object.__new__(type(self))
        twin.__dict__ = dict(vars(self))
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_forest")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags


def fitted(model: Any) -> TreeEstimator:
    """Check that the argument of a public function is a fitted estimator of ours."""
    if not isinstance(model, TreeEstimator):
        raise TypeError(
            f"This takes a gputrees estimator, not a {type(model).__name__}. Pass the last step of "
            "a pipeline, or use gputrees.import_model for another library's model."
        )
    check_is_fitted(model)
    return model
