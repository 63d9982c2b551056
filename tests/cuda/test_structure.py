"""How much the host asks of a GPU."""

from collections import Counter

import numpy as np
import pytest

from tests.support.datasets import noisy_table
from tests.support.estimators import classifier

pytestmark = pytest.mark.gpu


@pytest.fixture
def calls(monkeypatch):
    from gputrees.kernels.cuda.backend import CudaBackend
    from gputrees.kernels.cuda.compiler import Kernel
    from gputrees.kernels.cuda.forest.builder import CudaForestBuilder

    counts = Counter()

    def count(owner, name, amount):
        original = getattr(owner, name)

        def counted(self, *arguments, **options):
            counts[name] += amount(*arguments)
            return original(self, *arguments, **options)

        monkeypatch.setattr(owner, name, counted)

    count(Kernel, "launch", lambda blocks, *arguments: bool(np.all(blocks)))
    count(CudaForestBuilder, "open_level", lambda: 1)
    count(CudaBackend, "upload", lambda array: array.nbytes * isinstance(array, np.ndarray))
    return counts


@pytest.mark.parametrize("n_trees", [1, 12])
def test_launches_and_waits_follow_depth_and_the_table_goes_up_once(calls, n_trees):
    X, y = noisy_table(20_000, 9, 2)
    depth = 10
    classifier("RandomForest", n_estimators=n_trees, max_depth=depth, device="cuda").fit(X, y)
    assert calls["open_level"] <= depth + 2
    assert calls["launch"] <= 11 + 7 * depth  # six a level, and two more while nodes are large
    assert X.nbytes + y.nbytes <= calls["upload"] < X.nbytes + y.nbytes + 100_000
