"""A GPU's `Shard`: some of a table's rows, in a round that a cluster grows a level at a time."""

import cupy as cp
import numpy as np

from gputrees.kernels.cuda.boosting.feature_groups import cells_of_bins
from gputrees.kernels.cuda.boosting.partition import pack_split
from gputrees.kernels.cuda.boosting.rows import CudaRows
from gputrees.kernels.cuda.boosting.state import MAX_STEP_SPLITS, NOT_LISTED, TREE_STATE, Splits
from gputrees.kernels.cuda.boosting.workspace import CELL_BYTES, new_row_state
from gputrees.kernels.cuda.memory import free_bytes, overwrite_records
from gputrees.kernels.cuda.transfers import copy_to_host
from gputrees.kernels.layout.arrays import Float64Array, Histogram, Int64Array
from gputrees.kernels.layout.boosting import CATEGORICAL_GAP, BoostingContext, LossInputs
from gputrees.kernels.layout.level_wise import LevelSplits


class CudaShard(CudaRows):
    """The host chooses the splits. The kernels that move rows and add them up are a booster's."""

    def __init__(self, boost: BoostingContext, scores: LossInputs) -> None:
        super().__init__(boost, scores)
        self._use_rows(new_row_state(boost.newton.n_trees, self._n_rows))
        self._cells = cp.asarray(
            cells_of_bins(self._groups, self._on_host.forest.bin_edges.offsets)
        )
        self._n_nodes = np.ones(self._n_trees, np.int64)  # [tree]
        self._level = np.zeros(self._n_trees, np.int64)  # the number of each node within its tree

    def compute_gradients(self) -> Float64Array:
        """[tree, gradient or hessian]: the largest magnitudes, at the present scores."""
        self._start_at(range(1))
        self._rows.gradient_bounds.fill(0)
        self._launch_gradients()
        return copy_to_host(self._rows.gradient_bounds)

    def start_round(self, gradient_bounds: Float64Array, round_: int) -> Histogram:
        """Quantize and sample the rows, and return the histogram of each tree's root."""
        self._start_at(range(round_, round_ + 1))
        self._rows.gradient_bounds[:] = cp.asarray(gradient_bounds)
        self._n_nodes, self._level = np.ones_like(self._n_nodes), np.zeros_like(self._n_nodes)
        self._launch_quantizing()
        self._launch_planning()
        return self._build_histograms(np.arange(self._n_trees), np.zeros(self._n_trees, np.int64))

    def split_nodes(self, splits: LevelSplits) -> Histogram:
        """Pass rows to the next level, and return the histogram of each smaller child."""
        numbers = np.arange(len(splits.trees)) - np.searchsorted(splits.trees, splits.trees)
        split_bytes = 2 * self._n_trees * CELL_BYTES * self._n_cells
        step_splits = min(max(free_bytes() // 4 // split_bytes, 1), MAX_STEP_SPLITS)
        steps, pairs = np.divmod(numbers, step_splits)
        left_children = self._n_nodes[splits.trees] + 2 * numbers
        histograms = np.empty((len(numbers), len(self._cells), 3), np.int64)
        for step in range(steps.max() + 1):
            chosen = steps == step
            some = splits.take(chosen)
            new_nodes = 2 * pairs[chosen] + some.smaller_sides
            self._move_rows(some, left_children[chosen], new_nodes)
            histograms[chosen] = self._build_histograms(some.trees, new_nodes)
        self._level = np.c_[left_children, left_children + 1].ravel()
        return histograms

    def _move_rows(
        self, splits: LevelSplits, left_children: Int64Array, listed: Int64Array
    ) -> None:
        """Make one step, and list the rows of the new nodes that are `listed`."""
        parents = splits.trees, self._level[splits.parents]
        states = np.zeros(self._n_trees, TREE_STATE)
        states["first_new"] = self._n_nodes
        self._n_nodes += 2 * np.bincount(splits.trees, minlength=self._n_trees)
        states["n_nodes"] = self._n_nodes
        packed = np.zeros((self._n_trees, self._n_nodes.max()), np.int64)
        is_categorical = (splits.nodes["gap"] == CATEGORICAL_GAP).astype(np.int64)
        packed[parents] = pack_split(left_children, is_categorical, splits.nodes["key"])
        bitsets = np.zeros((*packed.shape, splits.category_bitsets.shape[1]), np.int64)
        bitsets[parents] = splits.category_bitsets
        cursors = np.full(self._rows.cursors.shape, NOT_LISTED, np.int32)
        cursors[splits.trees, listed] = 0
        overwrite_records(self._rows.states, states)
        self._rows.cursors[:] = cp.asarray(cursors)
        on_device = Splits(cp.asarray(packed), cp.asarray(bitsets))
        self._launch_moving(on_device, only_count=True)  # the nodes count the rows of all shards
        self._launch_planning()
        self._launch_moving(on_device)

    def _build_histograms(self, trees: Int64Array, new_nodes: Int64Array) -> Histogram:
        """[node, bin, gradient, hessian or count] of those new nodes, on the host."""
        pool = cp.zeros((self._n_trees, int(new_nodes.max()) + 1, 3, self._n_cells), np.int64)
        self._launch_building(pool)
        built = pool[cp.asarray(trees), cp.asarray(new_nodes)]
        return copy_to_host(built.take(self._cells, axis=2)).transpose(0, 2, 1)
