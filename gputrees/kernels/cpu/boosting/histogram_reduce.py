"""Many shards as one `LevelKernels`: their integer sums are added, and searched here."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.boosting import BestSplits, BoostingContext, Frontier
from gputrees.kernels.rules.boosting.split_scan import (
    PARENT,
    SIBLING,
    BatchCategoryScratch,
    LevelState,
    best_key,
    category_offsets,
    new_category_scratch,
    offer_key,
)
from gputrees.kernels.rules.split_key import NO_SPLIT

Call = tuple[str, tuple[Any, ...]]


class ReducedShards:
    """`ask` makes a list of calls on every `Shard`, and returns each shard's last result."""

    def __init__(self, boost: BoostingContext, ask: Callable[[list[Call]], list[Any]]) -> None:
        self._boost, self._ask, self._places = boost, ask, category_offsets(boost)

    def measure(self) -> Array:
        return np.max(self._ask([("measure", ())]), axis=0)

    def start_round(self, gradient_bounds: Array, round_: int) -> Array:
        """The roots' histograms come with the same request, and any feature's has their sums."""
        roots = np.array([(tree, -1, -1) for tree in range(len(gradient_bounds))])
        self._extremes = gradient_bounds
        self._roots = self._fill_after(("start_round", (gradient_bounds, round_)), roots)
        n_bins = self._boost.context.bin_edges.offsets[1]
        return self._roots[:, : 3 * n_bins].reshape(-1, n_bins, 3).sum(axis=1)

    def _fill_after(self, call: Call, links: Array) -> Array:
        histograms = sum(self._ask([call, ("fill", (links,))]))
        return histograms.reshape(len(histograms), -1)

    def search(self, frontier: Frontier) -> BestSplits:
        nodes, drawn, links = frontier
        derived = links[:, PARENT] >= 0
        histograms = np.empty((len(nodes), 3 * self._boost.context.bin_edges.offsets[-1]), np.int64)
        if not derived.any():
            histograms[:] = self._roots
        else:
            histograms[~derived] = self._fill_after(self._division, links)
            histograms[derived] = (
                self._before[links[derived, PARENT]] - histograms[links[derived, SIBLING]]
            )
        self._before: Array = histograms
        category_bitsets = np.zeros(
            (len(nodes), (self._boost.categories.counts.max() + 63) >> 6), np.int64
        )
        category_scratches = new_category_scratch(np, self._places, self._places[-1], len(nodes))
        _search(
            self._boost,
            self._extremes,
            LevelState(nodes, drawn, category_bitsets, links, histograms),
            category_scratches,
        )
        return BestSplits(nodes, category_bitsets)

    def divide(self, choices: BestSplits, parents: Array) -> None:
        self._division: Call = ("divide", (choices, parents))  # it goes with the next request


@cpu_kernel
def _search(
    boost: BoostingContext,
    gradient_bounds: Array,
    level: LevelState,
    category_scratches: BatchCategoryScratch,
) -> None:
    for index in range(level.nodes.size):
        key = NO_SPLIT
        for feature in range(boost.context.params.n_features):
            key = max(
                key, best_key(boost, gradient_bounds, level, category_scratches, index, feature)
            )
        offer_key(boost, gradient_bounds, level, category_scratches, index, key)
