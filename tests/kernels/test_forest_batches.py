"""A forest's trees are grown once each and in order, whole on one thread while there are enough."""

import threading
from contextlib import closing

import numpy as np
import pytest

from gputrees.kernels.cpu.forest.batches import map_batches
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.layout.bins import BinnedMatrix
from gputrees.kernels.layout.forest import ForestContext, RowSampling, TreeParams


@pytest.mark.parametrize(
    ("n_trees", "n_rows", "whole", "shared"),
    [
        (100, 1000, [25] * 4, []),
        (50, 20_000, [6, 5, 4, 4] + [3] * 10 + [1], []),
        (50, 50_000, [2] * 18 + [1] * 14, []),
        (11, 10**6, [1] * 8, [3]),
        (3, 10**6, [], [3]),
        (20, 3 * 10**6, [], [3] * 6 + [2]),  # four would not fit in memory at once
    ],
)
def test_batches_for_four_threads(n_trees, n_rows, whole, shared):
    params = TreeParams(*[0] * len(TreeParams._fields))._replace(max_features=1)
    binned, sampling = BinnedMatrix(np.empty((1, 1)), None), RowSampling(0, n_rows, 0, None)
    context, trees = (
        ForestContext(binned, None, None, None, sampling, params),
        range(7, 7 + n_trees),
    )

    def grow(batch):
        return batch, threading.current_thread() is threading.main_thread()

    with closing(Workers(4)) as workers:
        grown = list(map_batches(grow, context, trees, workers))

    assert [tree for batch, _ in grown for tree in batch] == list(trees)
    assert [len(batch) for batch, is_shared in grown if not is_shared] == whole
    assert [len(batch) for batch, is_shared in grown if is_shared] == shared
