"""A fitted tree or forest, and what can be read from it."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from gputrees.backend.protocols import Backend
from gputrees.backend.selection import host_backend
from gputrees.kernels.layout.arrays import Array, Float64Array, Int64Array, RecordArray, ValueArray
from gputrees.kernels.layout.trees import (
    FIRST_BITSET_WORD,
    FIRST_SPLIT,
    LEAF_VALUE,
    MULTIWAY,
    NO_BITSETS,
    SPLIT,
    Tree,
    Trees,
    join_trees,
    tree_depths,
)
from gputrees.kernels.rules.routing import feature_in
from gputrees.model.node_table import NodeTable, Outputs, read_nodes, read_structure

# The last two fields of a tree's `Outputs`, and what an integer weight of 1 stands for.
TREE_INFO = np.dtype([("criterion", "i8"), ("stores_node_values", "?"), ("weight_scale", "f8")])

_HOST = host_backend(1)

Derived = TypeVar("Derived")


class Forest:
    """Host arrays laid out as `Trees`, with a record of `TREE_INFO` for each tree.

    `n_classes` has the number of classes of each output, or 0 for a number.
    """

    def __init__(
        self, trees: Trees, tree_info: RecordArray, n_features: int, n_classes: tuple[int, ...]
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
        """The trees in the form that the backend predicts with."""
        return self.derived(backend.name, lambda: backend.load_trees(self.trees))

    def sum_leaves(self, backend: Backend, values: Array, hard_vote: bool = False) -> Float64Array:
        """[row, output column]: the sum of each row's leaves, on the backend."""
        totals = backend.xp.zeros((values.shape[0], self.n_columns))
        backend.add_predictions(self.loaded_on(backend), values, totals, hard_vote)
        return totals

    def sum_few(self, values: ValueArray, hard_vote: bool) -> Float64Array:
        """`sum_leaves` of a few rows on the host, where choosing a backend would take longer."""
        totals = np.zeros((len(values), self.n_columns))
        _HOST.add_few_predictions(self.trees, values, totals, hard_vote)
        return totals

    def tree(self, number: int) -> Tree:
        """One tree's records, in the same memory."""
        return tree_in(self.trees, number)

    def nodes(self, number: int, max_depth: int | None = None) -> NodeTable:
        """All of a tree's nodes, or those down to `max_depth`."""
        return read_nodes(self.tree(number), self._outputs(number), max_depth)

    def structure(self, number: int) -> NodeTable:
        """`nodes` without values or impurities, which for many classes are most of the work."""
        return read_structure(self.tree(number), self._outputs(number))

    def _outputs(self, number: int) -> Outputs:
        criterion, stores_node_values, _ = self.tree_info[number].tolist()
        return Outputs(self.n_classes, criterion, stores_node_values)

    def part(self, numbers: range) -> "Forest":
        """Some of the trees, in the same memory."""
        offsets = self.trees.offsets[numbers.start : numbers.stop + 1]
        trees = Trees(*_records_between(self.trees, offsets[0], offsets[-1]), offsets - offsets[0])
        tree_info = self.tree_info[numbers.start : numbers.stop]
        return Forest(trees, tree_info, self.n_features, self.n_classes)

    def with_trees(self, trees: Sequence[Tree]) -> "Forest":
        """A forest in which each tree has been replaced, as by pruning."""
        return Forest(join_trees(trees), self.tree_info, self.n_features, self.n_classes)

    def n_rows(self) -> Int64Array:
        """The distinct training rows of each tree."""
        headers = self.trees.offsets[:-1, FIRST_SPLIT]
        return self.trees.splits["rows_before"][headers].astype(np.int64)

    def n_leaves(self) -> Int64Array:
        """Each tree's number of leaves, without those that hold unseen categories."""
        counts = np.diff(self.trees.offsets[:, FIRST_SPLIT])
        for number in self._multiway_trees():
            nodes = self.structure(number)
            counts[number] = np.count_nonzero(nodes.is_leaf & ~nodes.auxiliary)
        return counts

    def depths(self) -> Int64Array:
        """Each tree's depth. A multiway split is one level."""
        depths = tree_depths(self.trees)
        for number in self._multiway_trees():
            depths[number] = self.structure(number).depth.max()
        return depths

    def _multiway_trees(self) -> list[int]:
        """A guard has a bitset, so a tree without any needs no look at its splits."""
        with_bitsets = np.flatnonzero(np.diff(self.trees.offsets[:, FIRST_BITSET_WORD])).tolist()
        return [n for n in with_bitsets if (self.tree(n).splits["feature_flags"] & MULTIWAY).any()]

    def importances(self) -> Float64Array:
        """Each feature's fraction of a tree's gain, averaged over the trees that gain anything."""
        total = np.zeros(self.n_features)
        for number in range(len(self)):
            total += self._gain_fractions(self.tree(number).splits)
        return _normalized(total)

    def gain_fractions(self, n_outputs: int) -> Float64Array:
        """Each feature's fraction of the gain of an output's trees, averaged over the outputs.

        The outputs' trees take turns.
        """
        splits = self.trees.splits
        if n_outputs == 1:
            return self._gain_fractions(splits)
        sizes = np.diff(self.trees.offsets[:, FIRST_SPLIT])
        outputs = (np.arange(len(self)) % n_outputs).repeat(sizes)
        by_output = [self._gain_fractions(splits[outputs == output]) for output in range(n_outputs)]
        return _normalized(np.sum(by_output, axis=0))

    def _gain_fractions(self, splits: RecordArray) -> Float64Array:
        features = feature_in(splits["feature_flags"])
        return _normalized(np.bincount(features, splits["gain"], self.n_features).astype(float))


def _normalized(amounts: Float64Array) -> Float64Array:
    return amounts / amounts.sum() if amounts.any() else amounts


def tree_in(trees: Trees, number: int) -> Tree:
    """One tree's records, in the same memory."""
    return _records_between(trees, *trees.offsets[number : number + 2].tolist())


def split_trees(trees: Trees) -> list[Tree]:
    """The inverse of `join_trees`, in the same memory."""
    return [tree_in(trees, number) for number in range(len(trees.offsets) - 1)]


def _records_between(trees: Trees, starts: Sequence[int], stops: Sequence[int]) -> Tree:
    ranges = zip(_records_of(trees), starts, stops, strict=True)
    return Tree(*(records[start:stop] for records, start, stop in ranges))


def _records_of(trees: Trees) -> tuple[Array, Array, Array]:
    """In the order of the columns of `offsets`."""
    return trees.splits, trees.leaf_values, trees.category_bitsets


def join_forests(forests: Iterable[Forest], n_trees: int) -> Forest:
    """One forest of all their trees. Each can be dropped as soon as the next is asked for."""
    first, tree_info = next(forests := iter(forests)), list[RecordArray]()
    if len(first) == n_trees:
        return first
    n_features, n_classes = first.n_features, first.n_classes

    def trees_of(part: Forest) -> Trees:
        tree_info.append(part.tree_info)
        return part.trees

    batches = map(trees_of, itertools.chain(iter([first]), forests))
    del first
    trees = gather_trees(_HOST, batches, n_trees)
    return Forest(trees, np.concatenate(tree_info), n_features, n_classes)


def gather_trees(backend: Backend, batches: Iterable[Trees], n_trees: int) -> Trees:
    """Download batches as they come into one set of arrays, so the model is never held twice."""
    records: list[Array] = [np.empty(0, dtype) for dtype in (SPLIT, LEAF_VALUE, NO_BITSETS.dtype)]
    offsets, done = np.zeros((n_trees + 1, 3), np.int64), 0
    for batch in batches:
        first, done = done, done + len(batch.offsets) - 1
        offsets[first : done + 1] = offsets[first] + batch.offsets
        for kind, part in enumerate(_records_of(batch)):
            start, stop = offsets[first, kind], offsets[done, kind]
            if stop > len(records[kind]):
                # Room to spare costs nothing until its pages are touched.
                to_come = 5 * stop * (n_trees - done) // (4 * done)
                larger = np.empty(stop + to_come, records[kind].dtype)
                larger[:start] = records[kind][:start]
                records[kind] = larger
            if start < stop:
                backend.download(part, records[kind][start:stop])
        del batch, part  # before the next one grows
    for array, length in zip(records, offsets[-1], strict=True):
        array.resize(length, refcheck=False)
    splits, leaf_values, category_bitsets = records
    return Trees(splits, leaf_values, category_bitsets, offsets)
