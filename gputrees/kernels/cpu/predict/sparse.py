"""Sparse rows, without traversal: only the splits on a row's stored values are tested.

A *default path* is the way that zeros take from some node to a leaf. One starts at each root, and
one at the child of each split where zero does not go; it has the index of that tree's header, or of
that split. A row *deviates* from a path at the first split where a stored value goes the other way.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.host.memory import read_only
from gputrees.kernels.jit.decorators import allocating_kernel, cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import (
    Float64Array,
    Int32Array,
    Int64Array,
    Record,
    RecordArray,
    SparseMatrix,
)
from gputrees.kernels.layout.trees import FIRST_LEAF_VALUE, FIRST_SPLIT, Trees
from gputrees.kernels.rules.primitives import select
from gputrees.kernels.rules.routing import LOW_HALF, add_leaf, feature_in, value_goes_left

MOST_SPLITS = 2**30 - 1
_PROBES = 8

# A split, as a place where a row can leave a default path.
_DEVIATION = np.dtype(
    [
        ("threshold", "f8"),
        ("outcome", "i8"),  # greater for an earlier split of the path << 32 | the next path
        ("path", "i4"),
        ("missing_left", "i2"),
        ("zero_left", "i2"),
    ],
    align=True,
)
_PATH_END = np.dtype([("first_value", "i8"), ("depth_first_number", "i8")])


class DefaultPaths(NamedTuple):
    """A model's splits by feature, and the leaf at the end of each default path."""

    deviations: RecordArray
    feature_starts: Int64Array  # [feature]: its first deviation; one more at the end
    ends: RecordArray  # [path]
    roots: Int64Array  # [tree]: its first path
    leaf_values: RecordArray


class SparseRows(NamedTuple):
    """As in SciPy's canonical CSR."""

    starts: Int64Array
    features: Int32Array
    values: Float64Array


def sparse_rows(matrix: SparseMatrix) -> SparseRows:
    """A canonical CSR matrix, in the one set of dtypes that is compiled."""
    return SparseRows(
        read_only(np.ascontiguousarray(matrix.indptr, np.int64)),
        read_only(np.ascontiguousarray(matrix.indices, np.int32)),
        read_only(np.ascontiguousarray(matrix.data, np.float64)),
    )


@cpu_kernel
def count_steps(trees: Trees) -> float:
    """About how many splits a training row passes in all the trees, however uneven they are."""
    total = 0
    for tree in range(trees.offsets.shape[0] - 1):
        splits = trees.splits[trees.offsets[tree, FIRST_SPLIT] :]
        for probe in range(_PROBES):
            child, rank = splits[0].left, (probe + 0.5) * splits[0].rows_before / _PROBES
            while child >= 0:
                split, total = splits[child], total + 1
                child = split.left if rank < split.rows_before else split.right
    return total / _PROBES


def find_default_paths(trees: Trees, n_features: int) -> DefaultPaths:
    """List the default paths of trees without categorical splits."""
    roots = trees.offsets[:-1, FIRST_SPLIT].copy()
    features = feature_in(np.delete(trees.splits["feature_flags"], roots))
    feature_starts = np.cumsum(np.append(0, np.bincount(features, minlength=n_features)))
    deviations, ends = _list_deviations(trees, feature_starts.copy())
    return DefaultPaths(deviations, feature_starts, ends, roots, trees.leaf_values)


@allocating_kernel
def _list_deviations(trees: Trees, positions: Int64Array) -> tuple[RecordArray, RecordArray]:
    """The `deviations` and `ends` of `DefaultPaths`. It overwrites `positions[feature]`."""
    deviations, ends = np.empty(positions[-1], _DEVIATION), np.empty(trees.splits.size, _PATH_END)
    for tree in range(trees.offsets.shape[0] - 1):
        offset = trees.offsets[tree, FIRST_SPLIT]
        stack, number = [(int64(trees.splits[offset].left), offset)], 0
        while stack:
            child, path = stack.pop()
            if child < 0:
                ends[path].first_value = trees.offsets[tree, FIRST_LEAF_VALUE] + ~child
                ends[path].depth_first_number = number
            else:
                split, next_path = trees.splits[offset + child], offset + child
                condition = (split.threshold, split.feature_flags)
                zero_left = value_goes_left(condition, trees.category_bitsets, 0.0)
                feature = feature_in(split.feature_flags)
                deviation: Record = deviations[positions[feature]]
                positions[feature] += 1
                deviation.threshold, deviation.path = split.threshold, path
                deviation.missing_left, deviation.zero_left = split.feature_flags & 1, zero_left
                deviation.outcome = (2 * MOST_SPLITS - number) << 32 | next_path
                stack.append((int64(split.right), next_path if zero_left else path))
                stack.append((int64(split.left), path if zero_left else next_path))
            number += 1
    return deviations, ends


@cpu_kernel
def follow_default_paths(
    paths: DefaultPaths,
    rows: SparseRows,
    outcomes: Int64Array,
    noted: Int32Array,
    hard_vote: bool,
    totals: Float64Array,
    leaves: Int64Array,
) -> None:
    """Add to `totals[row, output column]`, or write `leaves[row, tree]`, whichever has columns.

    `outcomes[path]` and `noted[deviation]` are scratch. The first must be 0, and is left so.
    """
    for row in range(rows.starts.size - 1):
        n_noted = _note_deviations(paths, rows, row, outcomes, noted)
        for tree in range(paths.roots.size):
            path = uint64(paths.roots[tree])
            while outcomes[path]:
                path = uint64(outcomes[path] & LOW_HALF)
            if leaves.shape[1]:
                leaves[row, tree] = paths.ends[path].depth_first_number
            else:
                add_leaf(paths.leaf_values, paths.ends[path].first_value, hard_vote, totals[row])
        for index in range(uint64(n_noted)):
            outcomes[uint64(noted[index])] = 0


@inline_function
def _note_deviations(
    paths: DefaultPaths, rows: SparseRows, row: int, outcomes: Int64Array, noted: Int32Array
) -> int:
    """Keep the outcome of the row's earliest deviation from each path.

    Returns how many paths it has written to `noted`, which are all whose outcomes may have changed.
    """
    no_bitsets, starts, n_noted = outcomes[:0], paths.feature_starts, 0
    for stored in range(rows.starts[row], rows.starts[row + 1]):
        feature, value = uint64(rows.features[uint64(stored)]), rows.values[uint64(stored)]
        for index in range(starts[feature], starts[feature + uint64(1)]):
            deviation = paths.deviations[uint64(index)]
            path = uint64(deviation.path)
            condition = (deviation.threshold, deviation.missing_left)
            deviates = value_goes_left(condition, no_bitsets, value) != deviation.zero_left
            outcomes[path] = max(outcomes[path], select(deviates, deviation.outcome, 0))
            noted[uint64(n_noted)], n_noted = path, n_noted + 1
    return n_noted
