"""How much of a model's trees to test as tops, and when converting those for bins is repaid."""

import math
import operator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gputrees.kernels.cpu.binning.bin_search import BinSearchTable, new_search_table
from gputrees.kernels.cpu.predict.raw_tops import rows_in_block
from gputrees.kernels.cpu.predict.row_blocks import RowBlock, new_row_block
from gputrees.kernels.cpu.predict.shallow_trees import ShallowTrees, to_shallow_trees
from gputrees.kernels.cpu.predict.tops import WIDEST_FRONTIER, Tops, find_tops
from gputrees.kernels.cpu.simd.byte_vector import BLOCK_ROWS
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.tiers import is_optimizing
from gputrees.kernels.layout.arrays import ceil_div
from gputrees.kernels.layout.trees import FIRST_SPLIT, Trees

# Costs in nanoseconds on one core, roughly.
STEP = 1.7  # of a row, down one split
LEAF = 4.0  # of a row in a tree that is traversed, beside its steps
_TEST = 3.5  # of a split, on a block
_BINNING_VALUE = 1.0
_RAW_TEST, _TRANSPOSING_VALUE = 0.045, 0.15  # of a row of float32; 1.5 times for float64
_QUEUEING_SPLIT = 12  # for each block of raw values
_RAW_LEAF = 1.0  # of a row, beyond what a table of leaves would take
_STARTING_BLOCKS = 20_000
_LISTING_SPLIT, _LISTING_MODEL = 40, 200_000
_COMPILING = 1_000_000_000
_BUSY_THREAD = 1_000_000  # the least that keeps a thread busy

_LEAST_ROWS = BLOCK_ROWS // 16  # fewer would never repay a whole block
_MOST_RAW_FEATURES = 4096  # with more, even a small block would leave the cache


class RawPlan(NamedTuple):
    """How to test the tops on a table's raw values."""

    least_fraction: float  # of the training rows that a split of a top has
    saving: float  # of a row, over traversal from the roots


NO_RAW_PLAN = RawPlan(math.inf, 0.0)


class ConvertedTrees:
    """A model's tops, and what is made from them when it is first needed."""

    def __init__(self, trees: Trees, tops: Tops) -> None:
        self.tops, self._trees = tops, trees
        self._search_tables: dict[np.dtype, BinSearchTable] = {}
        self._shallow_trees: dict[int, ShallowTrees | None] = {}
        self.is_whole, n_trees = len(tops.frontier) == len(trees.splits), len(trees.offsets) - 1
        self._saved = tops.steps * STEP + (n_trees * LEAF if self.is_whole else 0)  # of a row
        self._block_cost = len(tops.frontier) * _TEST
        if len(trees.category_bitsets):
            self._block_cost *= 3  # such a split takes several passes

    def cost(self, n_rows: int) -> float:
        """The nanoseconds that it takes to run the tops on that many rows."""
        binning = n_rows * len(self.tops.inputs.ids) * _BINNING_VALUE
        return _STARTING_BLOCKS + binning + ceil_div(n_rows, BLOCK_ROWS) * self._block_cost

    def saving(self, n_rows: int) -> float:
        """The nanoseconds that the tops save over traversal from the roots."""
        return n_rows * self._saved - self.cost(n_rows)

    def new_row_block(self, dtype: np.dtype) -> RowBlock:
        """A block of rows for values of that dtype."""
        if dtype not in self._search_tables:
            self._search_tables[dtype] = new_search_table(self.tops.bin_edges, dtype)
        return new_row_block(self.tops, self._search_tables[dtype])

    def shallow_trees(self, n_columns: int) -> ShallowTrees | None:
        """None unless the trees are all top, and a table of `n_columns` suits their leaves."""
        if n_columns not in self._shallow_trees:
            self._shallow_trees[n_columns] = to_shallow_trees(self._trees, self.tops, n_columns)
        return self._shallow_trees[n_columns]


class Converter:
    """Converts as much of the trees as the rows so far repay, and more as more rows come.

    Until then, tops can be tested on raw values.
    """

    def __init__(self, trees: Trees) -> None:
        self._trees, self._n_trees = trees, len(trees.offsets) - 1
        self._n_rows, self._least_fraction = 0, math.inf
        self.converted: ConvertedTrees | None = None
        self.steps = self._balanced_steps(len(trees.splits))  # of a row; exact once all are listed

    @property
    def traversal_cost(self) -> float:
        """The nanoseconds that a row takes to go down the trees from their roots."""
        return self.steps * STEP + self._n_trees * LEAF

    def raw_plan(self, shape: tuple[int, int], itemsize: int) -> RawPlan:
        """It saves nothing if traversal is quicker for a table of this shape."""
        n_rows, n_features = shape
        if (
            n_rows < _LEAST_ROWS
            or n_features > _MOST_RAW_FEATURES
            or len(self._trees.category_bitsets)
        ):
            return NO_RAW_PLAN
        factor, block_rows = (4 + itemsize) / 8, rows_in_block(n_rows, n_features * itemsize)
        split_cost = (_QUEUEING_SPLIT + block_rows * _RAW_TEST * factor) / min(n_rows, block_rows)
        least_fraction = 0.0 if self._are_worth_testing_whole(split_cost) else split_cost / STEP
        saving = self._estimate_saving(least_fraction, split_cost)
        saving -= n_features * _TRANSPOSING_VALUE * factor
        saving -= 0 if least_fraction else self._n_trees * _RAW_LEAF
        return RawPlan(least_fraction, saving) if saving > 0 and is_optimizing() else NO_RAW_PLAN

    def converted_for(
        self, shape: tuple[int, int], workers: Workers, raw: RawPlan = NO_RAW_PLAN
    ) -> ConvertedTrees | None:
        """None if another way is quicker for a table of this shape, which counts as predicted."""
        n_rows = shape[0]
        if n_rows < _LEAST_ROWS:
            return None
        self._n_rows += n_rows
        if self._least_fraction and self._convert_if_repaid(shape, workers, raw):
            raw = NO_RAW_PLAN  # it has just been found slower
        converted = self.converted
        return converted if converted and converted.saving(n_rows) > n_rows * raw.saving else None

    def _convert_if_repaid(self, shape: tuple[int, int], workers: Workers, raw: RawPlan) -> bool:
        n_rows, n_features = shape
        # Any other threads that the rows would keep busy wait while one lists the splits.
        n_threads = math.ceil(n_rows * (self.steps * STEP - raw.saving) / _BUSY_THREAD)
        n_threads = min(n_threads, workers.count) if n_threads > 1 else 1
        split_cost = _TEST / BLOCK_ROWS + _LISTING_SPLIT * n_threads / self._n_rows  # of a row
        is_whole = self._are_worth_testing_whole(split_cost) and self._are_small
        least_fraction = 0.0 if is_whole else split_cost / STEP
        if 2 * least_fraction >= self._least_fraction:
            return False
        n_inputs = min(n_features, self._count_tests(least_fraction))
        saving = self._estimate_saving(least_fraction, split_cost) - n_inputs * _BINNING_VALUE
        saving = self._n_rows * (saving - raw.saving)
        # An installation that has had only small jobs would have to compile the kernels.
        if saving <= _LISTING_MODEL or (saving < _COMPILING and not is_optimizing()):
            return False
        self._least_fraction = least_fraction
        if tops := find_tops(self._trees, n_features, least_fraction):
            self.converted = ConvertedTrees(self._trees, tops)
            self.steps = tops.steps if self.converted.is_whole else self.steps
        return tops is not None

    def _are_worth_testing_whole(self, split_cost: float) -> bool:
        """Their rare splits are, if that spares traversal altogether."""
        return len(self._trees.splits) * split_cost <= self._n_trees * (LEAF + 2 * STEP)

    @cached_property
    def _are_small(self) -> bool:
        """Whether a top can hold each whole tree. Lists are quicker than a first call of NumPy."""
        starts = self._trees.offsets[:, FIRST_SPLIT].tolist()
        return max(map(operator.sub, starts[1:], starts)) <= WIDEST_FRONTIER

    def _count_tests(self, least_fraction: float) -> float:
        """In all the tops, as if the trees were balanced."""
        n_splits = len(self._trees.splits)
        return min(n_splits, self._n_trees / least_fraction) if least_fraction else n_splits

    def _balanced_steps(self, n_splits: float) -> float:
        """Of a row, through that many splits in all."""
        return self._n_trees * math.log2(n_splits / self._n_trees + 1)

    def _estimate_saving(self, least_fraction: float, split_cost: float) -> float:
        """What a row would save, if its values cost nothing to prepare."""
        n_tests = self._count_tests(least_fraction)
        saved = self._balanced_steps(n_tests) * STEP if least_fraction else self.traversal_cost
        return saved - n_tests * split_cost
