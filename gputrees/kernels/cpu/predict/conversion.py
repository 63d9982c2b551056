"""When to list the tops of a model's trees, how far down, and which tables should use them."""

import math

import numpy as np

from gputrees.kernels.cpu.binning.bin_search import BinSearchTable, new_search_table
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
_BINNING_VALUE = 2.0
_STARTING_BLOCKS = 20_000
_LISTING_SPLIT, _LISTING_MODEL = 40, 100_000
_COMPILING = 1_000_000_000
_BUSY_THREAD = 1_000_000  # the least that keeps a thread busy

_LEAST_ROWS = BLOCK_ROWS // 16  # fewer would never repay a whole block


class ConvertedTrees:
    """A model's tops, and what is made from them when it is first needed."""

    def __init__(self, trees: Trees, tops: Tops) -> None:
        self.tops, self._trees = tops, trees
        self._search_tables: dict[np.dtype, BinSearchTable] = {}
        self._shallow_trees: dict[int, ShallowTrees | None] = {}
        is_whole, n_trees = len(tops.frontier) == len(trees.splits), len(trees.offsets) - 1
        self._saved = tops.steps * STEP + (n_trees * LEAF if is_whole else 0)  # of a row
        self._block_cost = len(tops.frontier) * _TEST
        if len(trees.category_bitsets):
            self._block_cost *= 3  # such a split takes several passes

    def cost(self, n_rows: int) -> float:
        """Of running the tops on that many rows."""
        binning = n_rows * len(self.tops.inputs.ids) * _BINNING_VALUE
        return _STARTING_BLOCKS + binning + ceil_div(n_rows, BLOCK_ROWS) * self._block_cost

    def saving(self, n_rows: int) -> float:
        """Over traversal from the roots."""
        return n_rows * self._saved - self.cost(n_rows)

    def new_row_block(self, dtype: np.dtype) -> RowBlock:
        """For values of that dtype."""
        if dtype not in self._search_tables:
            self._search_tables[dtype] = new_search_table(self.tops.bin_edges, dtype)
        return new_row_block(self.tops, self._search_tables[dtype])

    def shallow_trees(self, n_columns: int) -> ShallowTrees | None:
        """None unless the trees are all top, and a table of `n_columns` suits their leaves."""
        if n_columns not in self._shallow_trees:
            self._shallow_trees[n_columns] = to_shallow_trees(self._trees, self.tops, n_columns)
        return self._shallow_trees[n_columns]


class Converter:
    """Lists as much of the trees as the rows so far repay, and more of them as more rows come."""

    def __init__(self, trees: Trees) -> None:
        self._trees, self._n_trees = trees, len(trees.offsets) - 1
        self._n_rows, self._least_fraction = 0, math.inf
        self.converted: ConvertedTrees | None = None
        self.steps = self._n_trees * math.log2(len(trees.splits) / self._n_trees + 1)  # of a row

    def converted_for(self, shape: tuple[int, int], workers: Workers) -> ConvertedTrees | None:
        """None if traversal is quicker for a table of this shape, which counts as predicted."""
        n_rows, n_features = shape
        if n_rows < _LEAST_ROWS:
            return None
        self._n_rows += n_rows
        if self._least_fraction:
            self._convert_if_repaid(n_rows, n_features, workers)
        converted = self.converted
        return converted if converted and converted.saving(n_rows) > 0 else None

    def _convert_if_repaid(self, n_rows: int, n_features: int, workers: Workers) -> None:
        # Any other threads that the rows would keep busy wait while one lists the splits.
        n_threads = math.ceil(n_rows * self.steps * STEP / _BUSY_THREAD)
        n_threads = min(n_threads, workers.count) if n_threads > 1 else 1
        split_cost = _TEST / BLOCK_ROWS + _LISTING_SPLIT * n_threads / self._n_rows  # of a row
        least_fraction = 0.0 if self._are_worth_listing_whole(split_cost) else split_cost / STEP
        if 2 * least_fraction < self._least_fraction:
            saving = self._n_rows * self._estimate_saving(least_fraction, split_cost, n_features)
            # An installation that has had only small jobs would have to compile the kernels.
            if saving > (_LISTING_MODEL if is_optimizing() else _COMPILING):
                tops = find_tops(self._trees, n_features, least_fraction)
                self.converted = ConvertedTrees(self._trees, tops) if tops else self.converted
                self._least_fraction = least_fraction

    def _are_worth_listing_whole(self, split_cost: float) -> bool:
        """Their rare splits are, if that spares traversal altogether."""
        if len(self._trees.splits) * split_cost > self._n_trees * (LEAF + 2 * STEP):
            return False
        starts = self._trees.offsets[:, FIRST_SPLIT]
        return bool((starts[1:] - starts[:-1]).max() <= WIDEST_FRONTIER)

    def _estimate_saving(self, least_fraction: float, split_cost: float, n_features: int) -> float:
        """Of a row, as if the trees were balanced."""
        n_splits = len(self._trees.splits)
        if least_fraction:
            n_splits = min(n_splits, int(self._n_trees / least_fraction))
        saved = self._n_trees * math.log2(n_splits / self._n_trees + 1) * STEP
        saved += 0 if least_fraction else self._n_trees * LEAF
        return saved - n_splits * split_cost - min(n_features, n_splits) * _BINNING_VALUE
