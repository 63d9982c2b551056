"""Whole trees against the naive reference, node by node."""

import numpy as np
import pytest

from tests.support.assertions import nodes_of
from tests.support.datasets import random_problem
from tests.support.estimators import family
from tests.support.reference import ReferenceTree, bootstrap_counts

pytestmark = pytest.mark.usefixtures("optimized")


def assert_equals_reference(estimator, reference, X, tree=0):
    leaves = estimator.apply(X).reshape(len(X), -1)[:, tree]
    pairs = zip(nodes_of(estimator, tree), reference.nodes(), strict=True)
    for number, (ours, node) in enumerate(pairs):
        if node.split:
            assert ours == node.split
        else:
            assert ours == pytest.approx(reference.leaf_values(node), rel=1e-12)
            assert (leaves[node.rows] == number).all()
    assert np.ravel(estimator.get_depth())[tree] == max(node.depth for node in reference.nodes())
    n_leaves = sum(not node.split for node in reference.nodes())
    assert np.ravel(estimator.get_n_leaves())[tree] == n_leaves


@pytest.mark.parametrize("seed", range(300))
def test_a_tree_equals_the_reference(seed):
    X, y, parameters = random_problem(seed, max_rows=70)
    weighted = seed % 2
    weights = (np.arange(len(X)) + 1) % 4 if weighted else np.ones(len(X), int)
    tree = family("DecisionTree", parameters)(**parameters)
    tree.fit(X, y, sample_weight=weights if weighted else None)
    reference = ReferenceTree(X, y, weights, parameters)

    assert_equals_reference(tree, reference, X)
    gains = np.zeros(X.shape[1])
    for node in reference.nodes():
        if node.split:
            gains[node.split[0]] += node.gain
    np.testing.assert_allclose(tree.feature_importances_, gains / (gains.sum() or 1), atol=1e-6)


@pytest.mark.parametrize("seed", range(300, 400))
def test_each_tree_of_a_forest_equals_the_reference_on_its_bootstrap(seed):
    X, y, parameters = random_problem(seed, max_rows=70)
    max_samples = (None, 10, 150)[seed % 3]
    forest = family("RandomForest", parameters)(2, max_samples=max_samples, **parameters).fit(X, y)
    for tree in range(2):
        counts = bootstrap_counts(parameters["random_state"], tree, len(X), max_samples or len(X))
        assert_equals_reference(forest, ReferenceTree(X, y, counts, parameters, tree), X, tree)


@pytest.mark.parametrize(
    ("criterion", "n_targets"),
    [
        ("gini", 2),
        ("gini", 30),
        ("gini", 90),
        ("entropy", 5),
        ("entropy", 90),
        ("squared_error", 9),
    ],
)
@pytest.mark.parametrize("min_samples_leaf", [1, 4])
def test_columns_with_more_values_than_a_byte_holds(criterion, n_targets, min_samples_leaf):
    rng = np.random.default_rng(n_targets)
    X = np.c_[rng.permutation(330) / 8, rng.integers(0, 6, 330)]
    X[rng.random(X.shape) < 0.1] = np.nan
    y = rng.permutation(330) % n_targets
    parameters = {
        "criterion": criterion,
        "max_depth": 4,
        "min_samples_split": 2,
        "min_samples_leaf": min_samples_leaf,
        "max_features": None,
        "max_leaf_nodes": None,
        "min_impurity_decrease": 0.0,
        "random_state": 0,
    }
    tree = family("DecisionTree", parameters)(**parameters).fit(X, y)
    assert_equals_reference(tree, ReferenceTree(X, y, np.ones(330), parameters), X)
