"""Choosing the fastest of four ways through a model's trees. All give the same sums."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.sparse import issparse

from gputrees.kernels.cpu import inference
from gputrees.kernels.cpu.chains import (
    MOST_SPLITS,
    Chains,
    SparseRows,
    follow_chains,
    plan_chains,
    sparse_rows,
)
from gputrees.kernels.cpu.coding import MOST_FEATURES, CodedTrees, code_rows, code_trees
from gputrees.kernels.cpu.memory import read_only
from gputrees.kernels.cpu.sweeps import Sweeps, add_by_sweeps, new_tile, plan_sweeps
from gputrees.kernels.cpu.threads import Workers
from gputrees.kernels.cpu.tiles import TILE_ROWS
from gputrees.kernels.layout import Array, Trees, divide_up

# In nanoseconds on one core, roughly.
_STEP, _SAVED_BY_CODES, _CODING_CELL, _CODING_SPLIT, _CODING_MODEL = 1.5, 0.7, 2, 50, 2_000_000
_SPELLING_CELL, _CHAINING_SPLIT = 0.3, 15
_SPELT_CELLS = 1 << 21  # of a sparse table, that a thread makes dense at a time
NO_ROWS_SKIPPED = np.empty((0, 0), bool)


class Predictor:
    """Starts on raw values, and recasts the trees once that would have repaid itself."""

    def __init__(self, trees: Trees) -> None:
        self.trees, self.n_trees = Trees(*map(read_only, trees)), len(trees.starts) - 1
        self._steps = self.n_trees * math.log2(len(trees.splits) / self.n_trees + 1)
        self._debt = float(_CODING_MODEL + _CODING_SPLIT * len(trees.splits))
        self._shape = (0, 0)  # the features and the columns of the totals
        self._chains: Chains | None = None
        self._chains_debt = _CHAINING_SPLIT * len(trees.splits)
        # Enough rows to repay reading each tree, but few enough that Ctrl-C is soon seen.
        self._most_rows = min(max((1 << 23) // self.n_trees, 1024), 1 << 16)

    @cached_property
    def coded(self) -> CodedTrees | None:
        if len(self.trees.sets) or self._shape[0] > MOST_FEATURES:
            return None
        return code_trees(self.trees, self._shape[0])

    @cached_property
    def sweeps(self) -> Sweeps | None:
        return self.coded and plan_sweeps(self.coded, self._shape[1])

    def prefers_codes(self, n_rows: int, n_features: int, n_columns: int) -> bool:
        saved = n_rows * (self._steps * _SAVED_BY_CODES - n_features * _CODING_CELL)
        self._debt, self._shape = self._debt - max(saved, 0), (n_features, n_columns)
        return saved > 0 >= self._debt and self.coded is not None

    def add(
        self, values: Array, totals: Array, hard_vote: bool, skip: Array, workers: Workers
    ) -> None:
        """`values` may be SciPy's canonical CSR."""
        n_rows, n_features = values.shape
        if skip is None and self._follow_chains(values, hard_vote, (totals, None), workers):
            return
        coded = self.coded if self.prefers_codes(n_rows, n_features, totals.shape[1]) else None
        may_sweep = skip is None and not hard_vote and 12 * n_rows >= TILE_ROWS

        def walk(rows: slice, block: Array) -> None:
            skipped = NO_ROWS_SKIPPED if skip is None else np.ascontiguousarray(skip[:, rows], bool)
            trees, table = (coded.trees, code_rows(coded, block)) if coded else (self.trees, block)
            inference.add_predictions(trees, table, hard_vote, skipped, _flight(), totals[rows])

        if coded and may_sweep and (sweeps := self.sweeps):

            def sweep(rows: slice, block: Array) -> None:
                add_by_sweeps(sweeps, block, new_tile(coded, block, totals.shape[1]), totals[rows])

            self._over_rows(sweep, values, len(self.trees.splits) / 200, workers)
        else:
            self._over_rows(walk, values, self._steps * _STEP / 2, workers)

    def find_leaves(self, values: Array, workers: Workers) -> Array:
        if issparse(values):
            leaves = np.empty((values.shape[0], self.n_trees), np.int64)
            if self._follow_chains(values, False, (None, leaves), workers):
                return leaves
        by_tree = np.empty((self.n_trees, values.shape[0]), np.int64)

        def find(rows: slice, block: Array) -> None:
            own = np.empty((self.n_trees, len(block)), np.int64)
            inference.find_leaves(self.trees, block, _flight(), own)
            by_tree[:, rows] = own

        self._over_rows(find, values, self._steps * _STEP, workers)
        return by_tree.T

    def _follow_chains(
        self, values: Array, hard_vote: bool, results: tuple[Array, Array], workers: Workers
    ) -> bool:
        """Fill the totals or the leaves, if the rows are sparse enough for this to be the best."""
        if not issparse(values) or len(self.trees.sets) or len(self.trees.splits) > MOST_SPLITS:
            return False
        n_rows, n_features = values.shape
        walking = int(n_rows * (self._steps * _STEP + n_features * _SPELLING_CELL))
        self._chains_debt -= walking
        if self._chains_debt > 0:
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

    def _over_rows(
        self, function: Callable[[slice, Array], None], values: Array, work: float, workers: Workers
    ) -> None:
        def call(rows: slice) -> None:
            block = values[rows]
            function(rows, read_only(block.toarray() if issparse(block) else block))

        (n_rows, n_features), longest = values.shape, self._most_rows
        if issparse(values):
            longest = min(longest, divide_up(_SPELT_CELLS, n_features))
        workers.over_slices(call, n_rows, int(work * n_rows), longest, 1)


def _flight() -> Array:
    return np.empty(inference.FLIGHT_SHAPE, np.int64)
