"""Which rows each tree sees, and predictions from the trees that did not see a row."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gputrees.backend.protocols import Backend
from gputrees.data.arrays import dense_blocks
from gputrees.data.targets import integer_weights
from gputrees.kernels.layout.arrays import Array, Float64Array, Int64Array, UInt32Array
from gputrees.kernels.layout.forest import RowSampling
from gputrees.model.forest import Forest

MAX_DRAWS = 2**31 - 1
_WEIGHT_BITS = 30  # a tree's total weight must stay below 2**31
_PROBABILITY_BITS = 52
_COUNTS_AT_ONCE = 1 << 25


class WeightScale(NamedTuple):
    """How a tree's integer weights stand for the real ones."""

    total: int
    unit: float = 1.0
    is_exact: bool = True


class BootstrapRecord(NamedTuple):
    """The trees of one fit and, on the host, how their rows were drawn."""

    trees: range
    sampling: RowSampling


def plan_sampling(
    backend: Backend, seed: int, n_rows: int, n_draws: int, weights: Float64Array | None
) -> tuple[RowSampling, WeightScale]:
    """How each tree gets its rows and their integer weights. `n_draws` 0 is no bootstrap."""
    if n_draws > MAX_DRAWS:
        raise ValueError(f"max_samples asks for more than the limit of {MAX_DRAWS:,} draws.")
    if weights is None:
        sampling = RowSampling(seed, n_rows, n_draws, backend.xp.empty(0, np.int64))
        return sampling, WeightScale(n_draws or n_rows)
    if n_draws:
        cumulative = integer_weights(weights, _PROBABILITY_BITS).cumsum()
        return RowSampling(seed, n_rows, n_draws, cumulative), WeightScale(n_draws)
    integers = integer_weights(weights, _WEIGHT_BITS)
    unit = float(weights.max()) / int(integers.max())
    is_exact = bool((integers * unit == weights).all())
    if not is_exact:  # the power of two that they were scaled by
        unit = 2.0 ** round(np.log2(unit))
    return RowSampling(seed, n_rows, 0, integers), WeightScale(int(integers.sum()), unit, is_exact)


def balanced_weight_scale(sampling: RowSampling) -> WeightScale:
    """The scale of the weights that `balance_draws` gives."""
    return WeightScale(1 << _WEIGHT_BITS, sampling.n_draws / (1 << _WEIGHT_BITS))


def balance_draws(
    backend: Backend, sampling: RowSampling, labels: Int64Array, trees: range
) -> UInt32Array:
    """The trees' bootstraps, reweighted so that the classes in each weigh the same."""
    counts = backend.download(backend.count_draws(sampling, trees))
    for draws in counts:
        weights = draws.astype(float)
        for column in labels.T:
            weights /= np.maximum(np.bincount(column, draws), 1)[column]
        draws[:] = np.maximum(np.rint(weights * ((1 << _WEIGHT_BITS) / weights.sum())), draws > 0)
    return backend.upload(counts)


def count_given_draws(
    backend: Backend, draws: Int64Array, n_rows: int, trees: range
) -> UInt32Array:
    """[tree, row]: how often each row is among `draws[tree]`."""
    counts = np.zeros((len(trees), n_rows), np.uint32)
    positions = draws[trees.start : trees.stop] + n_rows * np.arange(len(trees))[:, None]
    np.add.at(counts.ravel(), positions.ravel(), np.uint32(1))
    return backend.upload(counts)


def draw_counts(
    backend: Backend, records: list[BootstrapRecord]
) -> Iterator[tuple[range, UInt32Array]]:
    """Runs of trees, with how often each drew each row."""
    for trees, sampling in records:
        on_device = sampling._replace(weights=backend.upload(sampling.weights))
        step = max(_COUNTS_AT_ONCE // sampling.n_rows, 1)
        for start in range(0, len(trees), step):
            run = trees[start : start + step]
            if sampling.n_draws:
                yield run, backend.count_draws(on_device, run)
            else:
                yield run, backend.xp.ones((len(run), sampling.n_rows), np.uint32)


def predict_out_of_bag(
    backend: Backend,
    forest: Forest,
    records: list[BootstrapRecord],
    values: Array,
    hard_vote: bool,
    row_numbers: Int64Array | None = None,
) -> Float64Array:
    """For each row, the mean of the trees that did not draw it, or NaN. It is on the host.

    If `values` are only some of the training rows, `row_numbers` says which.
    """
    xp, n_rows = backend.xp, values.shape[0]
    totals, n_voters = xp.zeros((n_rows, forest.n_columns)), xp.zeros(n_rows, np.int64)
    for run, counts in draw_counts(backend, records):
        trees = backend.load_trees(forest.part(run).trees)
        counts = counts if row_numbers is None else counts[:, backend.upload(row_numbers)]
        for rows, block in dense_blocks(values, backend.block_size()):
            skip = xp.ascontiguousarray(counts[:, rows])
            backend.add_predictions(trees, backend.upload(block), totals[rows], hard_vote, skip)
        n_voters += (counts == 0).sum(axis=0)
    return backend.download(totals / xp.where(n_voters > 0, n_voters, np.nan)[:, None])
