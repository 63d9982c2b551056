"""Trees as the attributes of ONNX's `TreeEnsemble`, which numbers splits and leaves apart."""

from typing import Any

import numpy as np

from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.trees import IS_CATEGORICAL
from gputrees.kernels.rules.routing import feature_in
from gputrees.model.fitted import ScalarTrees
from gputrees.model.node_table import categories_in_bitset

_AT_MOST, _MEMBER = 0, 6
_MOST_BYTES = 2**31 - 2**24  # of a protocol buffer, less room for the rest of the graph
_BYTES_PER_SPLIT = 46  # at most, with one leaf


def ensemble_attributes(trees: ScalarTrees, n_categories: Array) -> dict[str, Any]:
    is_leaf = trees.right == 0
    splits, leaves = np.flatnonzero(~is_leaf), np.flatnonzero(is_leaf)
    numbers = np.where(is_leaf, np.cumsum(is_leaf), np.cumsum(~is_leaf)) - 1
    targets = np.repeat(trees.columns, np.diff(trees.roots, append=len(is_leaf)))[leaves]

    # A tree must start with a split, and there must be a tree: a last leaf of 0 makes one.
    numbers, is_leaf = np.append(numbers, len(leaves)), np.append(is_leaf, True)
    roots = np.append(trees.roots, len(is_leaf) - 1)
    bare = roots[is_leaf[roots]]
    first_splits = np.where(
        is_leaf[roots], len(splits) + np.cumsum(is_leaf[roots]) - 1, numbers[roots]
    )
    left, right = np.append(splits + 1, bare), np.append(trees.right[splits], bare)
    feature_flags, threshold = (
        np.pad(own[splits], (0, len(bare))) for own in (trees.feature_flags, trees.threshold)
    )

    by_set, members = feature_flags & IS_CATEGORICAL != 0, []
    for start, feature in zip(threshold[by_set], feature_in(feature_flags[by_set]), strict=True):
        listed = np.flatnonzero(
            categories_in_bitset(trees.category_bitsets, int(start), n_categories[feature])
        )
        members.append(np.append(listed if len(listed) else -1, np.nan))
    if _BYTES_PER_SPLIT * len(feature_flags) + 8 * sum(map(len, members)) > _MOST_BYTES:
        raise ValueError(
            f"ONNX holds 2 GiB at most, and this model needs {len(feature_flags):,} splits there. "
            "Use "
            "to_treelite, or smaller trees."
        )
    return {
        "tree_roots": first_splits.tolist(),
        "nodes_featureids": feature_in(feature_flags).tolist(),
        "nodes_modes": np.where(by_set, _MEMBER, _AT_MOST).astype(np.uint8),
        "nodes_splits": threshold,
        "nodes_missing_value_tracks_true": (feature_flags & 1).tolist(),
        "nodes_truenodeids": numbers[left].tolist(),
        "nodes_trueleafs": is_leaf[left].astype(int).tolist(),
        "nodes_falsenodeids": numbers[right].tolist(),
        "nodes_falseleafs": is_leaf[right].astype(int).tolist(),
        "leaf_targetids": [*targets.tolist(), 0],
        "leaf_weights": np.append(trees.value[leaves], 0.0),
    } | ({"membership_values": np.concatenate(members)} if members else {})
