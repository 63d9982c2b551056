"""A fitted tree or forest, and what can be read from it."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from gputrees.backend.protocols import Backend
from gputrees.kernels.cpu.backend import CpuBackend
from gputrees.kernels.cpu.predict.traverse import LIST_PADDING, add_few
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.forest import VARIANCE
from gputrees.kernels.layout.trees import (
    LEAF_VALUE,
    MULTIWAY,
    NO_BITSETS,
    SPLIT,
    Tree,
    Trees,
    join_trees,
)
from gputrees.kernels.rules.routing import feature_in
from gputrees.model.node_table import NodeTable, Outputs, read_nodes

# The last two fields of a tree's `Outputs`, and the unit of its integer weights.
TREE_INFO = np.dtype([("criterion", "i8"), ("stores_node_values", "?"), ("weight_scale", "f8")])

Derived = TypeVar("Derived")


class Forest:
    """Host arrays laid out as `layout.Trees`, with a record of `TREE_INFO` for each tree."""

    def __init__(
        self, trees: Trees, tree_info: Array, n_features: int, n_classes: tuple[int, ...]
    ) -> None:
        self.trees, self.tree_info = trees, tree_info
        self.n_features, self.n_classes = n_features, n_classes
        self.n_columns = sum(count or 1 for count in n_classes)
        self._derived: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.tree_info)

    def __reduce__(self) -> tuple[Any, ...]:
        return Forest, (self.trees, self.tree_info, self.n_features, self.n_classes)

    def derived(self, name: str, make: Callable[[], Derived]) -> Derived:
        """Another form of the model, made once and never pickled."""
        if name not in self._derived:
            self._derived[name] = make()
        return self._derived[name]

    def loaded_on(self, backend: Backend) -> Any:
        return self.derived(backend.name, lambda: backend.load_trees(self.trees))

    def sum_few(self, values: Array, hard_vote: bool) -> Array:
        """`sum_leaves` of a few rows on the host, where setting up a backend would take longer."""
        totals = np.zeros((len(values), self.n_columns))
        flight = np.empty((2, len(self.tree_info) + LIST_PADDING), np.int64)
        add_few(*self.trees, values.astype(float, "C"), hard_vote, flight, totals)
        return totals

    def sum_leaves(self, backend: Backend, values: Array, hard_vote: bool = False) -> Array:
        totals = backend.xp.zeros((values.shape[0], self.n_columns))
        backend.add_predictions(self.loaded_on(backend), values, totals, hard_vote)
        return totals

    def tree(self, number: int) -> Tree:
        return tree_in(self.trees, number)

    def nodes(self, number: int) -> NodeTable:
        criterion, stores_node_values, _ = self.tree_info[number].tolist()
        return read_nodes(self.tree(number), Outputs(self.n_classes, criterion, stores_node_values))

    def structure(self, number: int) -> NodeTable:
        """`nodes` with no values, which for many classes are most of the work."""
        splits, leaf_values, category_bitsets = self.tree(number)
        blank = Tree(splits, np.zeros(len(leaf_values), LEAF_VALUE), category_bitsets)
        blank.leaf_values["weight"] = leaf_values["weight"]
        return read_nodes(blank, Outputs((0,), VARIANCE, False))

    def part(self, numbers: range) -> "Forest":
        """Some of the trees, in the same memory."""
        offsets = self.trees.offsets[numbers.start : numbers.stop + 1]
        splits, leaf_values, category_bitsets = (
            self.trees[kind][offsets[0, kind] : offsets[-1, kind]] for kind in range(3)
        )
        trees = Trees(splits, leaf_values, category_bitsets, offsets - offsets[0])
        tree_info = self.tree_info[numbers.start : numbers.stop]
        return Forest(trees, tree_info, self.n_features, self.n_classes)

    def with_trees(self, trees: Sequence[Tree]) -> "Forest":
        return Forest(join_trees(trees), self.tree_info, self.n_features, self.n_classes)

    def n_leaves(self) -> Array:
        """A multiway split's leaf for the levels that it never saw does not count."""
        counts = np.diff(self.trees.offsets[:, 0])
        for number in self._multiway_trees():
            nodes = self.structure(number)
            counts[number] = np.count_nonzero(nodes.is_leaf & ~nodes.hidden)
        return counts

    def depths(self, binary: bool = False) -> Array:
        """A multiway split is one level, or with `binary` as many as it has inside."""
        depths = np.zeros(len(self), np.int64)
        for number in range(len(self)):
            splits = self.tree(number).splits
            links = splits["left"][:1]
            while len(links := links[links >= 0]):
                links = np.concatenate([splits["left"][links], splits["right"][links]])
                depths[number] += 1
        for number in () if binary else self._multiway_trees():
            depths[number] = self.structure(number).depth.max()
        return depths

    def _multiway_trees(self) -> list[int]:
        """Gates have sets, so a tree without any needs no look at its splits."""
        with_bitsets = np.flatnonzero(np.diff(self.trees.offsets[:, 2])).tolist()
        return [n for n in with_bitsets if (self.tree(n).splits["feature_flags"] & MULTIWAY).any()]

    def importances(self) -> Array:
        """Each feature's share of a tree's gain, averaged over the trees that gain anything."""
        total = np.zeros(self.n_features)
        for number in range(len(self)):
            splits = self.tree(number).splits
            gains = np.bincount(
                feature_in(splits["feature_flags"]), splits["gain"], self.n_features
            )
            if gains.any():
                total += gains / gains.sum()
        return total / total.sum() if total.any() else total

    def gain_fractions(self) -> Array:
        """Each feature's share of the gain of all the trees together."""
        splits = self.trees.splits
        total = np.bincount(feature_in(splits["feature_flags"]), splits["gain"], self.n_features)
        return total / total.sum() if total.any() else total


def tree_in(trees: Trees, number: int) -> Tree:
    offsets, stops = trees.offsets[number : number + 2].tolist()
    return Tree(*(trees[kind][offsets[kind] : stops[kind]] for kind in range(3)))


def join_forests(forests: Iterable[Forest], n_trees: int) -> Forest:
    """Each part can be dropped as soon as the next is asked for."""
    first, tree_info = next(forests := iter(forests)), list[Array]()
    if len(first) == n_trees:
        return first
    shape = first.n_features, first.n_classes

    def trees_of(part: Forest) -> Trees:
        tree_info.append(part.tree_info)
        return part.trees

    batches = map(trees_of, itertools.chain(iter([first]), forests))
    del first
    trees = gather_trees(CpuBackend(), batches, n_trees)
    return Forest(trees, np.concatenate(tree_info), *shape)


def gather_trees(backend: Backend, batches: Iterable[Trees], n_trees: int) -> Trees:
    """Download batches as they come into one set of arrays, so the model is never held twice."""
    records = [np.empty(0, dtype) for dtype in (SPLIT, LEAF_VALUE, NO_BITSETS.dtype)]
    offsets, done = np.zeros((n_trees + 1, 3), np.int64), 0
    for batch in batches:
        first, done = done, done + len(batch.offsets) - 1
        offsets[first : done + 1] = offsets[first] + batch.offsets
        for kind, part in enumerate(batch[:3]):
            start, stop = offsets[first, kind], offsets[done, kind]
            if stop > len(records[kind]):
                # Room to spare costs nothing until its pages are touched.
                larger = np.empty(
                    stop + 5 * stop * (n_trees - done) // (4 * done), records[kind].dtype
                )
                larger[:start] = records[kind][:start]
                records[kind] = larger
            if start < stop:
                backend.download(part, records[kind][start:stop])
        del batch, part  # before the next one grows
    for array, length in zip(records, offsets[-1], strict=True):
        array.resize(length, refcheck=False)
    return Trees(records[0], records[1], records[2], offsets)
