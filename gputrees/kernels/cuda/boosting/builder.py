"""A GPU's `BoostingBuilder`. The device makes every decision, and the host collects the trees.

One CUDA graph starts a batch of trees, takes some steps, and finishes the batch. Each kernel reads
from device memory what there is to do, and returns at once if there is nothing. So a replay of the
graph carries on wherever the last one stopped, and the host can queue many without looking. It
looks when it expects its rounds to be done, and then either queues more or returns.
"""

import math
from typing import Any

import cupy as cp
import numpy as np

from gputrees.kernels.cuda.boosting import finish, growth, histogram, split_search
from gputrees.kernels.cuda.boosting.rows import CudaRows
from gputrees.kernels.cuda.boosting.state import IDLE, NEEDS_NODES, NEEDS_NOTHING
from gputrees.kernels.cuda.boosting.workspace import (
    TreeArrays,
    copy_growing_trees,
    new_loss_sums,
    new_tree_arrays,
    new_workspace,
    samples_features,
)
from gputrees.kernels.cuda.compiler import THREADS, as_argument, capture_graph
from gputrees.kernels.cuda.memory import download_records, overwrite_records
from gputrees.kernels.cuda.transfers import copy_to_host
from gputrees.kernels.cuda.warp import LANES
from gputrees.kernels.host.boosted_tree import compact_trees
from gputrees.kernels.layout.arrays import Float64Array, Record, ceil_div
from gputrees.kernels.layout.boosting import BoostingContext, LossInputs
from gputrees.kernels.layout.level_wise import FinishedTrees, ScoredRows
from gputrees.kernels.layout.trees import Tree

_FIRST_STEPS, _MAX_STEPS = 12, 96  # of a graph
_MAX_REPLAYS = 3  # for a batch, on average; beyond that the graph is made longer


class CudaBoostingBuilder(CudaRows):
    """Grows rounds by replaying a graph."""

    rounds_per_call = 16

    def __init__(self, boost: BoostingContext, scores: LossInputs, updates_scores: bool) -> None:
        super().__init__(boost, scores)
        self.updates_scores, self._n_columns = updates_scores, boost.newton.n_trees
        self._n_stored = self.rounds_per_call * self._n_columns
        workspace = new_workspace(self._on_host, self._n_rows, self._groups, self._n_stored)
        self._use_rows(workspace.rows)
        self._trees, self._max_nodes = workspace.trees, workspace.shape.n_nodes
        self._n_histograms, pool = workspace.shape.n_histograms, workspace.histograms.pool
        self._search = as_argument(workspace.search)
        self._histograms = as_argument(workspace.histograms)
        self._flat_pool = as_argument(pool.reshape(self._n_trees, -1, 3 * self._n_cells))
        self._ended_round = as_argument(cp.empty(1, np.int64))
        self._training = [ScoredRows(None, scores)] if updates_scores else []

        self._graph: Any = None  # it is captured again when any of the next three changes
        self._datasets: list[ScoredRows] = []  # whose scores it updates
        self._loss_sums: list[Float64Array] = []  # of each, if it also sums their losses
        params = boost.forest.params
        self._n_steps = min(params.max_depth, _FIRST_STEPS)
        if params.max_leaves:
            self._n_steps = min(self._n_steps, params.max_leaves - 1)
        self._replays_per_batch = 1.0

    def grow_round(self, round_: int) -> list[Tree]:
        """The trees of one round. They are added to the training scores if `updates_scores`."""
        return self.grow_rounds(range(round_, round_ + 1), self._training, False)[0]

    def grow_rounds(
        self, rounds: range, datasets: list[ScoredRows], sums_losses: bool
    ) -> tuple[list[Tree], list[Float64Array]]:
        """Grow up to `rounds_per_call` rounds, and add them to the scores of `datasets`.

        The first dataset is the training rows. Returns the trees and, if asked, the partial sums of
        each dataset's loss after each round.
        """
        if datasets is not self._datasets or sums_losses != bool(self._loss_sums):
            watched = datasets if sums_losses else ()
            self._loss_sums = [new_loss_sums(self.rounds_per_call, rows.scores) for rows in watched]
            self._datasets, self._graph = datasets, None
        self._start_at(rounds)
        trees: list[Tree] = []
        while True:
            progress = self._replay(len(rounds) * self._n_columns - len(trees))
            trees += self._collect_trees(progress, first_column=len(trees) % self._n_columns)
            if progress["phase"] == IDLE:
                break
            self._make_room(progress)
        while self._replays_per_batch > _MAX_REPLAYS and self._n_steps < _MAX_STEPS:
            self._n_steps, self._graph = 2 * self._n_steps, None
            self._replays_per_batch /= 2
        return trees, [copy_to_host(sums[: len(rounds)]) for sums in self._loss_sums]

    def _replay(self, n_trees: int) -> Record:
        """Replay the graph until `n_trees` are stored, or something runs short; return PROGRESS."""
        if self._graph is None:
            self._graph = capture_graph(self._launch_batch)
        batches_per_tree = ceil_div(self._n_columns, self._n_trees) / self._n_columns
        n_stored = 0
        while True:
            n_batches = (n_trees - n_stored) * batches_per_tree
            for _ in range(math.ceil(n_batches * self._replays_per_batch)):
                self._graph.launch()
            progress = download_records(self._progress, 1)[0]
            if progress["needs"] != NEEDS_NOTHING:
                return progress
            # The next batches are taken to be like these. If none has ended, the estimate doubles.
            n_stored = int(progress["n_stored_trees"])
            self._replays_per_batch = progress["n_replays"] / max(n_stored * batches_per_tree, 0.5)
            if progress["phase"] == IDLE:
                return progress

    def _make_room(self, progress: Record) -> None:
        """Empty the store, whose trees were just collected, and lengthen the trees if they ask."""
        if progress["needs"] == NEEDS_NODES:
            self._max_nodes *= 4
            longer = new_tree_arrays(self._on_host, self._n_trees, self._max_nodes, self._n_stored)
            copy_growing_trees(self._trees, longer)
            self._trees, self._graph = longer, None
        progress["needs"] = NEEDS_NOTHING
        progress["n_replays"] = progress["n_stored_trees"] = progress["n_stored_nodes"] = 0
        overwrite_records(self._progress, np.array([progress]))

    def _collect_trees(self, progress: Record, first_column: int) -> list[Tree]:
        n_trees, n_nodes = int(progress["n_stored_trees"]), int(progress["n_stored_nodes"])
        stored = self._trees.finished
        finished = FinishedTrees(
            copy_to_host(stored.node_ranges[:n_trees]),
            copy_to_host(stored.gradient_bounds[:n_trees]),
            download_records(stored.nodes, n_nodes),
            copy_to_host(stored.category_bitsets[:n_nodes]),
        )
        return compact_trees(self._on_host, finished, first_column)

    def _launch_batch(self) -> None:
        trees, per_tree = as_argument(self._trees), (1, self._n_trees)
        self._launch_gradients()
        self._launch_quantizing()
        growth.create_roots.launch(
            per_tree,
            self._progress,
            self._boost,
            self._row_views,
            trees.nodes,
            trees.splits,
            self._search,
        )
        for _ in range(self._n_steps):
            self._launch_histograms(trees)
            self._launch_search(trees)
            growth.split_nodes.launch(
                per_tree,
                self._boost,
                self._row_views,
                trees.nodes,
                trees.splits,
                self._search,
                self._n_histograms,
            )
        self._launch_finishing(trees)

    def _launch_histograms(self, trees: TreeArrays) -> None:
        arguments = (self._row_views.states, self._search.sources, self._flat_pool)
        grid = self._grid(self._n_histograms * 3 * self._n_cells, histogram.CHUNK_WORDS)
        self._launch_planning()
        self._launch_moving(trees.splits)
        histogram.clear_histograms.launch(grid, *arguments)
        self._launch_building(self._histograms.pool)
        histogram.subtract_histograms.launch(grid, *arguments)

    def _launch_search(self, trees: TreeArrays) -> None:
        boost, states = self._boost, self._row_views.states
        search, histograms = self._search, self._histograms
        n_new, block_warps = self._n_histograms, THREADS // LANES
        if samples_features(self._on_host):
            growth.sample_node_features.launch(
                self._grid(n_new, block_warps), boost, states, trees.nodes, search
            )
        if n_categorical := histograms.rankings.features.size:
            split_search.rank_categories.launch(
                self._grid(n_new * n_categorical, 1), boost, states, trees.nodes, search, histograms
            )
        grid = self._grid(n_new * len(self._groups.log_widths), 1, resident_blocks=4)
        split_search.scan_histograms.launch(
            grid, boost, self._row_views, trees.nodes, search, histograms
        )
        split_search.record_splits.launch(
            self._grid(n_new, 1), boost, states, trees.nodes, trees.splits, search, histograms
        )
        if max_leaves := boost.forest.params.max_leaves:
            growth.rank_splits.launch(
                self._grid(self._max_nodes, block_warps), max_leaves, states, trees.nodes
            )

    def _launch_finishing(self, trees: TreeArrays) -> None:
        progress, rows = self._progress, self._row_views
        finish.check_batch.launch(
            1,
            progress,
            self._n_columns,
            rows.states,
            self._max_nodes,
            trees.finished,
            self._ended_round,
        )
        finish.finish_trees.launch(
            (1, self._n_trees),
            progress,
            self._boost,
            rows.gradient_bounds,
            trees.nodes,
            trees.predictions,
            trees.finished,
        )
        for index, (features, scores) in enumerate(self._datasets):
            is_training, grid = index == 0, self._grid(scores.n_rows, THREADS)
            if is_training:
                finish.add_to_sampled_rows.launch(
                    grid,
                    progress,
                    self._boost.forest.params,
                    self._table,
                    trees.splits,
                    rows.nodes,
                    trees.predictions.values,
                    scores.raw,
                )
            if features is not None:
                finish.add_to_other_rows.launch(
                    grid, progress, trees.predictions, rows.nodes, is_training, features, scores.raw
                )
            if is_training or self._loss_sums:
                self._launch_log_sum_exp(self._ended_round, scores)
            if self._loss_sums:
                self._launch_losses(self._ended_round, scores, self._loss_sums[index])
        finish.start_next_batch.launch(1, progress, self._n_columns, rows)
