"""How much the host asks of a GPU."""

from collections import Counter

import numpy as np
import pytest

from gputrees import HistGradientBoostingClassifier
from tests.support.datasets import noisy_table
from tests.support.estimators import classifier

pytestmark = pytest.mark.gpu


@pytest.fixture
def calls(monkeypatch):
    from gputrees.kernels.cuda.backend import CudaBackend
    from gputrees.kernels.cuda.compiler import Kernel
    from gputrees.kernels.cuda.forest.builder import CudaForestBuilder
    from gputrees.training.boosting.level_wise import LevelWiseGrower

    counts = Counter()

    def count(owner, name, amount):
        original = getattr(owner, name)

        def counted(self, *arguments, **options):
            counts[name] += amount(*arguments)
            return original(self, *arguments, **options)

        monkeypatch.setattr(owner, name, counted)

    count(Kernel, "launch", lambda blocks, *arguments: blocks > 0)
    count(CudaForestBuilder, "open_level", lambda: 1)
    count(LevelWiseGrower, "_find_splits", lambda: 1)
    count(CudaBackend, "upload", lambda array: array.nbytes * isinstance(array, np.ndarray))
    return counts


@pytest.mark.parametrize("n_trees", [1, 12])
def test_launches_and_waits_follow_depth_and_the_table_goes_up_once(calls, n_trees):
    X, y = noisy_table(20_000, 9, 2)
    depth = 10
    classifier("RandomForest", n_estimators=n_trees, max_depth=depth, device="cuda").fit(X, y)
    assert calls["open_level"] <= depth + 2
    assert calls["launch"] <= 7 + 5 * depth
    assert X.nbytes + y.nbytes <= calls["upload"] < X.nbytes + y.nbytes + 100_000


@pytest.mark.parametrize(("n_classes", "max_leaf_nodes"), [(2, None), (2, 60), (6, None)])
def test_a_rounds_launches_and_waits_follow_depth_not_leaves_or_classes(
    calls, n_classes, max_leaf_nodes
):
    X, y = noisy_table(9000, 9, n_classes)
    depth, n_rounds = 7, 2
    model = HistGradientBoostingClassifier(
        max_iter=n_rounds, max_depth=depth, max_leaf_nodes=max_leaf_nodes, device="cuda"
    )
    assert model.fit(X, y)._forest.n_leaves().max() >= 60
    assert calls["_find_splits"] <= n_rounds * depth
    assert calls["launch"] <= 3 + n_rounds * (4 + 5 * depth)
    assert calls["upload"] < X.nbytes + y.nbytes + 100_000
