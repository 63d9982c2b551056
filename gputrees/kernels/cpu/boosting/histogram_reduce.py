"""The rows of many shards as one `Rows`: their integer sums are added, and searched here."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.boosting import BoostTask, Choices, Frontier
from gputrees.kernels.rules.boosting.split_scan import (
    PARENT,
    SIBLING,
    Desks,
    Level,
    best_key,
    desk_places,
    new_desks,
    offer_key,
)
from gputrees.kernels.rules.split_key import NO_SPLIT

Call = tuple[str, tuple[Any, ...]]


class SummedRows:
    """`ask` makes a list of calls on every `Shard`, and returns each shard's last result."""

    def __init__(self, boost: BoostTask, ask: Callable[[list[Call]], list[Any]]) -> None:
        self._boost, self._ask, self._places = boost, ask, desk_places(boost)

    def measure(self) -> Array:
        return np.max(self._ask([("measure", ())]), axis=0)

    def plant(self, extremes: Array, round_: int) -> Array:
        """The roots' histograms come with the same request, and any feature's has their sums."""
        roots = np.array([(tree, -1, -1) for tree in range(len(extremes))])
        self._extremes = extremes
        self._roots = self._fill_after(("plant", (extremes, round_)), roots)
        n_codes = self._boost.task.bins.offsets[1]
        return self._roots[:, : 2 * n_codes].reshape(-1, n_codes, 2).sum(axis=1)

    def _fill_after(self, call: Call, links: Array) -> Array:
        return sum(self._ask([call, ("fill", (links,))]))

    def search(self, frontier: Frontier) -> Choices:
        buds, drawn, links = frontier
        derived = links[:, PARENT] >= 0
        histograms = np.empty((len(buds), 2 * self._boost.task.bins.offsets[-1]), np.int64)
        if not derived.any():
            histograms[:] = self._roots
        else:
            histograms[~derived] = self._fill_after(self._division, links)
            histograms[derived] = (
                self._before[links[derived, PARENT]] - histograms[links[derived, SIBLING]]
            )
        self._before: Array = histograms
        sets = np.zeros((len(buds), (self._boost.levels.counts.max() + 63) >> 6), np.int64)
        desks = new_desks(np, self._places, self._places[-1], len(buds))
        _search(self._boost, self._extremes, Level(buds, drawn, sets, links, histograms), desks)
        return Choices(buds, sets)

    def divide(self, choices: Choices, parents: Array) -> None:
        self._division: Call = ("divide", (choices, parents))  # it goes with the next request


@cpu_kernel
def _search(boost: BoostTask, extremes: Array, level: Level, desks: Desks) -> None:
    for index in range(level.buds.size):
        key = NO_SPLIT
        for feature in range(boost.task.settings.n_features):
            key = max(key, best_key(boost, extremes, level, desks, index, feature))
        offer_key(boost, extremes, level, desks, index, key)
