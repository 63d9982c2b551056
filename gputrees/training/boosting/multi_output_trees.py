"""Multi-output trees, whose leaves have a value for every column of the raw scores.

The usual growers find their splits, each on a *gradient projection*: a row's gradients added up
with random weights. A round's trees grow together. Then, one tree after another, each leaf takes
the best step for each column, at the raw scores that the trees before it left.
"""

import numpy as np

from gputrees.kernels.layout.arrays import Float64Array
from gputrees.kernels.layout.boosting import QUANTILE, RowLeaves
from gputrees.kernels.layout.trees import LEAF_VALUE, Tree
from gputrees.kernels.rules.random import random_bits
from gputrees.model.node_table import set_leaf_children

# With equal weights, the gradients of fewer columns would often cancel. With more, they do best.
_MANY_COLUMNS = 32
_SPARE_BITS = 10  # by which derivatives may grow within a round; larger ones are clipped
_PROJECTION_STREAM = (
    1 << 32
)  # past every seed, so that projections owe nothing to the sample of rows


def count_multi_output_trees(n_columns: int) -> int:
    """The trees of a round: 1 for up to 3 columns, 2 up to 21, 4 for 100, and 8 for 1,000."""
    return round(n_columns**0.3)


def projection_directions(
    seed: int, round_: int, n_trees: int, kind: int, column_factors: Float64Array
) -> Float64Array:
    """[tree, column]: what each column's gradient is multiplied by in a tree's projection."""
    size = n_trees * len(column_factors)
    bits = random_bits(_PROJECTION_STREAM + seed, np.arange(round_ * size, (round_ + 1) * size))
    weights = (bits.reshape(n_trees, -1) >> 11) * (3**0.5 / 2**52)  # uniform, with a variance of 1
    if len(column_factors) >= _MANY_COLUMNS:
        weights = np.sign(weights)
    if kind == QUANTILE:  # its gradients have no unit
        return weights
    return weights * np.sqrt(column_factors / column_factors.min())


def fixed_point_scales(bounds: Float64Array, n_rows: int) -> tuple[Float64Array, float]:
    """Powers of two for derivatives within `bounds`, and the most that a scaled one may be."""
    bits = 62 - n_rows.bit_length()
    return np.ldexp(1.0, (bits - _SPARE_BITS - np.frexp(bounds)[1]).clip(-1000, 1000)), 2.0**bits


def chance_penalty(gradients: Float64Array, mean_weight: float) -> Float64Array:
    """An L2 penalty for each class of a leaf, which fades as more rows' worth of gradient agree.

    A multi-output leaf was not chosen for most of its classes. Without this, a stray row or two
    would give such a class a full step.
    """
    return 0.5 * mean_weight / np.maximum(abs(gradients) / mean_weight, 1.0)


def with_leaf_runs(tree: Tree, values: Float64Array) -> Tree:
    """The tree with `values[column, leaf]` in place of its leaves' single values."""
    n_columns, n_leaves = values.shape
    records, flags = np.zeros((n_leaves, n_columns), LEAF_VALUE), np.arange(n_columns) << 1
    flags[:-1] |= 1
    records["value"], records["output_flags"] = values.T, flags
    records["weight"][:, 0] = tree.leaf_values["weight"]
    splits = tree.splits.copy()
    set_leaf_children(splits, np.arange(n_leaves) * n_columns)
    return Tree(splits, records.ravel(), tree.category_bitsets)


def values_by_node(tree: Tree, leaves: RowLeaves) -> Float64Array:
    """[column that a boosted tree adds to, node], with 0 for a split."""
    values = tree.leaf_values["value"].reshape(len(leaves.numbers), -1)
    by_node = np.zeros((values.shape[1], leaves.n_nodes))
    by_node[:, leaves.numbers] = values.T
    return by_node
