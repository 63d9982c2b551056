"""CUDA equals the CPU for categories, several outputs, other criteria and constraints."""

import numpy as np
import pytest
from scipy import sparse

import gputrees
from tests.support.assertions import assert_devices_agree
from tests.support.datasets import noisy_table, random_problem
from tests.support.estimators import classifier, family, regressor

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:.*drawn for every tree")]


def mixed_table(n_rows, n_classes):
    """Columns 0, 2 and 4 have 11, about 300 and about 1,500 categories."""
    X, y = noisy_table(n_rows, 5, n_classes, missing=0.05)
    X[:, 0], X[:, 2] = np.floor(X[:, 0] * 3) * 7 % 11, np.floor(X[:, 2] * 50)
    X[:, 4] = np.where(X[:, 1] > 0, np.floor(X[:, 1] * 3), np.floor(X[:, 4] * 400))
    return X, y


@pytest.mark.parametrize("seed", range(90))
def test_small_problems(seed):
    X, y, parameters = random_problem(seed, max_rows=200)
    rng, weights = np.random.default_rng(seed), None
    is_categorical = rng.random(X.shape[1]) < rng.choice([0, 0.5])
    parameters |= {
        "categorical_features": is_categorical,
        "min_weight_fraction_leaf": rng.choice([0, 0, 0.05]),
    }
    if seed % 5 == 0:
        y = np.c_[y, rng.integers(0, 2, len(y)), y // 2]
    elif seed % 5 == 1:
        y = y if parameters["criterion"] == "squared_error" else y % 2
        parameters["monotonic_cst"] = rng.integers(-1, 2, X.shape[1]) * ~is_categorical
    elif seed % 5 == 2:
        weights, parameters["ccp_alpha"] = rng.random(len(y)), 0.002
    name = ("DecisionTree", "RandomForest", "ExtraTrees")[seed % 3]
    model = family(name, parameters)(
        **parameters, **{} if name == "DecisionTree" else {"n_estimators": 2}
    )
    if seed % 2 and y.any():
        model.set_params(
            criterion="poisson" if parameters["criterion"] == "squared_error" else "gain_ratio"
        )
    assert_devices_agree(model, X, y, weights)


@pytest.mark.parametrize("kind", ["RandomForest", "ExtraTrees"])
@pytest.mark.parametrize(
    ("n_classes", "parameters"),
    [
        (0, {"max_features": 3, "min_samples_leaf": 5}),
        (2, {"criterion": "entropy", "max_leaf_nodes": 30}),
        (5, {"class_weight": "balanced_subsample"}),
        (60, {"max_depth": 4}),
    ],
    ids=str,
)
def test_categorical_splits_in_every_size_of_node(kind, n_classes, parameters):
    forest = (classifier if n_classes else regressor)(
        kind, n_estimators=2, max_depth=10, bootstrap=True, oob_score=True
    )
    forest.set_params(categorical_features=[0, 2, 4], **parameters)
    assert_devices_agree(forest, *mixed_table(30_000, n_classes))


@pytest.mark.parametrize(
    "model",
    [
        regressor("DecisionTree", criterion="poisson"),
        regressor("DecisionTree", monotonic_cst=[0, 1, 0, -1, 0]),
        classifier("DecisionTree", criterion="gain_ratio"),
        gputrees.ID3Classifier(random_state=0),
        gputrees.C45Classifier(random_state=0),
    ],
    ids=str,
)
def test_large_nodes_with_wide_bins(model):
    model.set_params(categorical_features=[0, 2], max_depth=3, max_bins=700)
    assert_devices_agree(model, *mixed_table(9000, 3))


@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_several_outputs(n_classes):
    X, y = mixed_table(9000, n_classes)
    forest = (classifier if n_classes else regressor)(
        "RandomForest", n_estimators=2, max_depth=6, oob_score=True
    )
    assert_devices_agree(
        forest.set_params(categorical_features=[0]), X, np.c_[y, np.roll(y, 1), X[:, 3] > 0]
    )


def test_a_sparse_table():
    X = sparse.random_array((3000, 20), density=0.05, rng=0).tocsr()
    assert_devices_agree(
        regressor("RandomForest", max_depth=8, oob_score=True), X, X @ np.arange(20)
    )


def test_categories_and_outputs_that_are_on_the_gpu():
    import cupy

    X, y = mixed_table(500, 3)
    y = np.c_[y, y % 2]
    forest = classifier("RandomForest", categorical_features=[0], class_weight="balanced")
    expected = forest.fit(X, y).predict(X)
    predicted = forest.fit(cupy.asarray(X), cupy.asarray(y)).predict(cupy.asarray(X))
    assert forest.device_ == "cuda:0"
    np.testing.assert_array_equal(predicted.get(), expected)
