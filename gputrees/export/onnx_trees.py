"""Trees as the attributes of ONNX's `TreeEnsemble`, which numbers splits and leaves apart."""

from typing import Any, NamedTuple

import numpy as np

from gputrees.export.category_groups import group_categories
from gputrees.kernels.layout.arrays import Int64Array
from gputrees.kernels.layout.trees import IS_CATEGORICAL, ScalarTrees
from gputrees.kernels.rules.routing import feature_in

_AT_MOST, _MEMBER = 0, 6
_MOST_BYTES = 2**31 - 2**24  # of a protocol buffer, less room for the rest of the graph
_BYTES_PER_SPLIT = 46  # at most, with one leaf


class Ensemble(NamedTuple):
    """Its input is the features and then, for each of `groups`, the group of a row's category."""

    attributes: dict[str, Any]
    groups: dict[int, Int64Array]  # by feature: the group of each category


def to_ensemble(trees: ScalarTrees, n_categories: Int64Array) -> Ensemble:
    """Raises ValueError if the result would not fit in an ONNX file."""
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
    feature_flags = np.pad(trees.feature_flags[splits], (0, len(bare)))
    threshold = np.pad(trees.threshold[splits], (0, len(bare)))

    inputs, has_bitset = feature_in(feature_flags), feature_flags & IS_CATEGORICAL != 0
    groups, members = dict[int, Int64Array](), dict[int, Int64Array]()
    for feature in np.unique(inputs[has_bitset]).tolist():
        users = np.flatnonzero(has_bitset & (inputs == feature))
        starts = threshold[users].astype(np.int64)
        found = group_categories(trees.category_bitsets, starts, n_categories[feature])
        inputs[users], groups[feature] = len(n_categories) + len(groups), found.of_category
        for split, listed in zip(users.tolist(), found.going_left, strict=True):
            if len(listed) and listed[-1] >= len(listed):
                members[split] = listed
            else:  # the first few groups, for which a threshold is smaller and quicker
                has_bitset[split], threshold[split] = False, len(listed) - 0.5
    n_members = sum(len(listed) + 1 for listed in members.values())
    if _BYTES_PER_SPLIT * len(inputs) + 8 * n_members > _MOST_BYTES:
        raise ValueError(
            f"ONNX holds 2 GiB at most, and this model needs {len(inputs):,} splits and "
            f"{n_members:,} listed categories there. Use to_treelite, or smaller trees."
        )
    attributes = {
        "tree_roots": first_splits.tolist(),
        "nodes_featureids": inputs.tolist(),
        "nodes_modes": np.where(has_bitset, _MEMBER, _AT_MOST).astype(np.uint8),
        "nodes_splits": threshold,
        "nodes_missing_value_tracks_true": (feature_flags & 1).tolist(),
        "nodes_truenodeids": numbers[left].tolist(),
        "nodes_trueleafs": is_leaf[left].astype(int).tolist(),
        "nodes_falsenodeids": numbers[right].tolist(),
        "nodes_falseleafs": is_leaf[right].astype(int).tolist(),
        "leaf_targetids": [*targets.tolist(), 0],
        "leaf_weights": np.append(trees.value[leaves], 0.0),
    }
    if members:
        lists = [np.append(members[split], np.nan) for split in sorted(members)]  # NaN ends one
        attributes["membership_values"] = np.concatenate(lists)
    return Ensemble(attributes, groups)
