"""Columns of each category's mean target, which trees split like numbers while they grow.

A training row gets the mean of its category's rows in the other folds, so that no row sees its own
target. Afterwards each split on such a column becomes the set of categories whose mean over all
rows goes left. The fitted model therefore has only the user's columns.
"""

import zlib
from typing import NamedTuple

import numpy as np

from gputrees.backend.selection import host_backend
from gputrees.data.arrays import device_of, to_host
from gputrees.data.dataset import Dataset
from gputrees.kernels.layout.arrays import Array, BoolArray, Float64Array, Int64Array, UInt8Array
from gputrees.kernels.layout.trees import FIRST_BITSET_WORD, FIRST_SPLIT, IS_CATEGORICAL, Tree
from gputrees.kernels.rules.routing import feature_in
from gputrees.model.forest import Forest
from gputrees.model.node_table import pack_bitsets
from gputrees.training.executor import executor_of
from gputrees.training.features.category_effects import (
    MOST_SIGNALS,
    CategoryEffects,
    category_indices,
)
from gputrees.training.features.sample import counted_rows, fixed_generator, target_signals
from gputrees.training.forest.fit import ForestParams

_FOLDS = 8
_RANKS = 128  # the values of a column; a tree stores at most one bitset for each
_PRIOR_ROWS = 0.1, 1000.0  # the least and the most


class StatisticColumn(NamedTuple):
    """One added column: the rank of a category's mean of one signal."""

    source: int  # the feature that holds the categories
    ranks: UInt8Array  # [category], and last of a missing one: from all the rows
    training_ranks: UInt8Array  # [row]: from the other folds


class TargetStatistics:
    """The columns that are added to one training set. There may be none."""

    def __init__(self, data: Dataset, effects: list[CategoryEffects]) -> None:
        self._n_features = data.values.shape[1]
        self._widened_values: Array = None
        self._columns = [
            column
            for feature, prior_rows, _ in effects
            if prior_rows is not None
            for column in _fit_columns(data, feature, prior_rows)
        ]
        self._bitsets = [_bitsets_with_ids(column, n) for n, column in enumerate(self._columns)]
        # [feature of the widened table]: the user's feature that it stands for
        self.sources = np.append(
            np.arange(self._n_features), [column.source for column in self._columns]
        ).astype(np.int64)

    def encoded_features(self, earlier: BoolArray | None) -> BoolArray:
        """Which of the user's features have statistics here, or had them `earlier`."""
        is_encoded = np.zeros(self._n_features, bool) if earlier is None else earlier.copy()
        is_encoded[self.sources[self._n_features :]] = True
        return is_encoded

    def widen_training_set(self, data: Dataset) -> Dataset:
        """The training set with the added columns. Its table is copied only the first time."""
        if self._widened_values is None:
            ranks = [column.training_ranks for column in self._columns]
            self._widened_values = _with_columns(data.values, ranks)
        return self._with_values(data, self._widened_values)

    def widen_validation_set(self, data: Dataset) -> Dataset:
        """Other rows with the added columns, as the fitted model will see them."""
        ranks = [ranks[_categories(data, source)] for source, ranks, _ in self._columns]
        return self._with_values(data, _with_columns(data.values, ranks))

    def _with_values(self, data: Dataset, values: Array) -> Dataset:
        n_categories = np.append(data.n_categories, np.zeros(len(self._columns), np.int64))
        return data._replace(values=values, n_categories=n_categories)

    def widen_count(self, n_features: int) -> int:
        """The same fraction of the widened table's features."""
        return round(n_features * len(self.sources) / self._n_features)

    def widen_setting(self, setting: Array) -> Array:
        """An added column takes its source's entry of `setting[..., feature]`, if there is one."""
        return setting[..., self.sources] if np.ndim(setting) else setting

    def widen_forest_params(self, params: ForestParams) -> ForestParams:
        """The same trees, in the terms of the widened table."""
        return params._replace(
            max_features=self.widen_count(params.max_features),
            max_bins=self.widen_setting(params.max_bins),
            monotonic_cst=self.widen_setting(params.monotonic_cst),
        )

    def to_category_splits(self, forest: Forest) -> Forest:
        """Trees that grew on the widened table, on the user's columns. Splits change in place."""
        if not self._columns:
            return forest
        pools = [self._rewrite_splits(forest.tree(number)) for number in range(len(forest))]
        offsets = forest.trees.offsets.copy()
        offsets[1:, FIRST_BITSET_WORD] = np.cumsum(list(map(len, pools)))
        trees = forest.trees._replace(category_bitsets=np.concatenate(pools), offsets=offsets)
        return Forest(trees, forest.tree_info, self._n_features, forest.n_classes)

    def to_category_tree(self, tree: Tree) -> Tree:
        """As `to_category_splits`, for one tree, which stays as it is."""
        if not self._columns:
            return tree
        tree = tree._replace(splits=tree.splits.copy())
        return tree._replace(category_bitsets=self._rewrite_splits(tree))

    def _rewrite_splits(self, tree: Tree) -> Int64Array:
        """Turn splits on added columns into splits on categories, and return all the bitsets.

        The splits at one rank of one column share a bitset. The word before it is an id, by which
        `to_statistic_splits` knows it.
        """
        splits, pool = tree.splits, [tree.category_bitsets]
        features = feature_in(splits["feature_flags"])
        for number in np.flatnonzero(np.bincount(features)[self._n_features :]).tolist():
            source, ranks, _ = self._columns[number]
            chosen = np.flatnonzero(features == self._n_features + number)
            last_left = splits["threshold"][chosen].astype(np.int64)
            used, places = np.unique_inverse(last_left)
            bitsets = self._bitsets[number][used]
            splits["threshold"][chosen] = sum(map(len, pool)) + places * bitsets.shape[1] + 1
            missing_left = ranks[-1] <= last_left
            splits["feature_flags"][chosen] = IS_CATEGORICAL | source << 1 | missing_left
            pool.append(bitsets.ravel())
        return np.concatenate(pool)

    def to_statistic_splits(self, forest: Forest) -> Forest:
        """A copy of fitted trees that sends the widened training rows where growth sent them.

        Splits that came from the statistics of other rows stay splits on categories.
        """
        if not self._columns:
            return forest
        trees = forest.trees._replace(splits=forest.trees.splits.copy())
        splits, offsets = trees.splits, trees.offsets
        chosen = np.flatnonzero(splits["feature_flags"] & IS_CATEGORICAL)
        owners = np.searchsorted(offsets[:, FIRST_SPLIT], chosen, "right") - 1
        starts = offsets[owners, FIRST_BITSET_WORD] + splits["threshold"][chosen].astype(np.int64)
        tags = trees.category_bitsets[starts - 1]
        for number, column in enumerate(self._columns):
            last_left = tags - _first_id(column, number)
            is_known = (last_left >= 0) & (last_left < _RANKS)
            splits["threshold"][chosen[is_known]] = last_left[is_known] + 0.5
            splits["feature_flags"][chosen[is_known]] = (self._n_features + number) << 1
        return Forest(trees, forest.tree_info, len(self.sources), forest.n_classes)


def _with_columns(values: Array, columns: list[UInt8Array]) -> Array:
    return executor_of(values).with_columns(np.stack(columns, axis=1)) if columns else values


def _categories(data: Dataset, feature: int) -> Int64Array:
    with device_of(data.values):
        column = to_host(data.values[:, feature])
    return category_indices(column, data.n_categories[feature])


def _fit_columns(data: Dataset, feature: int, prior_rows: float) -> list[StatisticColumn]:
    categories, rows = _categories(data, feature), counted_rows(data)
    weights = np.ones(len(rows)) if data.weights is None else to_host(data.weights)[rows]
    weights = weights / weights.max()
    # With uneven weights, an average row is one as the weights would draw it.
    prior_weight = np.clip(prior_rows, *_PRIOR_ROWS) * (weights**2).sum() / weights.sum()
    folds = np.zeros(len(categories), np.int64)
    folds[rows] = fixed_generator().randint(_FOLDS, size=len(rows), dtype=np.int64)
    groups = categories * _FOLDS + folds
    counted_groups, n_groups = groups[rows], (data.n_categories[feature] + 1) * _FOLDS

    def sum_by_fold(amounts: Float64Array) -> tuple[Float64Array, Float64Array]:
        """For each category: over all the folds, and over all but each."""
        sums = np.bincount(counted_groups, amounts, n_groups).reshape(-1, _FOLDS)
        return sums.sum(axis=1), sums.sum(axis=1, keepdims=True) - sums

    all_weight, other_weight = sum_by_fold(weights)
    columns = []
    for signal in target_signals(to_host(data.targets)[rows], data.n_classes, MOST_SIGNALS):
        all_sum, other_sum = sum_by_fold(weights * (signal - np.average(signal, weights=weights)))
        means = all_sum / (all_weight + prior_weight)
        other_means = other_sum / (other_weight + prior_weight)
        with host_backend(1) as host:
            [edges] = host.find_bins(means[:, None].copy(), _RANKS)
        bounds = (edges.bin_max[1:-1] + edges.bin_min[2:]) / 2
        ranks, other_ranks = (bounds.searchsorted(m).astype(np.uint8) for m in (means, other_means))
        columns.append(StatisticColumn(feature, ranks, other_ranks.ravel()[groups]))
    return columns


def _first_id(column: StatisticColumn, number: int) -> int:
    """The id of the bitset of rank 0; the others follow. It changes with the ranks."""
    return (1 << 62) | (zlib.crc32(column.ranks.data) << 30) | (number * _RANKS)


def _bitsets_with_ids(column: StatisticColumn, number: int) -> Int64Array:
    """`[rank, word]`: an id, and then the categories of at most that rank."""
    ranks = np.arange(_RANKS)
    bitsets = pack_bitsets(column.ranks[:-1] <= ranks[:, None])
    return np.c_[_first_id(column, number) + ranks, bitsets]
