"""One seed, one model: everything from CUDA equals the CPU's by `==`."""

import numpy as np
import pytest

import gputrees
from tests.support.assertions import assert_devices_agree
from tests.support.datasets import noisy_table, random_problem
from tests.support.estimators import family

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:.*drawn for every tree")]

LARGE = (
    30_000  # rows enough for nodes of several blocks, of one block, of a warp, and of part of one
)


@pytest.mark.parametrize("seed", range(120))
def test_small_problems(seed):
    X, y, parameters = random_problem(seed, max_rows=400)
    name = ("DecisionTree", "RandomForest", "ExtraTrees")[seed % 3]
    trees = {} if name == "DecisionTree" else {"n_estimators": 3}
    assert_devices_agree(family(name, parameters)(**parameters, **trees), X, y)


@pytest.mark.parametrize("name", ["RandomForest", "ExtraTrees"])
@pytest.mark.parametrize(
    ("n_classes", "parameters"),
    [
        (0, {"criterion": "squared_error", "max_features": 2}),
        (0, {"criterion": "squared_error", "min_samples_leaf": 20}),
        (0, {"criterion": "squared_error", "max_depth": 1}),
        (2, {"criterion": "gini"}),
        (2, {"criterion": "entropy", "max_leaf_nodes": 40}),
        (7, {"criterion": "gini", "min_samples_leaf": 3, "voting": "hard"}),
        (7, {"criterion": "gini", "min_impurity_decrease": 0.02}),
        (4, {"criterion": "entropy", "max_features": 1}),
    ],
    ids=str,
)
def test_every_size_of_node(name, n_classes, parameters):
    X, y = noisy_table(LARGE, 5, n_classes, missing=0.05)
    X[:, 3], X[:, 4] = X[:, 3] > 1, 7  # so that nodes must draw again
    forest = family(name, parameters)(2, bootstrap=True, oob_score=True, random_state=1)
    assert_devices_agree(forest.set_params(**parameters), X.astype(np.float32), y)


@pytest.mark.parametrize("random_splits", [False, True])
@pytest.mark.parametrize(("n_classes", "max_bins"), [(0, 65_535), (3, 1000), (70, 255), (70, 700)])
def test_histograms_that_do_not_fit_shared_memory(n_classes, max_bins, random_splits):
    X, y = noisy_table(9000, 2, n_classes, missing=0.05)
    parameters = {"criterion": "gini" if n_classes else "squared_error"}
    forest = family("ExtraTrees" if random_splits else "RandomForest", parameters)(
        1, random_state=0
    )
    forest.set_params(bootstrap=False, max_bins=max_bins, max_depth=9)
    assert_devices_agree(forest, X, y)


@pytest.mark.parametrize("bootstrap", [False, True])
@pytest.mark.parametrize("n_classes", [0, 2, 5])
def test_fractional_weights(n_classes, bootstrap):
    X, y = noisy_table(15_000, 4, n_classes)
    weights = np.random.default_rng(0).lognormal(0, 2, len(X)) * (np.arange(len(X)) % 10 > 0)
    parameters = {"criterion": "gini" if n_classes else "squared_error"}
    forest = family("RandomForest", parameters)(1, max_features=2, bootstrap=bootstrap)
    assert_devices_agree(forest.set_params(random_state=0), X, y, weights)


def test_wide_tables_take_several_groups_of_features():
    X, y = noisy_table(9000, 110, 0, n_values=30)
    forest = gputrees.RandomForestRegressor(1, max_depth=2, bootstrap=False, random_state=0)
    assert_devices_agree(forest, X, y)


def test_tall_columns_with_ties_tails_and_infinities():
    rng = np.random.default_rng(0)
    X = rng.lognormal(0, 3, (140_000, 3)) * rng.choice([-0.0, 0.0, 1], (140_000, 3))
    X[::1000, 1], X[1::1000, 1], X[:, 2] = np.inf, -np.inf, np.nan
    forest = gputrees.RandomForestRegressor(2, max_samples=2000, max_bins=100, random_state=0)
    assert_devices_agree(forest, X, np.log1p(X[:, 0]))


def test_the_size_of_a_batch_changes_nothing(monkeypatch):
    monkeypatch.setattr("gputrees.kernels.cuda.backend._BATCH_ROWS", 1500)
    monkeypatch.setattr("gputrees.training.forest.bagging._COUNTS_AT_ONCE", 1000)
    forest = gputrees.RandomForestClassifier(7, oob_score=True, random_state=0)
    assert_devices_agree(forest, *noisy_table(500, 4, 3))
