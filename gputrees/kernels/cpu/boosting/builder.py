"""The CPU's `BoostingBuilder`."""

import itertools
from functools import cached_property
from typing import Any

import numpy as np

from gputrees.kernels.cpu.boosting.feature_bundles import (
    bundle_features,
    bundle_sparse_features,
    for_another_tree,
)
from gputrees.kernels.cpu.boosting.losses import CpuLosses, new_loss_sums
from gputrees.kernels.cpu.boosting.tasks import (
    LEADER,
    Tasks,
    are_all_taken,
    new_tasks,
    run_thread,
    with_more_room,
)
from gputrees.kernels.cpu.boosting.unsampled_rows import NO_VALUES, RawValues, raw_values_of
from gputrees.kernels.cpu.boosting.workspace import RoundContext, new_round_context
from gputrees.kernels.cpu.predict.predictor import Predictor
from gputrees.kernels.host.boosted_tree import compact_trees, leaf_numbers
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.layout.arrays import Float64Array, Int64Array, ceil_div
from gputrees.kernels.layout.boosting import SOFTMAX, BoostingContext, LossInputs, RowLeaves
from gputrees.kernels.layout.level_wise import FinishedTrees, ScoredRows
from gputrees.kernels.layout.trees import Tree, join_in_own_columns, join_trees

_VALUES_PER_THREAD = 20_000  # rows x bundles x trees of a round
_SPEEDUP_EXPONENT = 0.77  # n threads grow one tree about n ** this times as fast as one

# Ctrl-C and the progress bar wait for a call, so it is sized to last about a tenth of a second.
_NANOSECONDS_PER_CALL, _MOST_ROUNDS_PER_CALL = 100_000_000, 256
_ROW_NANOSECONDS = 8  # for a tree, besides one for each bundle
_MOST_KEPT_LEAVES = 1 << 21  # rows x trees, of a dataset whose loss is summed after each round


class CpuBoostingBuilder(CpuLosses):
    """Threads form groups, and each group grows one tree at a time."""

    def __init__(
        self, boost: BoostingContext, scores: LossInputs, updates_scores: bool, workers: Workers
    ) -> None:
        super().__init__(boost, scores, workers)
        self.updates_scores, self._n_trees = updates_scores, boost.newton.n_trees
        n_bins = np.diff(boost.forest.bin_edges.offsets)
        binned, min_samples_leaf = boost.forest.binned, boost.forest.params.min_samples_leaf
        if binned.sparse is not None and not binned.by_row.size:
            bundles = bundle_sparse_features(binned.sparse, n_bins, min_samples_leaf)
        else:
            bundles = bundle_features(binned, n_bins, workers)
        n_values = scores.n_rows * len(bundles.n_bins) * self._n_trees
        n_threads = max(min(workers.count, n_values // _VALUES_PER_THREAD), 1)
        n_groups = count_groups(self._n_trees, n_threads)
        self._n_parts = n_threads // n_groups
        self._stop = aligned(1, np.uint8)  # ends the workers of every group
        self._groups = [
            new_round_context(
                self._boost, scores, for_another_tree(bundles), self._n_parts, self._stop
            )
            for _ in range(n_groups)
        ]
        round_nanoseconds = self._n_trees * _tree_nanoseconds(self._groups[0]) // n_threads
        self.rounds_per_call = min(
            ceil_div(_NANOSECONDS_PER_CALL, max(round_nanoseconds, 1)), _MOST_ROUNDS_PER_CALL
        )

    def grow_round(self, round_: int) -> list[Tree]:
        """Grow one tree for each output column, at the present scores."""
        return self._grow(range(round_, round_ + 1), self.updates_scores, NO_VALUES, False)[0]

    def grow_round_with_leaves(self, round_: int) -> tuple[list[Tree], list[RowLeaves]]:
        """As `LeafListingBuilder`. The next call overwrites the leaves."""
        rounds, no_sums = range(round_, round_ + 1), new_loss_sums(0, self._scores)
        finished = self._run(rounds, no_sums, updates_scores=True, leaf_nodes=self._leaf_nodes)
        leaves = [
            RowLeaves(nodes, leaf_numbers(finished.nodes[start:stop]))
            for nodes, (start, stop) in zip(self._leaf_nodes, finished.node_ranges, strict=True)
        ]
        return compact_trees(self._boost, finished, 0), leaves

    @cached_property
    def _leaf_nodes(self) -> Int64Array:
        return np.empty((self._n_trees, self._scores.n_rows), np.int64)

    def grow_rounds(
        self, rounds: range, datasets: list[ScoredRows], sums_losses: bool
    ) -> tuple[list[Tree], list[Float64Array]]:
        """As `MultiRoundBuilder`. The datasets' features are any table that a `Predictor` takes."""
        training, *others = datasets
        values = NO_VALUES if training.features is None else raw_values_of(training.features)
        if values is not None and not self._boost.newton.ccp_gain:
            trees, training_sums = self._grow(rounds, True, values, sums_losses)
        else:  # each round's trees must be finished before the rows can go down them
            trees, each_round = [], []
            for round_ in rounds:
                trees += self._grow(range(round_, round_ + 1), False, NO_VALUES, False)[0]
                each_round.append(self._add_rounds(trees[-self._n_trees :], training, sums_losses))
            training_sums = np.concatenate(each_round)
        sums = [training_sums, *(self._add_rounds(trees, other, sums_losses) for other in others)]
        return trees, sums if sums_losses else []

    def _grow(
        self, rounds: range, updates_scores: bool, values: RawValues, sums_losses: bool
    ) -> tuple[list[Tree], Float64Array]:
        """The rounds' trees and, if asked, the training rows' partial losses after each round."""
        sums = new_loss_sums(len(rounds) if sums_losses else 0, self._scores)
        finished = self._run(rounds, sums, updates_scores=updates_scores, values=values)
        return compact_trees(self._boost, finished, 0), sums

    def _run(self, rounds: range, loss_sums: Float64Array, **settings: Any) -> FinishedTrees:
        """`settings` are fields of `RoundContext`. Even empty `loss_sums` count the blocks."""
        groups = [group._replace(loss_sums=loss_sums, **settings) for group in self._groups]
        sums_losses = len(loss_sums) > 0
        n_scoring = len(groups) if sums_losses or self._boost.newton.loss == SOFTMAX else 0
        tasks = new_tasks(rounds, self._n_trees, groups, n_scoring, sums_losses)
        self._run_threads(groups, tasks)
        while not are_all_taken(tasks):
            tasks = with_more_room(tasks)
            self._run_threads(groups, tasks)
        return tasks.finished

    def _run_threads(self, groups: list[RoundContext], tasks: Tasks) -> None:
        """A thread that has not started by the end is dropped: the others have done its part."""
        pool, self._stop[0] = self._workers, 0
        parts = itertools.product(groups, range(1, self._n_parts))
        try:
            leaders = pool.start(run_thread, [(group, LEADER, tasks) for group in groups[1:]])
            workers = pool.start(run_thread, [(group, part, tasks) for group, part in parts])
            run_thread(groups[0], LEADER, tasks)
            pool.cancel_or_wait(leaders)
        finally:
            self._stop[0] = 1
        pool.cancel_or_wait(workers)

    def _add_rounds(
        self, trees: list[Tree], dataset: ScoredRows, sums_losses: bool
    ) -> Float64Array:
        """Add trees to a dataset's scores and, if asked, give its partial losses after each round.

        Several rounds are predicted at once, with a column for each tree.
        """
        scores, n_trees = dataset.scores, self._n_trees
        if not sums_losses or len(trees) == n_trees:
            predictor = Predictor(join_trees(trees))
            predictor.add(dataset.features, scores.raw.T, False, None, self._workers)
            return self.partial_losses(scores)[None] if sums_losses else new_loss_sums(0, scores)
        sums, step = [], n_trees * ceil_div(_MOST_KEPT_LEAVES, scores.raw.size)
        for some in (trees[start : start + step] for start in range(0, len(trees), step)):
            joined, leaves = join_in_own_columns(some), np.zeros((scores.n_rows, len(some)))
            Predictor(joined).add(dataset.features, leaves, False, None, self._workers)
            sums.append(self.losses_after_adding(scores, leaves))
        return np.concatenate(sums)


def count_groups(n_trees: int, n_threads: int) -> int:
    """Into how many groups to divide the threads, so that a round of `n_trees` ends soonest."""

    def duration(n_groups: int) -> float:
        return ceil_div(n_trees, n_groups) / (n_threads // n_groups) ** _SPEEDUP_EXPONENT

    return min(range(1, min(n_trees, n_threads) + 1), key=duration)


def _tree_nanoseconds(context: RoundContext) -> int:
    """Roughly, on one core, for the largest tree that the limits allow."""
    bundles, n_nodes = context.bundles, context.tree.nodes.size
    by_rows = context.scores.n_rows * (_ROW_NANOSECONDS + len(bundles.n_bins))
    by_node = int(bundles.n_bins.sum()) // 2 + context.boost.interaction_groups.size
    return by_rows * n_nodes.bit_length() // 6 + by_node * n_nodes
