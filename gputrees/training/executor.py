"""Where each stage of a fit runs. Tables are binned where they lie, and only codes travel."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from gputrees.backend.protocols import Backend
from gputrees.backend.selection import DeviceRequest, run_job, share_job
from gputrees.data.binning import BinnedTable, bin_table
from gputrees.data.dataset import Dataset
from gputrees.data.remote import RemoteValues
from gputrees.data.sparse import sparse_if_mostly_zero
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.forest import RowSampling
from gputrees.model.forest import Forest, join_forests
from gputrees.training.boosting.local import LocalRounds
from gputrees.training.boosting.rounds import BoostingInputs, Rounds
from gputrees.training.forest import bagging
from gputrees.training.forest.fit import ForestParams, fit_forest


class ForestFit(NamedTuple):
    forest: Forest
    sampling: RowSampling
    devices: str


def _bin(job: DeviceRequest, data: Dataset, max_bins: int) -> BinnedTable:
    def bin_on(backend: Backend) -> BinnedTable:
        values = data.values if job.data_gpu is None else backend.upload(data.values)
        weights = None if data.weights is None else backend.upload(data.weights)
        return bin_table(backend, values, max_bins, weights, data.n_categories)

    return run_job(job._replace(device="cpu") if job.data_gpu is None else job, bin_on)


def grow_forest(
    job: DeviceRequest,
    data: Dataset,
    forest_params: ForestParams,
    report: Callable[[int], object] = int,
) -> ForestFit:
    if isinstance(data.values, RemoteValues):
        return data.values.grow_forest(job, data, forest_params, report)
    if not (forest_params.random_splits or data.n_categories.any()):
        data = data._replace(values=sparse_if_mostly_zero(data.values))
    data = data._replace(values=_bin(job, data, forest_params.max_bins))
    return grow_from_binned(job, data, forest_params, report)


def grow_from_binned(
    job: DeviceRequest,
    data: Dataset,
    forest_params: ForestParams,
    report: Callable[[int], object] = int,
) -> ForestFit:
    def grow(backend: Backend, trees: range) -> ForestFit:
        own = data._replace(values=data.values.on(backend))
        return ForestFit(
            *fit_forest(backend, own, forest_params._replace(trees=trees), report), backend.name
        )

    return join_grown(share_job(job, grow, forest_params.trees), len(forest_params.trees))


def join_grown(parts: Iterable[ForestFit], n_trees: int) -> ForestFit:
    samplings: dict[str, RowSampling] = {}  # by device; they are all the same

    def forest_of(part: ForestFit) -> Forest:
        samplings.setdefault(part.devices, part.sampling)
        return part.forest

    forest = join_forests(map(forest_of, parts), n_trees)
    return ForestFit(forest, next(iter(samplings.values())), ", ".join(samplings))


def predict_out_of_bag(
    job: DeviceRequest,
    forest: Forest,
    bags: list[bagging.BootstrapRecord],
    values: Array,
    hard_vote: bool,
) -> Array:
    if isinstance(values, RemoteValues):
        return values.predict_out_of_bag(job, forest, bags, hard_vote)
    return run_job(job, lambda on: bagging.predict_out_of_bag(on, forest, bags, values, hard_vote))


def run_rounds(job: DeviceRequest, outset: BoostingInputs, work: Callable[[Rounds], None]) -> None:
    data = outset.sets[0]
    if isinstance(data.values, RemoteValues):
        return data.values.run_rounds(job, outset, work)
    # Only the rounds hold the codes, so that a backend can free those it has recast.
    return run_job(
        job,
        lambda on: work(LocalRounds(on, outset, _bin(job, data, outset.boosting_params.max_bins))),
    )
