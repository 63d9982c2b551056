"""Choosing the fastest way through a model's trees. All give the same sums, bit for bit."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from gputrees.kernels.cpu.predict import sparse, traverse
from gputrees.kernels.cpu.predict.binned_trees import BinnedTrees, to_binned_trees
from gputrees.kernels.cpu.predict.integer_trees import IntegerTrees, to_integer_trees
from gputrees.kernels.cpu.predict.shallow_trees import (
    MOST_LEAVES,
    ShallowTrees,
    add_shallow_trees,
    new_row_block,
    to_shallow_trees,
)
from gputrees.kernels.cpu.simd.byte_vector import TILE_ROWS
from gputrees.kernels.host.memory import read_only
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.layout.arrays import (
    Array,
    BoolArray,
    Float64Array,
    Int64Array,
    ValueArray,
    ceil_div,
)
from gputrees.kernels.layout.trees import Trees

# Costs in nanoseconds on one core, roughly.
_STEP = 1.5  # of a row, down one split
_SAVED_BY_CONVERTING = 0.7  # of a step
_CONVERTING_MODEL = 2_000_000  # whatever its size
_BINNING_VALUE, _BINNING_SPLIT = 2, 50
_ORDERING_VALUE, _ORDERING_SPLIT = 1, 6
_DENSIFYING_VALUE, _DEFAULT_PATH_SPLIT = 0.3, 15

_BLOCK_VALUES = 1 << 22  # that a thread converts at a time
_CACHED_VALUES, _VALUES_IN_CACHE_LINE = 1 << 18, 16
_LEAST_SHALLOW_ROWS = ceil_div(TILE_ROWS, 12)  # fewer would not repay a whole block
NO_ROWS_SKIPPED = np.empty((0, 0), bool)

BlockFunction = Callable[[slice, ValueArray], None]  # takes some rows, and their dense values


class RawTrees(NamedTuple):
    """The trees as they were fitted."""

    trees: Trees

    def convert_rows(self, values: ValueArray) -> ValueArray:
        """They read values as they are."""
        return values


class ConversionCost:
    """What converting the trees costs, less what it would have saved so far."""

    def __init__(self, cost: float) -> None:
        self._remaining = cost

    def is_repaid_with(self, saving: float) -> bool:
        """Count one more call's saving, and say whether it should use the converted trees."""
        self._remaining -= max(saving, 0)
        return saving > 0 and self._remaining <= 0


class Predictor:
    """Starts on the raw trees, and converts them once that would have repaid itself.

    A table may be SciPy's canonical CSR, or anything whose slices of rows are arrays.
    """

    def __init__(self, trees: Trees) -> None:
        self.trees, self.n_trees = Trees(*map(read_only, trees)), len(trees.offsets) - 1
        n_splits = len(trees.splits)
        self._steps = self.n_trees * math.log2(n_splits / self.n_trees + 1)  # of a row, roughly
        self._binning_cost = ConversionCost(_CONVERTING_MODEL + _BINNING_SPLIT * n_splits)
        self._ordering_cost = ConversionCost(_CONVERTING_MODEL + _ORDERING_SPLIT * n_splits)
        self._default_paths_cost = ConversionCost(_DEFAULT_PATH_SPLIT * n_splits)
        self._n_features = 0  # known from the first table
        self._integer_trees: IntegerTrees | None = None
        self._shallow_trees: dict[int, ShallowTrees | None] = {}
        # Enough rows to repay reading each tree, but few enough that Ctrl-C is soon seen.
        self._most_rows = min(max((1 << 23) // self.n_trees, 1024), 1 << 16)

    @cached_property
    def binned_trees(self) -> BinnedTrees | None:
        """None if the trees cannot be binned."""
        return to_binned_trees(self.trees, self._n_features)

    @cached_property
    def _default_paths(self) -> sparse.DefaultPaths:
        return sparse.find_default_paths(self.trees, self._n_features)

    @cached_property
    def _counted_steps(self) -> float:
        return sparse.count_steps(self.trees)

    def shallow_trees(self, n_columns: int) -> ShallowTrees | None:
        """None unless the trees can be binned and are small."""
        if n_columns not in self._shallow_trees:
            binned = self.binned_trees
            self._shallow_trees[n_columns] = binned and to_shallow_trees(binned, n_columns)
        return self._shallow_trees[n_columns]

    def form_for(
        self, shape: tuple[int, int], dtype: np.dtype
    ) -> BinnedTrees | IntegerTrees | RawTrees:
        """The trees that should take a table of this shape, which counts as predicted."""
        n_rows, n_features = shape
        self._n_features, saved = n_features, self._steps * _SAVED_BY_CONVERTING
        by_binning, by_ordering = saved - n_features * _BINNING_VALUE, 0.0
        if dtype == np.float32:
            by_ordering = saved - n_features * _ORDERING_VALUE
            if len(self.trees.splits) > MOST_LEAVES * self.n_trees:
                by_binning /= 8  # deep trees gain much of it from the cheaper conversion
        if self._binning_cost.is_repaid_with(n_rows * by_binning) and self.binned_trees:
            self._integer_trees = None
            return self.binned_trees
        if not self._ordering_cost.is_repaid_with(n_rows * by_ordering):
            return RawTrees(self.trees)
        integer_trees = self._integer_trees or to_integer_trees(self.trees, n_features)
        self._integer_trees = integer_trees  # another thread may drop it again
        return integer_trees

    def add(
        self,
        values: Array,
        totals: Float64Array,
        hard_vote: bool,
        skip: BoolArray | None,
        workers: Workers,
    ) -> None:
        """Add the rows' leaves to `totals[row, output column]`, but where `skip[tree, row]`."""
        n_rows, n_columns = totals.shape
        if skip is None and (work := self._default_paths_work(values)):
            no_leaves = np.empty((n_rows, 0), np.int64)
            return self._follow_default_paths(values, hard_vote, totals, no_leaves, work, workers)
        form = self.form_for(values.shape, values.dtype)
        may_be_shallow = skip is None and not hard_vote and n_rows >= _LEAST_SHALLOW_ROWS
        if (
            may_be_shallow
            and isinstance(form, BinnedTrees)
            and (shallow := self.shallow_trees(n_columns))
        ):

            def add_shallow(rows: slice, block: ValueArray) -> None:
                scratch = new_row_block(form, block, n_columns)
                add_shallow_trees(shallow, block, scratch, totals[rows])

            row_work = len(self.trees.splits) / 200
            return self._over_blocks(add_shallow, values, row_work, workers, _BLOCK_VALUES)

        def add_by_traversal(rows: slice, block: ValueArray) -> None:
            skipped = NO_ROWS_SKIPPED if skip is None else np.ascontiguousarray(skip[:, rows], bool)
            traverse.add_predictions(
                form.trees, form.convert_rows(block), hard_vote, skipped, _batch(), totals[rows]
            )

        return self._traverse_blocks(add_by_traversal, values, workers)

    def find_leaves(self, values: Array, workers: Workers) -> Int64Array:
        """[row, tree]: the depth-first number of the row's leaf."""
        n_rows = values.shape[0]
        if work := self._default_paths_work(values):
            leaves = np.empty((n_rows, self.n_trees), np.int64)
            self._follow_default_paths(values, False, np.empty((n_rows, 0)), leaves, work, workers)
            return leaves
        by_tree = np.empty((self.n_trees, n_rows), np.int64)
        form = self.form_for(values.shape, values.dtype)

        def find(rows: slice, block: ValueArray) -> None:
            found = np.empty((self.n_trees, len(block)), np.int64)
            traverse.find_leaves(form.trees, form.convert_rows(block), _batch(), found)
            by_tree[:, rows] = found

        self._traverse_blocks(find, values, workers)
        return by_tree.T

    def _default_paths_work(self, values: Array) -> int:
        """What following the default paths would take, or 0 if that is not the best way."""
        trees = self.trees
        if not issparse(values) or len(trees.category_bitsets):
            return 0
        if len(trees.splits) > sparse.MOST_SPLITS:
            return 0
        n_rows, self._n_features = values.shape
        row_cost = self._counted_steps * _STEP + self._n_features * _DENSIFYING_VALUE
        if not self._default_paths_cost.is_repaid_with(n_rows * row_cost):
            return 0
        n_tests = int(np.diff(self._default_paths.feature_starts)[values.indices].sum())
        return n_tests + n_rows * self.n_trees if n_tests <= n_rows * row_cost else 0

    def _follow_default_paths(
        self,
        values: Array,
        hard_vote: bool,
        totals: Float64Array,
        leaves: Int64Array,
        work: int,
        workers: Workers,
    ) -> None:
        paths, all_rows = self._default_paths, sparse.sparse_rows(values)

        def follow(rows: slice) -> None:
            part = all_rows._replace(starts=all_rows.starts[rows.start : rows.stop + 1])
            outcomes = np.zeros(len(paths.ends), np.int64)
            sparse.follow_default_paths(
                paths, part, outcomes, hard_vote, totals[rows], leaves[rows]
            )

        workers.over_slices(follow, values.shape[0], work, self._most_rows, 1)

    def _traverse_blocks(self, function: BlockFunction, values: Array, workers: Workers) -> None:
        """Each tree reads a block again, so keep it in cache, unless the trees are larger."""
        size = _BLOCK_VALUES
        if self._steps > values.shape[1] / _VALUES_IN_CACHE_LINE and not issparse(values):
            size = min(max(64 * len(self.trees.splits) // self.n_trees, _CACHED_VALUES), size)
        self._over_blocks(function, values, self._steps * _STEP / 2, workers, size)

    def _over_blocks(
        self, function: BlockFunction, values: Array, row_work: float, workers: Workers, size: int
    ) -> None:
        """Call `function` on dense blocks of at most about `size` values."""

        def call(rows: slice) -> None:
            block = values[rows]
            block = block.toarray() if issparse(block) else block
            function(rows, read_only(np.ascontiguousarray(block)))

        n_rows, n_features = values.shape
        longest = min(self._most_rows, ceil_div(size, n_features))
        workers.over_slices(call, n_rows, int(row_work * n_rows), longest, 1)


def _batch() -> Int64Array:
    return np.empty(traverse.BATCH_SHAPE, np.int64)
