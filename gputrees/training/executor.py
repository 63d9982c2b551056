"""Where each stage of a fit runs: in this process, or on the cluster that holds the rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from gputrees.backend.protocols import Backend
from gputrees.backend.selection import DeviceRequest, run_on_device, run_on_devices
from gputrees.data.arrays import array_module, device_of, some_rows, to_device_of, to_host
from gputrees.data.binning import BinnedTable, bin_table
from gputrees.data.chunked import LazyMatrix, append_columns
from gputrees.data.dataset import Dataset
from gputrees.data.sparse import sparse_if_mostly_zero, with_dense_bins
from gputrees.kernels.layout.arrays import (
    Array,
    Float64Array,
    Int64Array,
    UInt8Array,
    ValueArray,
)
from gputrees.kernels.layout.forest import RowSampling
from gputrees.model.forest import Forest, join_forests
from gputrees.training.boosting.local import LocalRounds
from gputrees.training.boosting.ranking import RankingRounds
from gputrees.training.boosting.rounds import BoostingInputs, Rounds
from gputrees.training.forest import bagging
from gputrees.training.forest.fit import ForestParams, fit_forest
from gputrees.training.forest.grower import do_nothing

ProgressCallback = Callable[[int], object]  # takes the number of trees just finished


class ForestFit(NamedTuple):
    """The trees of one fit, how their rows were sampled, and where they grew."""

    forest: Forest
    sampling: RowSampling
    devices: str


class Executor(ABC):
    """Works on one table where it lies. A `Dataset` argument has that table as its values."""

    @abstractmethod
    def fetch_rows(self, rows: Int64Array) -> ValueArray:
        """Some rows of the table, given in rising order, on this host."""

    @abstractmethod
    def subset(self, rows: Int64Array) -> Array:
        """Some rows, given in rising order, as a table in the same place."""

    @abstractmethod
    def with_columns(self, columns: UInt8Array) -> Array:
        """The dense table with `columns[row, column]` added at its right, in the same place."""

    @abstractmethod
    def grow_forest(
        self,
        request: DeviceRequest,
        data: Dataset,
        params: ForestParams,
        report: ProgressCallback = do_nothing,
    ) -> ForestFit:
        """Bin the table and grow a tree or a forest on it."""

    @abstractmethod
    def predict_out_of_bag(
        self,
        request: DeviceRequest,
        forest: Forest,
        bags: list[bagging.BootstrapRecord],
        hard_vote: bool,
    ) -> Float64Array:
        """For each row, the mean of the trees that did not draw it."""

    @abstractmethod
    def run_rounds(
        self, request: DeviceRequest, inputs: BoostingInputs, train: Callable[[Rounds], None]
    ) -> None:
        """Bin the table, and call `train` with the means to boost on it."""


def executor_of(values: Array) -> Executor:
    """A cluster's table is its own executor."""
    return values if isinstance(values, Executor) else LocalExecutor(values)


class LocalExecutor(Executor):
    """For a table in this process: on the host, or on one of its GPUs."""

    def __init__(self, values: Array) -> None:
        self._values = values

    def fetch_rows(self, rows: Int64Array) -> ValueArray:
        if isinstance(self._values, np.ndarray) and self._values.flags.c_contiguous:
            return self._values.take(rows, axis=0)  # thrice as fast as indexing
        with device_of(self._values):
            return to_host(self._values[to_device_of(rows, self._values)])

    def subset(self, rows: Int64Array) -> Array:
        return some_rows(self._values, rows)

    def with_columns(self, columns: UInt8Array) -> Array:
        values = self._values
        if isinstance(values, LazyMatrix):
            return append_columns(values, columns)
        with device_of(values):
            added = to_device_of(columns, values).astype(values.dtype)
            return array_module(values).concatenate([values, added], axis=1)

    def grow_forest(
        self,
        request: DeviceRequest,
        data: Dataset,
        params: ForestParams,
        report: ProgressCallback = do_nothing,
    ) -> ForestFit:
        if request.device in ("auto", "cpu") and not data.n_categories.any():
            data = data._replace(values=sparse_if_mostly_zero(data.values))
        request = _cpu_if_sparse(request, data.values)
        data = data._replace(values=_bin(request, data, params.max_bins))
        return grow_from_binned(request, data, params, report)

    def predict_out_of_bag(
        self,
        request: DeviceRequest,
        forest: Forest,
        bags: list[bagging.BootstrapRecord],
        hard_vote: bool,
    ) -> Float64Array:
        def predict(backend: Backend) -> Float64Array:
            return bagging.predict_out_of_bag(backend, forest, bags, self._values, hard_vote)

        return run_on_device(request, predict)

    def run_rounds(
        self, request: DeviceRequest, inputs: BoostingInputs, train: Callable[[Rounds], None]
    ) -> None:
        request = _cpu_if_sparse(request, self._values)

        def boost(backend: Backend) -> None:
            data, max_bins = inputs.datasets[0], inputs.params.max_bins
            rounds = LocalRounds if data.queries is None else RankingRounds
            # No name holds the bins here, so that a backend can free those it has converted.
            train(rounds(backend, inputs, _bin(request, data, max_bins)))

        run_on_device(request, boost)


def _cpu_if_sparse(request: DeviceRequest, values: Array) -> DeviceRequest:
    """Only the CPU can leave out the zeros, so "auto" chooses it."""
    return (
        request._replace(device="cpu") if issparse(values) and request.device == "auto" else request
    )


def _bin(request: DeviceRequest, data: Dataset, max_bins: int | Int64Array) -> BinnedTable:
    """On the first device of the request, except that only the CPU bins a sparse table."""

    def bin_on(backend: Backend) -> BinnedTable:
        values = backend.upload_if_room(data.values)
        weights = None if data.weights is None else backend.upload(data.weights)
        return bin_table(backend, values, max_bins, weights, data.n_categories)

    if not issparse(data.values):
        return run_on_device(request, bin_on)
    table = run_on_device(request._replace(device="cpu"), bin_on)
    return table if request.device == "cpu" else with_dense_bins(table)


def grow_from_binned(
    request: DeviceRequest,
    data: Dataset,
    params: ForestParams,
    report: ProgressCallback = do_nothing,
) -> ForestFit:
    """Divide the trees among the request's devices. `data.values` is a `BinnedTable`."""

    def grow(backend: Backend, trees: range) -> ForestFit:
        on_device = data._replace(values=data.values.on(backend))
        forest, sampling = fit_forest(backend, on_device, params._replace(trees=trees), report)
        return ForestFit(forest, sampling, backend.name)

    return join_fits(run_on_devices(request, grow, params.trees), len(params.trees))


def join_fits(parts: Iterable[ForestFit], n_trees: int) -> ForestFit:
    """One forest from runs of its trees, each of which is freed once it is copied."""
    samplings: dict[str, RowSampling] = {}  # by device; they are all the same

    def forest_of(part: ForestFit) -> Forest:
        samplings.setdefault(part.devices, part.sampling)
        return part.forest

    forest = join_forests(map(forest_of, parts), n_trees)
    return ForestFit(forest, next(iter(samplings.values())), ", ".join(samplings))
