"""Choosing the fastest of three ways through a model's trees. All give the same sums."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from gputrees.kernels.cpu import inference
from gputrees.kernels.cpu.coding import MOST_FEATURES, CodedTrees, code_rows, code_trees
from gputrees.kernels.cpu.memory import read_only
from gputrees.kernels.cpu.sweeps import Sweeps, add_by_sweeps, new_tile, plan_sweeps
from gputrees.kernels.cpu.threads import Workers
from gputrees.kernels.cpu.tiles import TILE_ROWS
from gputrees.kernels.layout import Array, Trees

# In nanoseconds on one core, roughly.
_STEP, _SAVED_BY_CODES, _CODING_CELL, _CODING_SPLIT, _CODING_MODEL = 1.5, 0.7, 2, 15, 300_000
_NO_ROWS_SKIPPED = np.empty((0, 0), bool)


class Predictor:
    """Starts on raw values, and codes the trees once that would have repaid itself."""

    def __init__(self, trees: Trees) -> None:
        self.trees, self.n_trees = Trees(*map(read_only, trees)), len(trees.starts) - 1
        self._steps = self.n_trees * math.log2(len(trees.splits) / self.n_trees + 1)
        self._debt = float(_CODING_MODEL + _CODING_SPLIT * len(trees.splits))
        self._shape = (0, 0)  # the features and the columns of the totals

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
        values = read_only(values)
        coded = (
            self.coded
            if self.prefers_codes(len(values), values.shape[1], totals.shape[1])
            else None
        )

        def walk(rows: slice) -> None:
            skipped = (
                _NO_ROWS_SKIPPED if skip is None else np.ascontiguousarray(skip[:, rows], bool)
            )
            trees, table = (
                (coded.trees, code_rows(coded, values[rows]))
                if coded
                else (self.trees, values[rows])
            )
            flight = np.empty(inference.FLIGHT_SHAPE, np.int64)
            inference.add_predictions(trees, table, hard_vote, skipped, flight, totals[rows])

        def sweep(rows: slice) -> None:
            tile = new_tile(coded, values, totals.shape[1])  # type: ignore[arg-type]
            add_by_sweeps(self.sweeps, values[rows], tile, totals[rows])  # type: ignore[arg-type]

        if (
            coded
            and skip is None
            and not hard_vote
            and 12 * len(values) >= TILE_ROWS
            and self.sweeps
        ):
            self._over_rows(sweep, len(values), len(self.trees.splits) / 200, workers)
        else:
            self._over_rows(walk, len(values), self._steps * _STEP / 2, workers)

    def find_leaves(self, values: Array, workers: Workers) -> Array:
        values, leaves = read_only(values), np.empty((len(values), self.n_trees), np.int64)

        def find(rows: slice) -> None:
            inference.find_leaves(self.trees, values[rows], leaves[rows])

        self._over_rows(find, len(values), self._steps * _STEP, workers)
        return leaves

    def _over_rows(
        self, function: Callable[[slice], None], n_rows: int, work: float, workers: Workers
    ) -> None:
        # Enough rows to repay reading each tree, but few enough that Ctrl-C is soon seen.
        longest = min(max((1 << 23) // self.n_trees, 1024), 1 << 16)
        workers.over_slices(function, n_rows, int(work * n_rows), longest, 1)
