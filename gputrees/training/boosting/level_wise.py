"""Growing the trees of a boosting round together, a level at a time.

The host keeps the nodes, and waits once a level. The rows may be on a GPU, or in many shards.
"""

import numpy as np

from gputrees.kernels.host import boosted_tree
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.boosting import (
    BestSplits,
    BoostingContext,
    Frontier,
    GrowingTree,
    LevelKernels,
    new_growing_tree,
)
from gputrees.kernels.layout.trees import Tree
from gputrees.kernels.rules.boosting.split_scan import PARENT, SIBLING, TREE


class LevelWiseGrower:
    """Grows one round's trees. Under a limit on leaves it overgrows, and prunes."""

    def __init__(self, boost: BoostingContext, rows: LevelKernels, round_: int) -> None:
        self._boost, self._rows, n_trees = boost, rows, boost.boosting.n_trees
        trees, gradient_bounds = range(round_ * n_trees, (round_ + 1) * n_trees), rows.measure()
        sums = rows.start_round(gradient_bounds, round_)
        self._quantized = [
            boosted_tree.quantized_params_for(boost, *own) for own in gradient_bounds.tolist()
        ]
        self._growing = [new_growing_tree(boost, 64) for _ in trees]
        self._counts, self._priorities = [1] * n_trees, [np.empty(0, np.int64)] * n_trees
        for tree, root_sums in enumerate(sums.tolist()):
            self._open(tree, np.empty(0, np.int64), 0, (trees[tree], *root_sums))
        # The level's nodes: their links, their places in their groves, and their priorities.
        self._links = np.array([(tree, -1, -1) for tree in range(n_trees)])
        self._indices: Array = np.zeros(n_trees, np.int64)
        self._floors = np.full(n_trees, 2**31)

    def _open(
        self, tree: int, parents: Array, first: int, root: tuple[int, int, int, int]
    ) -> Array:
        growing, self._counts[tree] = self._growing[tree], first + max(2 * len(parents), 1)
        if self._counts[tree] > len(growing.nodes):
            longer = (
                np.resize(part, (2 * self._counts[tree], *part.shape[1:])) for part in growing[:-1]
            )
            growing = self._growing[tree] = GrowingTree(*longer, growing.in_tree)  # type: ignore[call-arg]
        return boosted_tree.open_nodes(
            self._boost, self._quantized[tree], growing, parents, first, root
        )

    def _by_tree(self) -> list[tuple[int, Array]]:
        return [
            (tree, np.flatnonzero(self._links[:, TREE] == tree))
            for tree in np.unique(self._links[:, TREE]).tolist()
        ]

    def grow(self) -> list[Tree]:
        """The finished trees. The leaves of tree `i` add to output column `i`."""
        while len(self._links):
            self._partition(self._find_splits())
        return self._finished_trees()

    def _find_splits(self) -> BestSplits:
        own = [(self._growing[tree], self._indices[places]) for tree, places in self._by_tree()]
        nodes, drawn = (
            np.concatenate([growing[part][indices] for growing, indices in own])
            for part in range(2)
        )
        return self._rows.search(Frontier(nodes, drawn, self._links))

    def _partition(self, choices: BestSplits) -> None:
        (nodes, category_bitsets), parents, firsts = choices, [], []
        priorities = np.minimum(nodes["key"] >> 32, self._floors)
        for tree, places in self._by_tree():
            growing = self._growing[tree]
            growing.nodes[self._indices[places]] = nodes[places]
            growing.category_bitsets[self._indices[places]] = category_bitsets[places]
            places = self._within_budget(tree, places[nodes["key"][places] != 0], priorities)
            if len(places):
                first = self._counts[tree]
                goes_on = (
                    self._open(tree, self._indices[places], first, (0, 0, 0, 0))
                    .reshape(-1, 2)
                    .any(axis=1)
                )
                parents += places[goes_on].tolist()
                firsts += (first + 2 * np.flatnonzero(goes_on)).tolist()
        self._descend(choices, np.array(parents, np.int64))
        self._indices = (np.array(firsts, np.int64)[:, None] + [0, 1]).ravel()
        self._floors = priorities[parents].repeat(2)

    def _within_budget(self, tree: int, places: Array, priorities: Array) -> Array:
        """Best-first growth takes splits in falling order of the least gain on their paths."""
        max_splits = self._boost.context.params.max_leaves - 1
        if max_splits < 0:
            return places
        best = self._priorities[tree] = np.sort(
            np.append(self._priorities[tree], priorities[places])
        )[-max_splits:]
        return places[priorities[places] >= best[0]] if len(best) else places

    def _descend(self, choices: BestSplits, parents: Array) -> None:
        """Divide the rows of the nodes whose children will be searched, and link those."""
        n_rows, n_left = choices.nodes["count"][parents], choices.nodes["left_count"][parents]
        links = np.full((len(parents), 2, 3), -1)
        links[:, :, TREE] = self._links[parents, TREE, None]
        twins, larger = np.arange(len(parents)), (2 * n_left <= n_rows).astype(np.int64)
        links[twins, larger, PARENT] = parents
        links[twins, larger, SIBLING] = 2 * twins + 1 - larger
        if len(parents):
            self._rows.divide(choices, parents)
        self._links = links.reshape(-1, 3)

    def _finished_trees(self) -> list[Tree]:
        grown = enumerate(zip(self._quantized, self._growing, self._counts, strict=True))
        return [
            Tree(*boosted_tree.compact_overgrown(self._boost, *own, column))
            for column, own in grown
        ]
