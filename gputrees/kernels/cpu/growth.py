"""A batch of trees growing on the CPU."""

import numpy as np

from gputrees.kernels.cpu import steps
from gputrees.kernels.cpu.excerpts import excerpt_rows, grow_from_excerpts
from gputrees.kernels.cpu.harvest import harvest
from gputrees.kernels.cpu.lanes import WIDTH
from gputrees.kernels.cpu.sampling import plant
from gputrees.kernels.cpu.scratch import Scratch, new_scratch, uses_general_search
from gputrees.kernels.cpu.threads import Workers
from gputrees.kernels.layout import (
    NODE,
    SHARE,
    SPLIT,
    Arena,
    Array,
    Task,
    Trees,
    divide_up,
    slots_per_tree,
)

BYTES_PER_SLOT = 100  # in the arena and in scratch
_LEAST_SHARED_CELLS = 100_000  # rows x features of a node that threads search together
_MOST_REUSED_SLOTS = 1 << 23  # a larger tree gives back its memory between steps


class CpuGrowth:
    def __init__(self, task: Task, trees: range, weights: Array, workers: Workers) -> None:
        self._task, self._workers, self._n_trees = task, workers, len(trees)
        self._slots = slots_per_tree(task.sampling)
        self._arena = self._reused_arena()
        # Planting needs none of the optional parts, so one compiled kernel serves every task.
        plain = task._replace(
            codes=task.codes._replace(nonzeros=None), levels=None, outputs=None, directions=None
        )
        planting = (plain, self._arena, trees.start)
        self._add_optional_parts()
        self._subtree_rows = self._largest_subtree()
        self._opened = np.empty(len(trees), NODE)
        self._small = self._large = self._opened[:0]

        def plant_some(part: slice) -> None:
            given = weights is not None
            n_counts = task.sampling.n_rows * bool(task.sampling.n_draws)
            counts = weights if given else np.empty((1, n_counts), np.uint32)
            plant(*planting, (part.start, part.stop, self._slots), counts, given, self._opened)

        workers.over_slices(plant_some, len(trees), len(trees) * task.sampling.n_rows)

    def _add_optional_parts(self) -> None:
        task, n_slots = self._task, self._n_trees * self._slots
        self._scratch_key = task
        if task.levels is not None:
            sets = np.empty((task.levels.shelves.max() + 1, n_slots), np.int64)
            self._arena = self._arena._replace(sets=sets)
        if uses_general_search(task):
            bounds = np.empty((0 if task.directions is None else n_slots, 2))
            bounds[:: self._slots] = -np.inf, np.inf
            self._arena = self._arena._replace(bounds=bounds)
            directions = np.empty(0, np.int64) if task.directions is None else task.directions
            self._task = task._replace(
                codes=task.codes._replace(nonzeros=None), directions=directions
            )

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

    def set_floors(self, floors: Array) -> None:
        self._arena.floors[:] = floors

    def grow_small_nodes(self) -> None:
        nodes = self._small

        def grow(part: slice) -> None:
            if excerpt_rows(self._task):
                grow_from_excerpts(self._task, self._arena, self._scratch(), nodes[part])
            else:
                steps.grow_subtrees(self._task, self._arena, self._scratch(), nodes[part])

        typical_depth = 10
        self._workers.over_slices(grow, len(nodes), typical_depth * self._work(nodes))

    def choose_splits(self) -> Array:
        nodes, workers = self._large, self._workers
        if not len(nodes):
            return np.empty(0, np.int64)
        # Threads share out features first: the nodes of a level can be very unequal.
        n_shares = min(workers.count, divide_up(self._task.settings.max_features, 2))
        if self._task.settings.by_ratio:  # its choice needs all the features' gains
            n_shares = 1
        n_parts = min(len(nodes), divide_up(workers.count, n_shares))
        keys = np.empty((n_shares, len(nodes)), np.int64)

        def choose(job: tuple[int, ...]) -> None:
            share, index = job
            part = slice(len(nodes) * index // n_parts, len(nodes) * (index + 1) // n_parts)
            context = (self._task, self._arena, self._scratch())
            steps.choose_splits(*context, nodes[part], (share, n_shares), keys[share, part])

        list(workers.map(choose, np.ndindex(n_shares, n_parts), self._work(nodes)))
        return keys.max(axis=0)

    def partition(self, choices: Array) -> None:
        nodes = self._large

        def settle(part: slice) -> Array:
            opened = np.empty(2 * len(nodes[part]), NODE)
            context = (self._task, self._arena, self._scratch())
            return opened[: steps.settle_nodes(*context, nodes[part], choices[part], opened)]

        if len(nodes):
            parts = self._workers.over_slices(settle, len(nodes), self._work(nodes))
            self._opened = np.concatenate(parts)

    def harvest(self) -> Trees:
        if self._workers.stop[0]:
            raise InterruptedError("the trees were abandoned before they were complete")
        samples = self._arena.samples
        spare = np.empty_like(samples) if self._task.settings.keeps_rows else samples
        return harvest(self._arena, self._n_trees, self._slots, spare)

    def take_sets(self, addresses: Array) -> Array:
        return self._arena.sets.take(addresses)

    def leaf_rows(self) -> Array:
        return self._arena.samples[0, : self._n_trees * self._slots].reshape(self._n_trees, -1)

    def cut_back(self, leaves: Array) -> None:
        self._arena.used[0, leaves["start"]] = 1
        self._opened, self._subtree_rows = leaves, self._slots

    def _work(self, nodes: Array) -> int:
        if not len(nodes):
            return 0
        return int((nodes["stop"] - nodes["start"]).sum()) * self._task.settings.max_features

    def _largest_subtree(self) -> int:
        """The most rows of a node that one thread finishes in one call."""
        settings, rows = self._task.settings, self._slots
        if self._workers.count > 1:
            balanced = self._n_trees * rows // (8 * self._workers.count)
            rows = max(balanced, _LEAST_SHARED_CELLS // settings.max_features)
        if settings.max_leaves:  # floors rise between levels, and spare most of the tree
            rows = min(rows, self._slots // (8 * settings.max_leaves))
        return min(rows, excerpt_rows(self._task) or rows)

    def _scratch(self) -> Scratch:
        local = self._workers.local
        if self._slots > _MOST_REUSED_SLOTS:
            return new_scratch(self._task, self._workers.stop)
        if getattr(local, "scratch_key", None) is not self._scratch_key:
            local.scratch = new_scratch(self._task, self._workers.stop)
            local.scratch_key = self._scratch_key
        return local.scratch

    def _reused_arena(self) -> Arena:
        """This thread's last arena, if large enough: fresh pages cost more than a small tree."""
        local, n_slots = self._workers.local, self._n_trees * self._slots
        arena = getattr(local, "arena", None)
        if arena is None or len(arena.splits) < n_slots:
            arena = Arena(
                samples=np.empty((2, n_slots + WIDTH), np.int64),
                targets=np.empty((2, n_slots + WIDTH)),
                splits=np.empty(n_slots, SPLIT),
                shares=np.empty(n_slots, SHARE),
                used=np.zeros((2, n_slots), np.uint8),
                floors=None,
            )
        local.arena = arena if self._slots <= _MOST_REUSED_SLOTS else None
        return arena._replace(floors=np.zeros(self._n_trees))
