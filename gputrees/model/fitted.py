"""Any model as a sum of trees: the form that explanations and exports start from."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from gputrees.kernels.host import tree_passes
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.trees import IS_CATEGORICAL
from gputrees.model.forest import Forest
from gputrees.model.node_table import NodeTable

Link = Literal["identity", "exp", "logistic", "softmax"]


class ScalarTrees(NamedTuple):
    """Trees that each add to one column, with their nodes depth first in shared arrays."""

    right: Array  # a split's left child follows it; 0 at a leaf
    feature_flags: Array
    threshold: Array  # of a set, where it starts in `category_bitsets`
    weight: Array
    value: Array  # NaN at a split
    category_bitsets: Array
    roots: Array
    columns: Array  # [tree]


class FittedModel(NamedTuple):
    """Predictions are `link(link_factor * (baseline + sum of the leaves / divisor))`."""

    forest: Forest
    baseline: Array
    divisor: int = 1
    link: Link = "identity"
    link_factor: float = 1.0
    hard_vote: bool = False

    @property
    def is_complementary(self) -> bool:
        """Whether there are two columns, of which the first is 1 minus the second."""
        return self.forest.n_classes == (2,)

    def nodes(self, number: int) -> NodeTable:
        nodes = self.forest.nodes(number)
        if not self.hard_vote:
            return nodes
        votes = nodes.value.argmax(axis=1)[:, None] == np.arange(nodes.value.shape[1])
        return replace(nodes, value=votes.astype(float))

    def scalar_trees(self, numbers: Iterable[int]) -> ScalarTrees:
        """Of complementary columns, only the second is kept, as column 0."""
        parts, n_words = [], 0
        for nodes in map(self.nodes, numbers):
            table = np.ascontiguousarray(nodes.value[:, int(self.is_complementary) :])
            kept, columns, is_leaf, values = tree_passes.split_by_output(nodes.right, table)
            feature_flags = np.where(is_leaf, 0, nodes.feature_flags[kept])
            threshold = nodes.threshold[kept] + np.where(feature_flags & IS_CATEGORICAL, n_words, 0)
            is_root = kept == 0
            parts.append(
                (
                    is_leaf,
                    feature_flags,
                    threshold,
                    nodes.weight[kept],
                    values,
                    nodes.category_bitsets,
                    is_root,
                    columns[is_root],
                )
            )
            n_words += len(nodes.category_bitsets)
        is_leaf, *arrays, is_root, columns = map(np.concatenate, zip(*parts, strict=True))
        return ScalarTrees(
            tree_passes.find_right_children(is_leaf)[0], *arrays, np.flatnonzero(is_root), columns
        )  # type: ignore[call-arg]
