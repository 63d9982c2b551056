"""Checks that the arrays from a file agree, before a kernel sees any. Kernels check no bounds."""

from typing import Any

import numpy as np

from gputrees.data.schema import Schema
from gputrees.kernels.host.validate import first_invalid_tree
from gputrees.kernels.layout.bins import MAX_BIN
from gputrees.kernels.layout.trees import FIRST_SPLIT, LEAF_VALUE, MAX_FEATURES, SPLIT
from gputrees.model.forest import Forest
from gputrees.model.leaf_samples import LeafSamples


def expect(holds: Any, part: str) -> None:
    """Raise ValueError, naming the part of the model, unless the condition holds."""
    if not holds:
        raise ValueError(f"{part} are inconsistent")


def is_array(array: Any, dtype: Any, *shape: int) -> bool:
    """Whether it has this dtype and shape, in which -1 allows any length."""
    if not isinstance(array, np.ndarray) or array.dtype != dtype or array.ndim != len(shape):
        return False
    return all(wanted in (-1, found) for wanted, found in zip(shape, array.shape, strict=True))


def is_count(value: Any, least: int, most: int) -> bool:
    """Whether it is an integer from `least` to `most`."""
    return isinstance(value, int | np.integer) and least <= int(value) <= most


def check_schema(schema: Schema, n_features: int) -> None:
    """The schema must describe only columns that exist."""
    expect(is_count(n_features, 1, MAX_FEATURES), "the columns")
    expect(schema.ordered <= schema.categories.keys(), "the ordered categories")
    expect(all(is_count(index, 0, n_features - 1) for index in schema.converted), "the columns")
    expect(all(len(labels) <= MAX_BIN for labels in schema.categories.values()), "the categories")


def check_trees(forest: Forest, schema: Schema) -> None:
    """Every walk must end in a leaf, and read only its own tree and the model's columns."""
    splits, leaf_values, bitsets, offsets = forest.trees
    arrays = ((splits, SPLIT), (leaf_values, LEAF_VALUE), (bitsets, np.int64))
    expect(all(is_array(array, dtype, -1) for array, dtype in arrays), "the arrays")
    expect(len(forest) and is_array(offsets, np.int64, len(forest) + 1, 3), "the arrays")
    ends = [[0, 0, 0], [len(splits), len(leaf_values), len(bitsets)]]
    expect(offsets.min() == 0 and offsets[[0, -1]].tolist() == ends, "the trees' sizes")
    expect((np.diff(offsets, axis=0) >= (1, 1, 0)).all(), "the trees' sizes")
    expect((forest.tree_info["weight_scale"] > 0).all(), "the weights")

    n_categories = schema.n_categories(forest.n_features)
    scratch = np.zeros((2, np.diff(offsets[:, FIRST_SPLIT]).max()), np.int64)
    tree = first_invalid_tree(forest.trees, n_categories, forest.n_columns, scratch)
    expect(tree < 0, f"the nodes of tree {tree}")


def check_leaf_samples(samples: LeafSamples, forest: Forest) -> None:
    """Each node's rows must lie within the kept targets."""
    targets, weights, first_nodes, starts, members = samples
    ends, part = np.cumsum([0, *(2 * forest.n_leaves() - 1)]), "the kept targets"
    expect(is_array(weights, float, -1) and is_array(members, np.int32, -1), part)
    expect(is_array(targets, float, len(weights), forest.n_columns), part)
    expect(is_array(first_nodes, np.int64, -1) and np.array_equal(first_nodes, ends[:-1]), part)
    expect(is_array(starts, np.int64, ends[-1] + 1) and starts.min() == 0, part)
    expect((np.diff(starts) >= 0).all() and starts[-1] == len(members), part)
    expect(0 <= members.min() <= members.max() < len(weights), part)
    expect(0 < weights.min() <= weights.max() <= 1, part)
