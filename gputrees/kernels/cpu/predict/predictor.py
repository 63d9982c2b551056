"""Choosing the fastest way through a model's trees. All give the same sums, bit for bit."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.sparse import issparse

from gputrees.kernels.cpu.predict import raw_tops, row_blocks, shallow_trees, sparse, traverse
from gputrees.kernels.cpu.predict.batch import new_batch
from gputrees.kernels.cpu.predict.conversion import NO_RAW_PLAN, STEP, ConvertedTrees, Converter
from gputrees.kernels.cpu.predict.rows import Rows, rows_of
from gputrees.kernels.cpu.predict.traverse import AT_THE_ROOTS, BATCH_ROWS, Starts
from gputrees.kernels.cpu.processor import cache_sizes
from gputrees.kernels.cpu.simd.byte_vector import BLOCK_ROWS
from gputrees.kernels.host.memory import aligned, read_only
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.layout.arrays import Array, BoolArray, Float64Array, Int64Array, ceil_div
from gputrees.kernels.layout.trees import Trees

# In nanoseconds, as the costs in `conversion`.
_DENSIFYING_VALUE, _DEFAULT_PATH_SPLIT = 0.3, 15
_UNIT_OF_WORK, _WORTH_THREADS = 6, 1_200_000
_UNNOTICED = 20_000_000  # a wait for Ctrl-C; longer work leaves the calling thread free to see it

_PART_VALUES = 1 << 22  # that a thread converts at a time
_VALUES_IN_CACHE_LINE = 16
NO_ROWS_SKIPPED = np.empty((0, 0), bool)

PartFunction = Callable[[slice, Rows], None]  # takes some rows, and their dense values


class Predictor:
    """Traverses the trees as they were fitted, but for the tops that repay converting.

    A table may be SciPy's canonical CSR, or anything whose slices of rows are arrays.
    """

    def __init__(self, trees: Trees) -> None:
        self.trees, self.n_trees = Trees(*map(read_only, trees)), len(trees.offsets) - 1
        self.converter = Converter(self.trees)
        self._default_paths_cost = _DEFAULT_PATH_SPLIT * float(len(trees.splits))  # not yet repaid
        self._n_features = 0  # known from the first table
        # Enough rows to repay reading each tree, but few enough that Ctrl-C is soon seen.
        self._most_rows = min(max((1 << 23) // self.n_trees, 1024), 1 << 16)

    @cached_property
    def _default_paths(self) -> sparse.DefaultPaths:
        return sparse.find_default_paths(self.trees, self._n_features)

    @cached_property
    def _counted_steps(self) -> float:
        return sparse.count_steps(self.trees)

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
        converter, shape = self.converter, values.shape
        raw = converter.raw_plan(shape, values.dtype.itemsize) if skip is None else NO_RAW_PLAN
        converted = converter.converted_for(shape, workers, raw)
        if raw.saving and not converted:

            def add_raw(part: slice, rows: Rows) -> None:
                block = raw_tops.new_raw_block(rows.n_rows, shape[1], values.dtype)
                raw_tops.add_predictions(
                    self.trees, rows, raw.least_fraction, hard_vote, block, totals[part]
                )

            cost = n_rows * (converter.traversal_cost - raw.saving)
            return self._over_parts(add_raw, values, cost, workers, _PART_VALUES)
        is_plain_sum = skip is None and not hard_vote
        if converted and is_plain_sum and (shallow := converted.shallow_trees(n_columns)):

            def add_shallow(part: slice, rows: Rows) -> None:
                block = converted.new_row_block(values.dtype)
                sums = shallow_trees.new_block_sums(shallow, n_columns)
                shallow_trees.add_shallow_trees(shallow, rows, block, sums, totals[part])

            cost = converted.cost(n_rows) + n_rows * self.n_trees * shallow.values.shape[1] / 8
            return self._over_parts(add_shallow, values, cost, workers, _PART_VALUES)

        def add_by_traversal(part: slice, rows: Rows) -> None:
            skipped = NO_ROWS_SKIPPED if skip is None else np.ascontiguousarray(skip[:, part], bool)
            starts, batch = self._starts(converted, rows), new_batch(BATCH_ROWS)
            traverse.add_predictions(
                self.trees, rows, starts, hard_vote, skipped, batch, totals[part]
            )

        return self._traverse_parts(add_by_traversal, values, workers)

    def find_leaves(self, values: Array, workers: Workers) -> Int64Array:
        """[row, tree]: the depth-first number of the row's leaf."""
        n_rows = values.shape[0]
        if work := self._default_paths_work(values):
            leaves = np.empty((n_rows, self.n_trees), np.int64)
            self._follow_default_paths(values, False, np.empty((n_rows, 0)), leaves, work, workers)
            return leaves
        by_tree = np.empty((self.n_trees, n_rows), np.int64)
        converted = self.converter.converted_for(values.shape, workers)

        def find(part: slice, rows: Rows) -> None:
            found = np.empty((self.n_trees, rows.n_rows), np.int64)
            starts = self._starts(converted, rows)
            traverse.find_leaves(self.trees, rows, starts, new_batch(BATCH_ROWS), found)
            by_tree[:, part] = found

        self._traverse_parts(find, values, workers)
        return by_tree.T

    def _starts(self, converted: ConvertedTrees | None, rows: Rows) -> Starts:
        """Where the rows leave the tops, if there are any."""
        if converted is None:
            return AT_THE_ROOTS
        tests, block = converted.tops.tests, converted.new_row_block(rows.values.dtype)
        taken = aligned((self.n_trees, ceil_div(rows.n_rows, BLOCK_ROWS) * BLOCK_ROWS), np.uint8)
        row_blocks.find_frontier_nodes(tests, rows, block, taken)
        return Starts(converted.tops.frontier, tests.offsets, taken)

    def _default_paths_work(self, values: Array) -> int:
        """What following the default paths would take, or 0 if that is not the best way."""
        trees = self.trees
        if not issparse(values) or len(trees.category_bitsets):
            return 0
        if len(trees.splits) > sparse.MOST_SPLITS:
            return 0
        n_rows, self._n_features = values.shape
        row_cost = self._counted_steps * STEP + self._n_features * _DENSIFYING_VALUE
        self._default_paths_cost -= n_rows * row_cost
        if self._default_paths_cost > 0:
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
            stored = all_rows._replace(starts=all_rows.starts[rows.start : rows.stop + 1])
            outcomes = np.zeros(len(paths.ends), np.int64)
            noted = np.empty(len(paths.deviations), np.int32)
            sparse.follow_default_paths(
                paths, stored, outcomes, noted, hard_vote, totals[rows], leaves[rows]
            )

        work = _work_of(work * STEP, workers)
        workers.over_slices(follow, values.shape[0], work, self._most_rows, 1)

    def _traverse_parts(self, function: PartFunction, values: Array, workers: Workers) -> None:
        """Each tree reads a part again, so keep it in cache, unless the trees are larger."""
        size, steps = _PART_VALUES, self.converter.steps
        if steps > values.shape[1] / _VALUES_IN_CACHE_LINE and not issparse(values):
            cached, block = (
                cache_sizes().level_2 // values.dtype.itemsize,
                BLOCK_ROWS * values.shape[1],
            )
            size = min(max(64 * len(self.trees.splits) // self.n_trees, cached, block), size)
        cost = values.shape[0] * self.converter.traversal_cost
        self._over_parts(function, values, cost, workers, size)

    def _over_parts(
        self, function: PartFunction, values: Array, cost: float, workers: Workers, size: int
    ) -> None:
        """Call `function` on dense parts of at most about `size` values, in whole blocks."""
        n_rows, n_features = values.shape
        longest = min(self._most_rows, ceil_div(size, n_features))
        work = _work_of(cost, workers)
        is_long = n_rows > longest or (work and n_rows > 2 * BLOCK_ROWS * workers.count)
        unit = BLOCK_ROWS if is_long and longest >= BLOCK_ROWS else 1

        def call(units: slice) -> None:
            part = slice(units.start * unit, min(units.stop * unit, n_rows))
            table = values[part]
            function(part, rows_of(table.toarray() if issparse(table) else table))

        n_units, is_brief = ceil_div(n_rows, unit), cost < _UNNOTICED
        workers.over_slices(call, n_units, work, longest // unit, each=1, is_brief=is_brief)


def _work_of(cost: float, workers: Workers) -> int:
    """As `Workers` counts it, or 0 if the calling thread should do it all."""
    if cost < _WORTH_THREADS or (cost < _UNNOTICED and workers.count == 1):
        return 0
    return int(cost / _UNIT_OF_WORK)
