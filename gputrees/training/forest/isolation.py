"""Isolation trees: extra trees on small samples, whose leaves hold the lengths of their paths."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gputrees.backend.selection import DeviceRequest
from gputrees.data.binning import BYTE_BINS, finest_bins
from gputrees.data.dataset import Dataset
from gputrees.kernels.host.random_draws import write_fractions, write_subset
from gputrees.kernels.layout.arrays import Array, Float64Array, Int64Array
from gputrees.kernels.layout.forest import VARIANCE
from gputrees.kernels.layout.trees import FIRST_LEAF_VALUE, FIRST_SPLIT
from gputrees.kernels.rules.random import random_bits
from gputrees.kernels.rules.routing import feature_in
from gputrees.model.forest import Forest
from gputrees.training.executor import ForestFit, executor_of, join_fits
from gputrees.training.forest.fit import ForestParams
from gputrees.training.forest.isolation_categories import rank_categories, with_category_splits

_MOST_AT_ONCE = 1 << 23  # draws of a batch of trees, or values of its stacked samples
# A larger sample has more columns, which a path seldom splits twice, and exact bins would take
# several times as long as the trees.
_MOST_EXACTLY_BINNED_VALUES = 1 << 17

Sampler = Callable[[int], Int64Array]  # the rows or the features that a seed draws


class IsolationSampling(NamedTuple):
    """How the trees of one fit draw their rows and features."""

    seed: int
    trees: range
    n_rows: int
    n_features: int
    rows_per_tree: int
    features_per_tree: int
    with_replacement: bool
    weights: Float64Array | None  # a row's chance of being drawn follows its weight


class TreeSample(NamedTuple):
    """What one tree grows from."""

    rows: Int64Array
    features: Int64Array


def average_path_length(n_rows: Array) -> Float64Array:
    """The mean depth of a random tree that isolates so many rows, as scikit-learn estimates it."""
    many = np.maximum(n_rows, 3.0)
    estimate = 2 * (np.log(many - 1) + np.euler_gamma) - 2 * (many - 1) / many
    # As float32, it does not depend on a processor's logarithm, and sums of it are exact.
    return np.where(n_rows > 2, estimate, n_rows - 1).astype(np.float32).astype(float)


def tree_samples(sampling: IsolationSampling) -> Iterator[TreeSample]:
    """Each tree's sample, in order."""
    draw_rows, features = _row_sampler(sampling), np.arange(sampling.n_features)
    draw_features = _subset_sampler(sampling.n_features, sampling.features_per_tree)
    seeds = random_bits(sampling.seed, np.arange(2 * sampling.trees.start, 2 * sampling.trees.stop))
    for row_seed, feature_seed in seeds.reshape(-1, 2).tolist():
        if sampling.features_per_tree < sampling.n_features:
            features = draw_features(feature_seed)
        yield TreeSample(draw_rows(row_seed), features)


def _fractions(seed: int, count: int) -> Float64Array:
    write_fractions(seed, fractions := np.empty(count))
    return fractions


def _subset_sampler(n_items: int, size: int) -> Sampler:
    is_drawn = np.zeros(n_items, bool)

    def draw(seed: int) -> Int64Array:
        write_subset(seed, is_drawn, subset := np.empty(size, np.int64))
        return subset

    return draw


def _row_sampler(sampling: IsolationSampling) -> Sampler:
    n_rows, size, weights = sampling.n_rows, sampling.rows_per_tree, sampling.weights
    if weights is None and sampling.with_replacement:
        return lambda seed: (_fractions(seed, size) * n_rows).astype(np.int64)
    if weights is None:
        return _subset_sampler(n_rows, size)
    cumulative = (weights / weights.max()).cumsum()

    def draw(seed: int, count: int = size) -> Int64Array:
        return cumulative.searchsorted(_fractions(seed, count) * cumulative[-1], side="right")

    def draw_distinct(seed: int) -> Int64Array:
        # Skipping repeats spares most trees a pass over all the weights.
        drawn = draw(seed, 2 * size)
        rows = drawn[np.sort(np.unique(drawn, return_index=True)[1])[:size]]
        if len(rows) == size:
            return rows
        # A row is drawn after an exponential wait, at a rate that follows its weight.
        others = np.setdiff1d(np.flatnonzero(weights), rows, assume_unique=True)
        log_waits = np.log(-np.log(_fractions(~seed, len(others)))) - np.log(weights[others])
        return np.append(rows, others[np.argsort(log_waits)[: size - len(rows)]])

    return draw if sampling.with_replacement else draw_distinct


def grow_isolation_forest(
    request: DeviceRequest,
    data: Dataset,
    sampling: IsolationSampling,
    report: Callable[[int], object],
) -> ForestFit:
    """Fetch the rows that the trees draw, and grow the trees on those alone."""
    has_all_features = sampling.features_per_tree == sampling.n_features
    is_stacked = not has_all_features or data.n_categories.any()  # trees cannot share their rows
    most_draws = _MOST_AT_ONCE // (sampling.features_per_tree if is_stacked else 1)
    exact_bins = finest_bins(sampling.features_per_tree)
    if not has_all_features:
        # Different features will share a column, which does no harm if each value has its own bin.
        most_draws = min(exact_bins, most_draws)
    batch_size = max(most_draws // sampling.rows_per_tree, 1)
    samples = tree_samples(sampling)

    def grow(first_tree: int) -> ForestFit:
        rows, of_trees = zip(*itertools.islice(samples, batch_size), strict=True)
        distinct, positions = _distinct_rows(np.array(rows), sampling.n_rows)
        table, seed = executor_of(data.values).fetch_rows(distinct), sampling.seed + first_tree
        takes_byte_bins = has_all_features and math.prod(table.shape) > _MOST_EXACTLY_BINNED_VALUES
        max_bins = BYTE_BINS if takes_byte_bins else exact_bins
        ranks = {}
        if is_stacked:
            features = np.array(of_trees)
            table, positions = _stack_samples(table, positions, features)
            draw_weights = _fractions(seed, positions.size).reshape(positions.shape) ** 2
            ranks = rank_categories(table, positions, features, data.n_categories, draw_weights)
        sample, params = _as_extra_trees(table, positions, max_bins, seed)
        fit = executor_of(table).grow_forest(request, sample, params, report)
        forest = Forest(fit.forest.trees, fit.forest.tree_info, sampling.n_features, (0,))
        if not has_all_features:
            _renumber_features(forest, features)
        if ranks:
            forest.trees = with_category_splits(forest.trees, _tree_of_each_split(forest), ranks)
        _write_path_lengths(forest)
        return fit._replace(forest=forest)

    return join_fits(map(grow, sampling.trees[::batch_size]), len(sampling.trees))


def _distinct_rows(rows: Int64Array, n_rows: int) -> tuple[Int64Array, Int64Array]:
    """As `np.unique_inverse`, without its sort."""
    is_drawn, positions = np.zeros(n_rows, bool), np.empty(n_rows, np.int64)
    is_drawn[rows] = True
    distinct = np.flatnonzero(is_drawn)
    positions[distinct] = np.arange(len(distinct))
    return distinct, positions[rows]


def _stack_samples(
    table: Array, rows: Int64Array, features: Int64Array
) -> tuple[Array, Int64Array]:
    """Each tree's rows of its own features, one tree below another, and where each draw is."""
    n_rows = table.shape[0]
    keys, positions = np.unique_inverse(np.arange(len(rows))[:, None] * n_rows + rows)
    trees, distinct = np.divmod(keys, n_rows)
    if not sparse.issparse(table):
        return table[distinct[:, None], features[trees]], positions
    by_row = table.tocsr()
    parts = [by_row[distinct[trees == tree]][:, features[tree]] for tree in range(len(rows))]
    return sparse.vstack(parts, format="csc"), positions


def _as_extra_trees(
    table: Array, rows: Int64Array, max_bins: int, seed: int
) -> tuple[Dataset, ForestParams]:
    """Trees on `rows[tree, draw]`. A node has one candidate, so the targets choose no split."""
    (n_trees, n_draws), (n_rows, n_features) = rows.shape, table.shape
    targets = _fractions(~seed, n_rows)[:, None]
    data = Dataset(table, np.zeros(n_features, np.int64), targets, (0,), None)
    return data, ForestParams(
        seed=seed,
        trees=range(n_trees),
        criterion=VARIANCE,
        use_gain_ratio=False,
        max_features=1,
        max_bins=max_bins,
        max_depth=math.ceil(math.log2(max(n_draws, 2))),
        max_leaves=0,
        min_samples_split=2,
        min_samples_leaf=1,
        min_weight_fraction=0.0,
        min_impurity_decrease=0.0,
        monotonic_cst=None,
        prune=(),
        random_splits=True,
        n_draws=n_draws,
        given_draws=rows,
    )


def _tree_of_each_split(forest: Forest) -> Int64Array:
    return np.arange(len(forest)).repeat(np.diff(forest.trees.offsets[:, FIRST_SPLIT]))


def _renumber_features(forest: Forest, features: Int64Array) -> None:
    """From each tree's own columns to the table's, which are `features[tree, column]`."""
    flags = forest.trees.splits["feature_flags"]
    flags[:] = features[_tree_of_each_split(forest), feature_in(flags)] << 1 | flags & 1


def _write_path_lengths(forest: Forest) -> None:
    """Give each leaf its depth, plus the depth that its rows would have needed below it."""
    splits, leaf_values, _, offsets = forest.trees
    splits["gain"] = leaf_values["value"] = 0.0  # they describe the random targets
    tree_of_split, headers = _tree_of_each_split(forest), offsets[:-1, FIRST_SPLIT]
    # A level of all the trees at once. A node holds its tree's rows from `start` to `stop`.
    parents, children = headers, splits["left"][headers]
    start, stop = np.zeros(len(headers), np.int32), splits["rows_before"][headers]
    for depth in itertools.count():
        first, is_leaf = offsets[tree_of_split[parents]], children < 0
        leaves = (first[:, FIRST_LEAF_VALUE] + ~children)[is_leaf]
        lengths = depth + average_path_length((stop - start)[is_leaf])
        leaf_values["value"][leaves] = np.maximum(lengths, 1)  # a tree of one row finds none odd
        if is_leaf.all():
            return
        inner = (first[:, FIRST_SPLIT] + children)[~is_leaf]
        middle = splits["rows_before"][inner]
        parents, children = (
            np.tile(inner, 2),
            np.append(splits["left"][inner], splits["right"][inner]),
        )
        start, stop = np.append(start[~is_leaf], middle), np.append(middle, stop[~is_leaf])
