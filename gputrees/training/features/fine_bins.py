"""Which columns of numbers hold detail that ordinary bins would hide.

If rows that are close within a bin have closer targets than the bin's rows at large, the column
gets all the bins there are. Two columns that cluster together, such as coordinates, are tested as
a pair too, since their pattern may show in neither alone.
"""

import itertools
from contextlib import closing

import numpy as np
from scipy.sparse import issparse

from gputrees.backend.selection import host_backend
from gputrees.data.binning import finest_bins, join_bins
from gputrees.data.dataset import Dataset
from gputrees.kernels.host.group_effects import sum_group_effects
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.layout.arrays import Array, BoolArray, Float64Array, Int64Array, ValueArray
from gputrees.kernels.layout.bins import BinEdges
from gputrees.training.features.deep_trees import DeepTrees
from gputrees.training.features.sample import Effect, draw_sample, target_signals

_GROUP_ROWS = 4  # neighbors in a bin whose targets are compared
_MIN_Z_SCORE = 4.5
# Of the targets' variance. Nodes that draw few of the features can use less of one's detail.
_MIN_FRACTION, _MIN_FRACTION_IF_SELDOM_DRAWN = 0.015, 0.05
_MOST_SIGNALS = 2
# Pairs are screened on a few rows, of which about 8 would share both bins with another by chance.
_SCREENED_PAIRS, _SCREENED_ROWS, _MIN_ROWS_TOGETHER = 128, 1024, 48
_TESTED_PAIRS = 2
_Z_BITS = 13  # of each coordinate's rank
_BITS = np.arange(_Z_BITS)
# [rank]: its bits, with a zero after each, so that another rank's fit between them.
_SPREAD_BITS = (np.arange(1 << _Z_BITS)[:, None] >> _BITS & 1) @ 4**_BITS


def choose_max_bins(
    data: Dataset,
    max_bins: int,
    max_features: int,
    n_jobs: int | None,
    sample_rows: int = 12_288,
    trees: DeepTrees | None = None,
) -> int | Int64Array:
    """`max_bins`, or an entry for each feature if some need more.

    The sample has `sample_rows`, and a further 3% of the table. A forest passes its `trees`.
    """
    n_rows, n_features = data.values.shape
    # The test must cost little beside the fit, whose nodes read only `max_features` columns.
    size = min(sample_rows + n_rows // 32, 4 * n_rows * max_features // n_features, n_rows)
    if size < _GROUP_ROWS * max_bins or data.n_categories.all():
        return max_bins
    sample = draw_sample(data, size)
    values, columns = sample.values, np.arange(n_features)
    if issparse(values):  # only the fuller columns can have more values than bins
        columns = np.flatnonzero(np.diff(values.indptr) >= max_bins)
        values = values[:, columns].sorted_indices()
        if not len(columns):
            return max_bins
    with host_backend(n_jobs) as host:
        edges, _ = join_bins(host.find_bins(values, max_bins), data.n_categories[columns])
    is_merged = edges.bin_min < edges.bin_max  # for each bin: whether it holds several values
    features = np.flatnonzero(np.add.reduceat(is_merged, edges.offsets[:-1], dtype=int) > 1)
    if not len(features):
        return max_bins
    signals = target_signals(sample.targets, data.n_classes, _MOST_SIGNALS)
    variance = signals.var(axis=1).sum()
    is_seldom_drawn = 2 * max_features < n_features
    min_fraction = _MIN_FRACTION_IF_SELDOM_DRAWN if is_seldom_drawn else _MIN_FRACTION

    def has_detail(keys: Float64Array, bin_max: Float64Array, rows: Array = None) -> bool:
        of_rows: Array = signals if rows is None else signals.take(rows, axis=1)
        sums = sum_group_effects(keys, bin_max, _GROUP_ROWS, of_rows)
        effect = Effect.of(sums, variance, signals.shape[1])
        return effect.z_score > _MIN_Z_SCORE and effect.fraction > min_fraction

    def test(part: slice) -> list[bool]:
        found = []
        for feature in features[part]:
            column, rows = _without_zeros(values, feature)
            found.append(has_detail(_keys(column), _bin_max(edges, feature), rows))
        return found

    needs_more = np.zeros(len(columns), bool)
    with closing(Workers(n_jobs)) as workers:
        found = workers.over_slices(test, len(features), size * len(features))
    needs_more[features] = list(itertools.chain(*found))
    if len(features) > 1:
        for pair in _clustered_pairs(values, edges, is_merged, features):
            if not needs_more[pair].all():
                needs_more[pair] |= has_detail(*_pair_keys(values, edges, pair))
    if trees is not None:
        n_values = np.ones(n_features, np.int64)
        n_values[columns] = np.diff(edges.offsets) - 1
        needed = trees.bins_needed(sample.values, n_values, columns[features], max_bins)
        max_bins = min(needed, max(finest_bins(n_features), max_bins))
    if not needs_more.any():
        return max_bins
    chosen = np.full(n_features, max_bins)
    chosen[columns[needs_more]] = finest_bins(n_features)
    return chosen


def _without_zeros(values: Array, feature: int) -> tuple[ValueArray, Array]:
    """A column's other values, and their rows, or None for all. Equal values hide no detail."""
    if issparse(values):
        stored = slice(values.indptr[feature], values.indptr[feature + 1])
        return values.data[stored], values.indices[stored]
    column = values[:, feature].copy()
    is_kept = column != 0
    rows = None if is_kept.all() else np.flatnonzero(is_kept)
    return column if rows is None else column[rows], rows


def _keys(column: ValueArray) -> Float64Array:
    """Missing values go past the last bin. NumPy sorts NaN several times more slowly."""
    return np.fmin(column, np.inf, dtype=np.float64)


def _bin_max(edges: BinEdges, feature: int) -> Float64Array:
    return edges.bin_max[edges.offsets[feature] + 1 : edges.offsets[feature + 1]]


def _clustered_pairs(
    values: Array, edges: BinEdges, is_merged: BoolArray, features: Int64Array
) -> Int64Array:
    """The pairs of `features` whose rows crowd into the fewest pairs of bins, as `[pair, 2]`.

    A wide table has too many pairs, and only columns that stand near each other are compared.
    """
    reach = min(max(_SCREENED_PAIRS // len(features), 1), len(features))
    aparts = np.arange(1, reach + 1)[:, None]
    steps, starts = np.nonzero(np.arange(len(features)) + aparts < len(features))
    pairs = np.column_stack([starts, starts + steps + 1])  # as indices into `features`
    screened = values[:: max(values.shape[0] // _SCREENED_ROWS, 1)][:_SCREENED_ROWS][:, features]
    screened = screened.toarray() if issparse(screened) else screened
    with host_backend(1) as host:
        binned = host.bin_values(screened, _edges_of(edges, features))
    bins = binned.by_row[:, : len(features)].T.astype(np.uint32, order="C")
    # A bin of one value, such as the zeros of a sparse column, hides nothing.
    bins *= is_merged.take(bins + edges.offsets[features, None])
    first, second = bins[pairs[:, 0]], bins[pairs[:, 1]]
    joint_bins = (first << 16 | second) * (np.minimum(first, second) > 0)
    joint_bins.sort(axis=1)
    n_together = np.count_nonzero(
        (joint_bins[:, 1:] == joint_bins[:, :-1]) & (joint_bins[:, 1:] > 0), axis=1
    )
    best = np.argsort(-n_together, kind="stable")[:_TESTED_PAIRS]
    return features[pairs[best[n_together[best] >= _MIN_ROWS_TOGETHER]]]


def _edges_of(edges: BinEdges, features: Int64Array) -> BinEdges:
    n_bins, is_chosen = np.diff(edges.offsets), np.zeros(len(edges.offsets) - 1, bool)
    is_chosen[features] = True
    kept, offsets = is_chosen.repeat(n_bins), np.append(0, n_bins[features].cumsum())
    return BinEdges(edges.bin_min[kept], edges.bin_max[kept], offsets)


def _pair_keys(
    values: Array, edges: BinEdges, pair: Int64Array
) -> tuple[Float64Array, Float64Array]:
    """Keys that order rows by their pair of bins, then along a Z curve; each pair's last key."""
    joint_bins, z_order = np.zeros((2, values.shape[0]), np.int64)
    for axis, feature in enumerate(pair):
        column = values[:, [feature]].toarray()[:, 0] if issparse(values) else values[:, feature]
        distinct, ranks = np.unique_inverse(_keys(column))
        joint_bins = joint_bins << 16 | _bin_max(edges, feature).searchsorted(distinct)[ranks]
        z_order |= _SPREAD_BITS[(ranks << _Z_BITS) // len(distinct)] << axis
    distinct, joint_bins = np.unique_inverse(joint_bins)
    bin_size = 4.0**_Z_BITS
    return joint_bins * bin_size + z_order, np.arange(1, len(distinct) + 1) * bin_size - 1
