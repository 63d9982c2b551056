"""The CPU's `BoostingBuilder`."""

from concurrent.futures import Future

import numpy as np

from gputrees.kernels.cpu.boosting.barrier import new_barrier
from gputrees.kernels.cpu.boosting.feature_bundles import (
    bundle_features,
    bundle_sparse_features,
    for_another_tree,
)
from gputrees.kernels.cpu.boosting.gradients import CpuLosses
from gputrees.kernels.cpu.boosting.leaf_wise import LEADER, run_thread
from gputrees.kernels.cpu.boosting.workspace import new_round_context
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.interrupts import holding_interrupts
from gputrees.kernels.layout.boosting import BoostingContext, LossInputs
from gputrees.kernels.layout.trees import Tree

_VALUES_PER_THREAD = 20_000  # rows x bundles x trees of a round


class CpuBoostingBuilder(CpuLosses):
    """With enough trees in a round, each thread grows whole ones. Otherwise all share each tree."""

    def __init__(
        self, boost: BoostingContext, scores: LossInputs, updates_scores: bool, workers: Workers
    ) -> None:
        super().__init__(boost, scores, workers)
        self.updates_scores, n_trees = updates_scores, boost.newton.n_trees
        n_bins = np.diff(boost.forest.bin_edges.offsets)
        binned, min_samples_leaf = boost.forest.binned, boost.forest.params.min_samples_leaf
        if binned.sparse is not None and not binned.by_row.size:
            bundles = bundle_sparse_features(binned.sparse, n_bins, min_samples_leaf)
        else:
            bundles = bundle_features(binned, n_bins, workers)
        n_values = scores.n_rows * len(bundles.n_bins) * n_trees
        n_threads = max(min(workers.count, n_values // _VALUES_PER_THREAD), 1)
        grows_whole_trees = n_trees % n_threads == 0 or n_trees >= 3 * n_threads
        n_groups, self._n_parts = (n_threads, 1) if grows_whole_trees else (1, n_threads)
        self._groups = [
            new_round_context(
                self._boost,
                scores,
                for_another_tree(bundles),
                updates_scores,
                self._n_parts,
                workers.stop,
            )
            for _ in range(n_groups)
        ]
        self._claims = new_barrier(n_trees, workers.stop)  # on the trees of a round
        self._worker_loops: dict[int, Future] = {}  # by part; they outlast a round

    def grow_round(self, round_: int) -> list[Tree]:
        """Grow one tree for each output column, at the present scores."""
        self._update_log_sum_exp(self._scores)
        first_group, *other_groups = self._groups
        arguments = (round_ * self._boost.newton.n_trees, self._claims)
        workers = self._workers
        if self._n_parts > 1:
            with holding_interrupts():  # `done` takes a lock
                for part in range(1, self._n_parts):
                    if part not in self._worker_loops or self._worker_loops[part].done():
                        self._worker_loops[part] = workers.submit(
                            run_thread, first_group, part, *arguments
                        )
        leaders = [workers.submit(run_thread, group, LEADER, *arguments) for group in other_groups]
        by_column = dict(run_thread(first_group, LEADER, *arguments))
        for leader in leaders:
            if not workers.cancel(leader):  # one that has not started would find every tree claimed
                by_column.update(workers.wait(leader))
        return [Tree(*by_column[column]) for column in sorted(by_column)]
