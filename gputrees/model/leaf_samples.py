"""The training rows in each leaf of a forest, from which it predicts quantiles."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gputrees.backend.protocols import Backend
from gputrees.data.arrays import dense_blocks
from gputrees.kernels.layout.arrays import Array, Float64Array, Int32Array, Int64Array
from gputrees.model.forest import Forest

_LEAVES_AT_ONCE = 1 << 23


class LeafSamples(NamedTuple):
    """The training rows of positive weight, listed by the leaf that they reach in each tree."""

    targets: Float64Array  # [row, output]
    weights: Float64Array
    first_nodes: Int64Array  # [tree]: how many nodes the trees before it have
    starts: Int64Array  # [node of the forest]: where its rows start in `members`
    members: Int32Array

    @classmethod
    def of(
        cls,
        backend: Backend,
        forest: Forest,
        values: Array,
        targets: Float64Array,
        weights: Float64Array,
    ) -> "LeafSamples":
        """Every row of positive weight counts in every tree, whether or not it was drawn."""
        n_nodes = 2 * forest.n_leaves() - 1
        counted = np.flatnonzero(weights)
        first_nodes = np.cumsum([0, *n_nodes])
        starts = np.zeros(first_nodes[-1] + 1, np.int64)
        members = np.empty((len(n_nodes), len(counted)), np.int32)
        for tree, leaves in enumerate(_leaves_by_tree(backend, forest, values)):
            members[tree] = np.sort(leaves[counted] << 32 | np.arange(len(counted))) & 0xFFFFFFFF
            counts = np.bincount(leaves[counted], minlength=n_nodes[tree])
            starts[first_nodes[tree] + 1 : first_nodes[tree + 1] + 1] = counts
        weights = weights[counted] / weights.max()
        return cls(targets[counted], weights, first_nodes[:-1], starts.cumsum(), members.ravel())


def _leaves_by_tree(backend: Backend, forest: Forest, values: Array) -> Iterator[Int64Array]:
    step = max(_LEAVES_AT_ONCE // values.shape[0], 1)
    for start in range(0, len(forest), step):
        trees = backend.load_trees(forest.part(range(start, start + step)).trees)
        blocks = (
            backend.find_leaves(trees, backend.upload(block))
            for _, block in dense_blocks(values, backend.block_size())
        )
        yield from np.concatenate(list(map(backend.download, blocks))).T
