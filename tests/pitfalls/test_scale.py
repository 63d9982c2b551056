"""Many rows, values, classes, levels of a tree, and fits."""

import gc
import pickle
import tracemalloc

import numpy as np
import pytest

from tests.pitfalls.kinds import (
    column,
    every_kind,
    one_full_tree,
    predictor,
    regressors,
    unboosted,
    with_any_of,
)
from tests.support.datasets import noisy_table
from tests.support.estimators import BOOSTERS, QUINLAN, classifier, regressor


@pytest.mark.slow
@every_kind
def test_more_than_2_to_the_31_values(kind, device):
    X, y = np.zeros((1_100_000, 2000), np.uint8), np.arange(1_100_000) % 3 == 0
    X[:, -1] = y
    model = one_full_tree(classifier(kind, device=device)).fit(X, y)
    np.testing.assert_array_equal(model.predict(X)[-1000:], y[-1000:])


@pytest.mark.slow
@regressors
def test_more_than_2_to_the_24_rows(kind, device):
    x = (np.arange(20_000_000) % 10 == 0).astype(np.float32)[:, None]
    model = one_full_tree(regressor(kind, device=device)).fit(x, 0.1 + x[:, 0])
    np.testing.assert_allclose(model.predict([[0], [1]]), [0.1, 1.1], atol=1e-6)
    assert model._forest.nodes(0).n_rows.tolist() == [20_000_000, 18_000_000, 2_000_000]


@every_kind
@pytest.mark.parametrize("continuous", [False, True])
def test_a_thousand_classes(kind, continuous, device):
    # A booster has a tree for each class, which an emulated GPU cannot afford.
    y = np.repeat(np.arange(100 if kind in BOOSTERS and device == "cuda" else 1000), 5)
    X = np.c_[y // 40, y % 40, np.random.default_rng(0).normal(size=len(y))][:, : 2 + continuous]
    assert one_full_tree(classifier(kind, device=device)).fit(X, y).score(X, y) == 1


@every_kind
@pytest.mark.usefixtures("quick_collections", "no_change_of_tier")
def test_memory_is_flat_over_many_fits(kind, device):
    X, y = noisy_table(200, 3, 2)
    pool = pytest.importorskip("cupy").get_default_memory_pool() if device == "cuda" else None

    def in_use(n_fits):
        for _ in range(n_fits):
            model = predictor(kind, device=device, max_depth=2)
            with_any_of(model, n_estimators=2, max_iter=2).fit(X, y).predict(X)
        gc.collect()
        return tracemalloc.get_traced_memory()[0], pool and pool.used_bytes()

    in_use(3)
    tracemalloc.start()
    try:
        before, after = in_use(5), in_use(15 if pool else 200)
    finally:
        tracemalloc.stop()
    assert after[0] - before[0] < 200_000
    assert after[1] == before[1]


@unboosted
def test_a_model_is_small_and_holds_no_rows(kind, device):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(5000, 10)), rng.integers(0, 50, 5000)
    model = with_any_of(classifier(kind, device=device), n_estimators=10 if device == "cpu" else 1)
    model.fit(X, y).predict(X)
    most = 64 if kind == "C45" else 25  # its leaves are not pure
    assert len(pickle.dumps(model)) < most * np.sum(2 * model.get_n_leaves() - 1)


@every_kind
def test_a_very_deep_tree(kind, device):
    # An emulated GPU cannot afford every feature at each of 1,200 levels.
    depth = 1200 if device == "cpu" or kind == "RandomForest" else 80
    X, y = np.eye(2 * depth, dtype=np.float32)[:, :depth], np.arange(2 * depth) < depth
    if kind in QUINLAN:  # their search is slow on so many columns, and one column does as well
        X, y = column(np.arange(depth + 1)), np.arange(depth + 1) % 2
    model = pickle.loads(pickle.dumps(one_full_tree(classifier(kind, device=device)).fit(X, y)))
    assert model._forest.depths().tolist() == [depth]
    assert model.score(X, y) == 1
