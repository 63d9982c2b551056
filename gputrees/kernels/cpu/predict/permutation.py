"""How the sums of a model's trees change with each feature shuffled in turn."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import issparse

from gputrees.kernels.cpu.predict import rerouted_paths, shallow_changes
from gputrees.kernels.cpu.predict.predictor import NO_ROWS_SKIPPED, Predictor
from gputrees.kernels.cpu.predict.rerouted_paths import NOT_SHUFFLED, PermutedRows
from gputrees.kernels.cpu.predict.shallow_trees import new_block_sums
from gputrees.kernels.cpu.simd.byte_vector import BLOCK_ROWS
from gputrees.kernels.host.memory import read_only
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.layout.arrays import Float64Array, Int64Array
from gputrees.kernels.layout.permutation import Permutations
from gputrees.kernels.layout.trees import FIRST_SPLIT, Trees, tree_depths
from gputrees.kernels.rules.routing import feature_in

_CHANGES_AT_ONCE = 1 << 26
_VALUES_IN_BLOCK, _MOST_ROWS_IN_BLOCK = 1 << 20, 4096


def permuted_changes(
    predictor: Predictor, permutations: Permutations, n_columns: int, workers: Workers
) -> Iterator[tuple[int, Float64Array]]:
    """Each feature that the trees use, and the changes [row, repeat, output column] it makes."""
    used = np.flatnonzero(np.bincount(_split_features(predictor.trees)))
    step = max(_CHANGES_AT_ONCE // (permutations.donor_rows.size * n_columns), 1)
    for start in range(0, len(used), step):
        features = used[start : start + step]
        changes = _changes(predictor, permutations, features, n_columns, workers)
        yield from zip(features.tolist(), changes, strict=True)


def _split_features(trees: Trees) -> Int64Array:
    """Of every split but the headers."""
    return feature_in(np.delete(trees.splits["feature_flags"], trees.offsets[:-1, FIRST_SPLIT]))


def _changes(
    predictor: Predictor,
    permutations: Permutations,
    features: Int64Array,
    n_columns: int,
    workers: Workers,
) -> Float64Array:
    """[one of `features`, row, repeat, output column]"""
    values, donor_rows, skip, hard_vote = permutations
    (n_rows, n_repeats), n_features = donor_rows.shape, values.shape[1]
    positions = np.full(n_features, NOT_SHUFFLED)
    positions[features] = np.arange(len(features))
    changes = np.empty((len(features), n_rows, n_repeats, n_columns))
    converted = None
    if skip is None and not hard_vote:
        converted = predictor.converter.converted_for((donor_rows.size, n_features), workers)
    shallow = converted and converted.shallow_trees(n_columns)
    if shallow:
        trees_using, block_rows = (
            _trees_using(predictor.trees, positions, shallow.order),
            BLOCK_ROWS,
        )
    else:
        depth = int(tree_depths(predictor.trees).max())
        block_rows = min(max(_VALUES_IN_BLOCK // (n_repeats * n_features), 1), _MOST_ROWS_IN_BLOCK)

    def fill(rows: slice) -> None:
        table = values[np.c_[np.arange(rows.start, rows.stop), donor_rows[rows]].ravel()]
        table = read_only(np.ascontiguousarray(table.toarray() if issparse(table) else table))
        skipped = NO_ROWS_SKIPPED if skip is None else np.ascontiguousarray(skip[:, rows])
        permuted = PermutedRows(
            table.reshape(-1, 1 + n_repeats, table.shape[1]), positions, skipped, hard_vote
        )
        by_row = np.zeros((rows.stop - rows.start, len(features), n_repeats, n_columns))
        if converted and shallow:
            block, sums = converted.new_row_block(table.dtype), new_block_sums(shallow, n_columns)
            shallow_changes.find_shallow_changes(
                shallow, permuted, trees_using, block, sums, by_row
            )
        else:
            scratch = rerouted_paths.new_permutation_scratch(n_features, n_repeats, depth)
            rerouted_paths.add_changes(predictor.trees, permuted, scratch, by_row)
        changes[:, rows] = by_row.swapaxes(0, 1)

    workers.over_slices(fill, n_rows, 20 * predictor.n_trees * donor_rows.size, block_rows)
    return changes


def _trees_using(trees: Trees, positions: Int64Array, order: Int64Array) -> Int64Array:
    """For each shuffled feature: how many trees use it, and then those trees, in `order`."""
    n_splits = np.diff(trees.offsets[:, FIRST_SPLIT]) - 1
    is_used = np.zeros((positions.max() + 2, len(n_splits)), bool)  # the last row is NOT_SHUFFLED
    is_used[positions[_split_features(trees)], np.arange(len(n_splits)).repeat(n_splits)] = True
    return np.c_[is_used.sum(axis=1), order[np.argsort(~is_used[:, order], kind="stable")]]
