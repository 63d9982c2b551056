"""Choosing the fastest way through a model's trees. All give the same sums."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from gputrees.kernels.cpu.predict import traverse
from gputrees.kernels.cpu.predict.binned_trees import MOST_FEATURES, BinnedTrees, bin_trees
from gputrees.kernels.cpu.predict.integer_trees import IntegerTrees, to_integer_trees
from gputrees.kernels.cpu.predict.shallow_trees import (
    MOST_LEAVES,
    ShallowTrees,
    add_shallow_trees,
    new_row_block,
    to_shallow_trees,
)
from gputrees.kernels.cpu.predict.sparse import (
    MOST_SPLITS,
    Chains,
    SparseRows,
    count_steps,
    follow_chains,
    plan_chains,
    sparse_rows,
)
from gputrees.kernels.cpu.simd.byte_vector import TILE_ROWS
from gputrees.kernels.host.memory import read_only
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.layout.arrays import Array, ceil_div
from gputrees.kernels.layout.trees import Trees

# In nanoseconds on one core, roughly.
_STEP, _SAVED_BY_CONVERTING, _CONVERTING_MODEL = 1.5, 0.7, 2_000_000
_BINNING_VALUE, _BINNING_SPLIT, _ORDERING_VALUE, _ORDERING_SPLIT = 2, 50, 1, 6
_SPELLING_CELL, _CHAINING_SPLIT = 0.3, 15
_BLOCK_CELLS = 1 << 22  # that a thread converts at a time
_CACHED_CELLS, _CELLS_A_LINE = 1 << 18, 16
NO_ROWS_SKIPPED = np.empty((0, 0), bool)

OverBlock = Callable[[slice, Array], None]


class RawTrees(NamedTuple):
    trees: Trees

    def convert_rows(self, values: Array) -> Array:
        return values


class ConversionCost:
    """What a form of the trees costs, less what it would have saved so far."""

    def __init__(self, cost: float) -> None:
        self._left = cost

    def is_repaid_with(self, saving: float) -> bool:
        self._left -= max(saving, 0)
        return saving > 0 >= self._left


class Predictor:
    """Starts on raw values, and recasts the trees once that would have repaid itself.

    A table may be SciPy's canonical CSR, or anything whose slices of rows are arrays.
    """

    def __init__(self, trees: Trees) -> None:
        self.trees, self.n_trees = Trees(*map(read_only, trees)), len(trees.offsets) - 1
        self._steps = self.n_trees * math.log2(len(trees.splits) / self.n_trees + 1)
        self._bins_debt = ConversionCost(_CONVERTING_MODEL + _BINNING_SPLIT * len(trees.splits))
        self._keys_debt = ConversionCost(_CONVERTING_MODEL + _ORDERING_SPLIT * len(trees.splits))
        self._keyed: dict[np.dtype, IntegerTrees] = {}
        self._n_features = 0
        self._sweeps: dict[int, ShallowTrees | None] = {}
        self._chains: Chains | None = None
        self._chains_debt = ConversionCost(_CHAINING_SPLIT * len(trees.splits))
        # Enough rows to repay reading each tree, but few enough that Ctrl-C is soon seen.
        self._most_rows = min(max((1 << 23) // self.n_trees, 1024), 1 << 16)

    @cached_property
    def binned_trees(self) -> BinnedTrees | None:
        if len(self.trees.category_bitsets) or self._n_features > MOST_FEATURES:
            return None
        return bin_trees(self.trees, self._n_features)

    @cached_property
    def _counted_steps(self) -> float:
        return count_steps(self.trees)

    def shallow_trees(self, n_columns: int) -> ShallowTrees | None:
        if n_columns not in self._sweeps:
            self._sweeps[n_columns] = self.binned_trees and to_shallow_trees(
                self.binned_trees, n_columns
            )
        return self._sweeps[n_columns]

    def form_for(
        self, shape: tuple[int, int], dtype: np.dtype
    ) -> BinnedTrees | IntegerTrees | RawTrees:
        n_rows, self._n_features = shape
        by_keys = self._steps * _SAVED_BY_CONVERTING - shape[1] * _ORDERING_VALUE
        by_bins = self._steps * _SAVED_BY_CONVERTING - shape[1] * _BINNING_VALUE
        if len(self.trees.splits) > MOST_LEAVES * self.n_trees:  # no sweeps: keys come close
            by_bins /= 8
        if self._bins_debt.is_repaid_with(n_rows * by_bins) and self.binned_trees:
            self._keyed = {}
            return self.binned_trees
        if not self._keys_debt.is_repaid_with(n_rows * by_keys):
            return RawTrees(self.trees)
        keyed = self._keyed  # another thread may replace it
        if dtype not in keyed:
            keyed[dtype] = to_integer_trees(self.trees, shape[1], dtype)
        return keyed[dtype]

    def add(
        self, values: Array, totals: Array, hard_vote: bool, skip: Array, workers: Workers
    ) -> None:
        if skip is None and self._follow_chains(values, hard_vote, (totals, None), workers):
            return
        form = self.form_for(values.shape, values.dtype)
        may_sweep = skip is None and not hard_vote and 12 * len(totals) >= TILE_ROWS

        def walk(rows: slice, block: Array) -> None:
            skipped = NO_ROWS_SKIPPED if skip is None else np.ascontiguousarray(skip[:, rows], bool)
            table, own = form.convert_rows(block), totals[rows]
            traverse.add_predictions(form.trees, table, hard_vote, skipped, _flight(), own)

        if (
            isinstance(form, BinnedTrees)
            and may_sweep
            and (sweeps := self.shallow_trees(totals.shape[1]))
        ):

            def sweep(rows: slice, block: Array) -> None:
                add_shallow_trees(
                    sweeps, block, new_row_block(form, block, totals.shape[1]), totals[rows]
                )

            self._over_rows(sweep, values, len(self.trees.splits) / 200, workers, _BLOCK_CELLS)
        else:
            self._walk_rows(walk, values, workers)

    def find_leaves(self, values: Array, workers: Workers) -> Array:
        if issparse(values):
            leaves = np.empty((values.shape[0], self.n_trees), np.int64)
            if self._follow_chains(values, False, (None, leaves), workers):
                return leaves
        by_tree = np.empty((self.n_trees, values.shape[0]), np.int64)
        form = self.form_for(values.shape, values.dtype)

        def find(rows: slice, block: Array) -> None:
            own = np.empty((self.n_trees, len(block)), np.int64)
            traverse.find_leaves(form.trees, form.convert_rows(block), _flight(), own)
            by_tree[:, rows] = own

        self._walk_rows(find, values, workers)
        return by_tree.T

    def _follow_chains(
        self, values: Array, hard_vote: bool, results: tuple[Array, Array], workers: Workers
    ) -> bool:
        """Fill the totals or the leaves, if the rows are sparse enough for this to be the best."""
        if (
            not issparse(values)
            or len(self.trees.category_bitsets)
            or len(self.trees.splits) > MOST_SPLITS
        ):
            return False
        n_rows, n_features = values.shape
        walking = int(n_rows * (self._counted_steps * _STEP + n_features * _SPELLING_CELL))
        if not self._chains_debt.is_repaid_with(walking):
            return False
        chains = self._chains = self._chains or plan_chains(self.trees, n_features)
        n_exits = int(np.diff(chains.first_exits)[values.indices].sum())
        if n_exits > walking:
            return False
        starts, features, cells = sparse_rows(values)
        totals = np.empty((n_rows, 0)) if results[0] is None else results[0]
        leaves = np.empty((n_rows, 0), np.int64) if results[1] is None else results[1]

        def follow(rows: slice) -> None:
            own = SparseRows(starts[rows.start : rows.stop + 1], features, cells)
            taken = np.zeros(len(chains.ends), np.int64)
            follow_chains(chains, own, taken, hard_vote, totals[rows], leaves[rows])

        workers.over_slices(follow, n_rows, n_exits + n_rows * self.n_trees, self._most_rows, 1)
        return True

    def _walk_rows(self, function: OverBlock, values: Array, workers: Workers) -> None:
        """Each tree reads a block again, so keep it in cache, unless the trees are larger."""
        cells = _BLOCK_CELLS
        if self._steps > values.shape[1] / _CELLS_A_LINE and not issparse(values):
            cells = min(max(64 * len(self.trees.splits) // self.n_trees, _CACHED_CELLS), cells)
        self._over_rows(function, values, self._steps * _STEP / 2, workers, cells)

    def _over_rows(
        self, function: OverBlock, values: Array, work: float, workers: Workers, cells: int
    ) -> None:
        def call(rows: slice) -> None:
            block = values[rows]
            block = block.toarray() if issparse(block) else block
            function(rows, read_only(np.ascontiguousarray(block)))

        n_rows, n_features = values.shape
        longest = min(self._most_rows, ceil_div(cells, n_features))
        workers.over_slices(call, n_rows, int(work * n_rows), longest, 1)


def _flight() -> Array:
    return np.empty(traverse.BATCH_SHAPE, np.int64)
