"""A fitted tree or forest, and what can be read from it."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gputrees.backend import Backend
from gputrees.kernels.layout import SHARE, SPLIT, Array, Trees

FORMAT = 1


class Forest:
    """Host arrays laid out as `layout.Trees`, whose leaves fill `n_columns` outputs."""

    def __init__(self, trees: Trees, n_features: int, n_columns: int) -> None:
        self.trees, self.n_features, self.n_columns = trees, n_features, n_columns
        self._loaded: dict[str, Trees] = {}

    def __len__(self) -> int:
        return len(self.trees.starts) - 1

    def __getstate__(self) -> dict[str, Any]:
        shape = {"n_features": self.n_features, "n_columns": self.n_columns}
        return {"format": FORMAT, **shape, **self.trees._asdict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > FORMAT:
            raise ValueError(
                f"This model has format {state['format']}, and this version of gputrees reads "
                f"formats up to {FORMAT}. Upgrade gputrees."
            )
        trees = Trees(*(state[name] for name in Trees._fields))
        Forest.__init__(self, trees, state["n_features"], state["n_columns"])

    def loaded_on(self, backend: Backend) -> Trees:
        if backend.name not in self._loaded:
            self._loaded[backend.name] = backend.load_trees(self.trees)
        return self._loaded[backend.name]

    def predict(self, backend: Backend, values: Array, hard_vote: bool) -> Array:
        """The mean over the trees of each row's leaves, or of their votes."""
        totals = backend.xp.zeros((len(values), self.n_columns))
        backend.add_predictions(self.loaded_on(backend), values, totals, hard_vote)
        totals /= len(self)
        return totals

    def splits_of(self, tree: int) -> Array:
        return self.trees.splits[self.trees.starts[tree, 0] : self.trees.starts[tree + 1, 0]]

    def shares_of(self, tree: int) -> Array:
        return self.trees.shares[self.trees.starts[tree, 1] : self.trees.starts[tree + 1, 1]]

    def n_leaves(self) -> Array:
        return np.diff(self.trees.starts[:, 0])

    def depths(self) -> Array:
        depths = np.zeros(len(self), np.int64)
        for tree in range(len(self)):
            splits = self.splits_of(tree)
            links = splits["left"][:1]
            while len(links := links[links >= 0]):
                links = np.concatenate([splits["left"][links], splits["right"][links]])
                depths[tree] += 1
        return depths

    def importances(self) -> Array:
        """Each feature's share of a tree's gain, averaged over the trees that gain anything."""
        total = np.zeros(self.n_features)
        for tree in range(len(self)):
            splits = self.splits_of(tree)
            gains = np.bincount(splits["test"] >> 1, splits["gain"], self.n_features)
            if gains.any():
                total += gains / gains.sum()
        return total / total.sum() if total.any() else total


def gather_trees(backend: Backend, batches: Iterable[Trees], n_trees: int) -> Trees:
    """Download batches as they come into one pair of arrays, so the model is never held twice."""
    records = [np.empty(0, SPLIT), np.empty(0, SHARE)]
    starts, done = np.zeros((n_trees + 1, 2), np.int64), 0
    for batch in batches:
        first, done = done, done + len(batch.starts) - 1
        starts[first : done + 1] = starts[first] + batch.starts
        for kind, part in enumerate((batch.splits, batch.shares)):
            start, stop = starts[first, kind], starts[done, kind]
            if stop > len(records[kind]):
                # Room to spare costs nothing until its pages are touched.
                larger = np.empty(
                    stop + 5 * stop * (n_trees - done) // (4 * done), records[kind].dtype
                )
                larger[:start] = records[kind][:start]
                records[kind] = larger
            backend.download(part, records[kind][start:stop])
    for array, length in zip(records, starts[-1], strict=True):
        array.resize(length, refcheck=False)
    return Trees(records[0], records[1], starts)
