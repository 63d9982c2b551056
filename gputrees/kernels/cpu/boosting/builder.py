"""The CPU's side of the `Booster` protocol."""

from concurrent.futures import Future

import numpy as np

from gputrees.kernels.cpu.boosting import barrier, gradients
from gputrees.kernels.cpu.boosting.feature_bundles import plan_bundles
from gputrees.kernels.cpu.boosting.leaf_wise import work
from gputrees.kernels.cpu.boosting.workspace import RoundContext, new_memory
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.layout.boosting import BoostingContext, LossInputs
from gputrees.kernels.layout.trees import Tree

_CELLS_PER_THREAD = 20_000  # rows x bundles


class CpuBoostingBuilder(gradients.CpuLosses):
    """With enough trees in a round, each thread grows its own. Otherwise they form one team."""

    def __init__(
        self, boost: BoostingContext, scores: LossInputs, updates_scores: bool, workers: Workers
    ) -> None:
        super().__init__(boost, scores, workers)
        context, self.updates_scores = boost.context, updates_scores
        bundles = plan_bundles(context.binned, np.diff(context.bin_edges.offsets), workers)
        boost = self._boost  # the bundles have what is needed of the codes
        n_cells, n_trees = len(scores.targets) * len(bundles.n_bins), boost.boosting.n_trees
        n_threads = max(min(workers.count, n_cells * n_trees // _CELLS_PER_THREAD), 1)
        apart = n_trees % n_threads == 0 or n_trees >= 3 * n_threads
        self._round_contexts = [
            RoundContext(
                boost,
                scores,
                bundles,
                *new_memory(boost, scores, bundles, 1 if apart else n_threads),
                updates_scores,
            )
            for _ in range(n_threads if apart else 1)
        ]
        self._helpers: dict[int, Future] = {}
        self._turns = barrier.new_counters(n_trees)

    def start_round(self, trees: range) -> "_Round":
        return _Round(self, trees)

    def grow(self, trees: range) -> list[Tree]:
        self.normalize(self._scores)
        round_context, turn = self._round_contexts[0], (trees.start, self._turns)
        for part in range(1, len(round_context.workspace.sums)):
            if part not in self._helpers or self._helpers[part].done():
                self._helpers[part] = self._workers.submit(work, round_context, part, *turn)
        others = [self._workers.submit(work, other, 0, *turn) for other in self._round_contexts[1:]]
        grown = work(round_context, 0, *turn)
        for other in others:
            grown += [] if other.cancel() else other.result()
        return [Tree(*arrays) for _, *arrays in sorted(grown, key=lambda own: own[0])]


class _Round:
    """A `Growth` whose roots count as small nodes: one fused step finishes the trees."""

    def __init__(self, booster: CpuBoostingBuilder, trees: range) -> None:
        self._booster, self._numbers, self._trees = booster, trees, list[Tree]()

    def open_level(self) -> bool:
        return not self._trees

    def grow_small_nodes(self) -> None:
        self._trees = self._booster.grow(self._numbers)

    def find_splits(self) -> None:
        return None

    def partition(self, choices: None) -> None:
        return None

    def finished_trees(self) -> list[Tree]:
        return self._trees
