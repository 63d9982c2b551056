"""The CPU's side of the `ForestBuilder` protocol."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gputrees.kernels.cpu.forest import grow
from gputrees.kernels.cpu.forest.arenas import new_arena, with_optional_parts
from gputrees.kernels.cpu.forest.bootstrap import start_trees
from gputrees.kernels.cpu.forest.compaction import compact
from gputrees.kernels.cpu.forest.scratch import uses_general_search
from gputrees.kernels.cpu.forest.workspace import ForestWorkspace, new_workspace
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.layout.arrays import (
    Float64Array,
    Int64Array,
    RecordArray,
    UInt32Array,
    ceil_div,
)
from gputrees.kernels.layout.forest import NODE, SPLITS, Arena, ForestContext, rows_per_tree
from gputrees.kernels.layout.trees import Trees

Result = TypeVar("Result")

TYPICAL_DEPTH = 10  # for estimates of work
_MIN_LARGE_NODE = 100_000  # rows x features of a node that threads search together


class CpuForestBuilder:
    """A batch of growing trees.

    One thread grows a *small* node to its leaves in one call. *Large* nodes advance a level at a
    time, with threads dividing their features. A single thread mostly takes roots for small.
    """

    BYTES_PER_ROW = 100  # of each tree, in the arena and in scratch
    _has_few_nodes = False

    def __init__(
        self, context: ForestContext, trees: range, weights: UInt32Array | None, workers: Workers
    ) -> None:
        self._context, self._workers, self._n_trees = context, workers, len(trees)
        self._rows_per_tree = rows_per_tree(context.sampling)
        self._kernel_context = _for_kernels(context)
        self._max_small_rows = self._choose_max_small_rows()
        arena = self._reused_arena()
        self._next_level = self._start_trees(arena, trees, weights)
        self._small = self._large = self._next_level[:0]
        self._arena = with_optional_parts(arena, context, len(trees), self._rows_per_tree)

    def open_level(self) -> bool:
        nodes, self._next_level = self._next_level, self._next_level[:0]
        if self._workers.stop[0] or not len(nodes):
            return False
        self._small, self._large = nodes, nodes[:0]
        if self._max_small_rows < self._rows_per_tree:
            is_small = nodes["stop"] - nodes["start"] <= self._max_small_rows
            self._small, self._large = nodes[is_small], nodes[~is_small]
        return True

    def open_nodes(self) -> RecordArray:
        return np.concatenate([self._small, self._large])

    def set_min_path_gain(self, min_path_gain: Float64Array) -> None:
        self._arena.min_path_gain[:] = min_path_gain

    def grow_small_nodes(self) -> None:
        nodes = self._small

        def grow_part(part: slice) -> None:
            self._grow_subtrees(nodes[part])

        if len(nodes):
            self._workers.over_slices(grow_part, len(nodes), TYPICAL_DEPTH * self._work(nodes))

    def find_splits(self) -> Int64Array:
        nodes, workers, params = self._large, self._workers, self._context.params
        if not len(nodes):
            return np.empty(0, np.int64)
        # Threads divide the features first: the nodes of a level can be very unequal.
        n_feature_parts = min(workers.count, ceil_div(params.max_features, 2))
        if params.use_gain_ratio:  # its choice needs the gains of all the features
            n_feature_parts = 1
        n_node_parts = min(len(nodes), ceil_div(workers.count, n_feature_parts))
        bounds = [len(nodes) * part // n_node_parts for part in range(n_node_parts + 1)]
        keys = np.empty((n_feature_parts, len(nodes)), np.int64)

        def search(parts: tuple[int, ...]) -> None:
            feature_part, node_part = parts
            some = slice(bounds[node_part], bounds[node_part + 1])
            out = keys[feature_part, some]
            self._run(grow.find_splits, nodes[some], feature_part, n_feature_parts, out)

        list(workers.map(search, np.ndindex(n_feature_parts, n_node_parts), self._work(nodes)))
        return keys.max(axis=0)

    def partition(self, choices: Int64Array) -> None:
        nodes = self._large

        def apply(part: slice) -> RecordArray:
            created = np.empty(2 * len(nodes[part]), NODE)
            return created[: self._run(grow.apply_splits, nodes[part], choices[part], created)]

        if len(nodes):
            parts = self._workers.over_slices(apply, len(nodes), self._work(nodes))
            self._next_level = np.concatenate(parts)

    def compact(self) -> Trees:
        if self._workers.stop[0]:
            raise InterruptedError("the trees were abandoned before they were complete")
        return compact(
            self._context, self._arena, self._n_trees, self._rows_per_tree, self._workers
        )

    def leaf_rows(self) -> Int64Array:
        samples = self._arena.samples[0, : self._n_trees * self._rows_per_tree]
        return samples.reshape(self._n_trees, -1)

    def prune_to_max_leaves(self, leaves: RecordArray) -> None:
        self._arena.used[SPLITS, leaves["start"]] = 1  # each leaf follows a split that is kept
        self._next_level, self._max_small_rows = leaves, self._rows_per_tree

    def _start_trees(self, arena: Arena, trees: range, weights: UInt32Array | None) -> RecordArray:
        """Sample each tree's rows, and return the roots."""
        # Without the optional parts, one compiled kernel serves every kind of tree.
        binned = self._context.binned._replace(sparse=None)
        context = self._context._replace(
            binned=binned, categories=None, outputs=None, monotonic_cst=None
        )
        batch = (context, arena, self._rows_per_tree, trees.start)
        roots = np.empty(len(trees), NODE)

        def start(part: slice) -> None:
            counts = self._room_for_counts(arena, part) if weights is None else weights
            start_trees(*batch, part.start, part.stop, counts, weights is not None, roots)

        self._workers.over_slices(start, len(trees), len(trees) * context.sampling.n_rows)
        return roots

    def _room_for_counts(self, arena: Arena, trees: slice) -> UInt32Array:
        """The trees' second buffer of targets, which is free until the first split, if it fits."""
        sampling, size = self._context.sampling, self._rows_per_tree
        n_counts = sampling.n_rows if sampling.n_draws else 0
        counts = arena.targets[1, trees.start * size : trees.stop * size].view(np.uint32)
        if len(counts) < n_counts:
            counts = np.empty(n_counts, np.uint32)
        return counts[None, :n_counts]

    def _grow_subtrees(self, nodes: RecordArray) -> None:
        self._run(grow.grow_subtrees, nodes)

    def _work(self, nodes: RecordArray) -> int:
        return int((nodes["stop"] - nodes["start"]).sum()) * self._context.params.max_features

    def _choose_max_small_rows(self) -> int:
        params, n_threads, n_rows = self._context.params, self._workers.count, self._rows_per_tree
        if n_threads > 1:
            balanced = self._n_trees * n_rows // (8 * n_threads)
            n_rows = max(balanced, _MIN_LARGE_NODE // params.max_features)
        if params.max_leaves:  # `min_path_gain` rises between levels, and spares most of the tree
            n_rows = min(n_rows, self._rows_per_tree // (8 * params.max_leaves))
        return n_rows

    def _run(self, kernel: Callable[..., Result], *arguments: Any) -> Result:
        """Call a kernel of `grow`, with the first three arguments that they all take."""
        return kernel(self._kernel_context, self._arena, self._workspace(), *arguments)

    def _workspace(self) -> ForestWorkspace:
        """The calling thread's, which lasts from batch to batch of a fit."""
        local = self._workers.local
        if getattr(local, "workspace_context", None) is not self._context:
            local.workspace = new_workspace(self._kernel_context, self._workers.stop)
            local.workspace_context = self._context
        return local.workspace

    def _reused_arena(self) -> Arena:
        """This thread's last arena, if large enough: fresh pages cost more than a small tree."""
        local, n_trees = self._workers.local, self._n_trees
        arena = getattr(local, "arena", None)
        if arena is None or len(arena.splits) < n_trees * self._rows_per_tree:
            arena = local.arena = new_arena(n_trees, self._rows_per_tree, self._has_few_nodes)
        return arena._replace(min_path_gain=np.zeros(n_trees))


def _for_kernels(context: ForestContext) -> ForestContext:
    """Outputs and constraints are empty and not None, so that they make no further variants."""
    if context.outputs is None:
        context = context._replace(outputs=np.empty((0, 0)))
    if uses_general_search(context) and context.monotonic_cst is None:
        context = context._replace(monotonic_cst=np.empty(0, np.int64))
    return context
