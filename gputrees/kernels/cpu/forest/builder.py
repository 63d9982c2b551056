"""A batch of trees growing on the CPU."""

import numpy as np

from gputrees.kernels.cpu.forest import grow
from gputrees.kernels.cpu.forest.arenas import new_arena, with_optional_parts
from gputrees.kernels.cpu.forest.bootstrap import start_trees
from gputrees.kernels.cpu.forest.compaction import compact
from gputrees.kernels.cpu.forest.scratch import Scratch, new_scratch, uses_general_search
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.layout.arrays import Array, ceil_div
from gputrees.kernels.layout.forest import NODE, Arena, ForestContext, rows_per_tree
from gputrees.kernels.layout.trees import Trees

_LEAST_SHARED_CELLS = 100_000  # rows x features of a node that threads search together


class CpuForestBuilder:
    BYTES_PER_SLOT = 100  # in the arena and in scratch
    _has_few_nodes = False

    def __init__(
        self, context: ForestContext, trees: range, weights: Array, workers: Workers
    ) -> None:
        self._given, self._workers, self._n_trees = context, workers, len(trees)
        self._slots = rows_per_tree(context.sampling)
        self._arena = self._reused_arena()
        # Planting needs none of the optional parts, so one compiled kernel serves every task.
        plain = context._replace(
            binned=context.binned._replace(nonzeros=None),
            categories=None,
            outputs=None,
            monotonic_cst=None,
        )
        planting = (plain, self._arena, trees.start)
        self._context_arguments = (
            _for_general_search(context) if uses_general_search(context) else context
        )
        self._arena = with_optional_parts(self._arena, context, len(trees), self._slots)
        self._subtree_rows = self._largest_subtree()
        self._opened = np.empty(len(trees), NODE)
        self._small = self._large = self._opened[:0]

        def start_some(part: slice) -> None:
            given = weights is not None
            counts = weights if given else self._room_for_counts(part)
            start_trees(
                *planting, (part.start, part.stop, self._slots), counts, given, self._opened
            )

        workers.over_slices(start_some, len(trees), len(trees) * context.sampling.n_rows)

    def open_level(self) -> bool:
        nodes, self._opened = self._opened, self._opened[:0]
        if self._workers.stop[0] or not len(nodes):
            return False
        self._small, self._large = nodes, nodes[:0]
        if self._subtree_rows < self._slots:
            small = nodes["stop"] - nodes["start"] <= self._subtree_rows
            self._small, self._large = nodes[small], nodes[~small]
        return True

    def open_nodes(self) -> Array:
        return np.concatenate([self._small, self._large])

    def set_min_path_gain(self, min_path_gain: Array) -> None:
        self._arena.min_path_gain[:] = min_path_gain

    def grow_small_nodes(self) -> None:
        nodes, typical_depth = self._small, 10
        if len(nodes):
            work = typical_depth * self._work(nodes)
            self._workers.over_slices(
                lambda part: self._grow_subtrees(nodes[part]), len(nodes), work
            )

    def find_splits(self) -> Array:
        nodes, workers = self._large, self._workers
        if not len(nodes):
            return np.empty(0, np.int64)
        # Threads share out features first: the nodes of a level can be very unequal.
        n_leaf_values = min(workers.count, ceil_div(self._context_arguments.params.max_features, 2))
        if (
            self._context_arguments.params.use_gain_ratio
        ):  # its choice needs all the features' gains
            n_leaf_values = 1
        n_parts = min(len(nodes), ceil_div(workers.count, n_leaf_values))
        keys = np.empty((n_leaf_values, len(nodes)), np.int64)

        def choose(job: tuple[int, ...]) -> None:
            share, index = job
            part = slice(len(nodes) * index // n_parts, len(nodes) * (index + 1) // n_parts)
            grow.find_splits(
                *self._context(), nodes[part], (share, n_leaf_values), keys[share, part]
            )

        list(workers.map(choose, np.ndindex(n_leaf_values, n_parts), self._work(nodes)))
        return keys.max(axis=0)

    def partition(self, choices: Array) -> None:
        nodes = self._large

        def settle(part: slice) -> Array:
            opened = np.empty(2 * len(nodes[part]), NODE)
            context = self._context()
            return opened[: grow.settle_nodes(*context, nodes[part], choices[part], opened)]

        if len(nodes):
            parts = self._workers.over_slices(settle, len(nodes), self._work(nodes))
            self._opened = np.concatenate(parts)

    def compact(self) -> Trees:
        if self._workers.stop[0]:
            raise InterruptedError("the trees were abandoned before they were complete")
        return compact(self._context_arguments, self._arena, self._n_trees, self._slots)

    def leaf_rows(self) -> Array:
        return self._arena.samples[0, : self._n_trees * self._slots].reshape(self._n_trees, -1)

    def prune_to_max_leaves(self, leaves: Array) -> None:
        self._arena.used[0, leaves["start"]] = 1
        self._opened, self._subtree_rows = leaves, self._slots

    def _room_for_counts(self, trees: slice) -> Array:
        """The second buffer of targets is free until the first split."""
        sampling = self._context_arguments.sampling
        n_counts = sampling.n_rows * bool(sampling.n_draws)
        spare = self._arena.targets[1, trees.start * self._slots : trees.stop * self._slots]
        counts = spare.view(np.uint32)[:n_counts]
        return (counts if len(counts) == n_counts else np.empty(n_counts, np.uint32))[None]

    def _grow_subtrees(self, nodes: Array) -> None:
        grow.grow_subtrees(*self._context(), nodes)

    def _work(self, nodes: Array) -> int:
        return (
            int((nodes["stop"] - nodes["start"]).sum())
            * self._context_arguments.params.max_features
        )

    def _largest_subtree(self) -> int:
        """The most rows of a node that one thread finishes in one call."""
        params, rows = self._context_arguments.params, self._slots
        if self._workers.count > 1:
            balanced = self._n_trees * rows // (8 * self._workers.count)
            rows = max(balanced, _LEAST_SHARED_CELLS // params.max_features)
        if params.max_leaves:  # floors rise between levels, and spare most of the tree
            rows = min(rows, self._slots // (8 * params.max_leaves))
        return rows

    def _context(self) -> tuple[ForestContext, Arena, Scratch]:
        return self._context_arguments, self._arena, self._scratch()

    def _scratch(self) -> Scratch:
        local = self._workers.local
        if getattr(local, "scratch_key", None) is not self._given:
            local.scratch = new_scratch(self._context_arguments, self._workers.stop)
            local.scratch_key = self._given
        return local.scratch

    def _reused_arena(self) -> Arena:
        """This thread's last arena, if large enough: fresh pages cost more than a small tree."""
        local, n_slots = self._workers.local, self._n_trees * self._slots
        arena = getattr(local, "arena", None)
        if arena is None or len(arena.splits) < n_slots:
            arena = local.arena = new_arena(n_slots, self._has_few_nodes)
        return arena._replace(min_path_gain=np.zeros(self._n_trees))


def _for_general_search(context: ForestContext) -> ForestContext:
    monotonic_cst = (
        np.empty(0, np.int64) if context.monotonic_cst is None else context.monotonic_cst
    )
    return context._replace(
        binned=context.binned._replace(nonzeros=None), monotonic_cst=monotonic_cst
    )
