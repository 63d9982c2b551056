"""On continuous data without ties, a tree is scikit-learn's, with every array of `tree_`."""

import numpy as np
import pytest
import sklearn.tree

import gputrees
from tests.support.datasets import noisy_table

ARRAYS = [
    "children_left",
    "children_right",
    "feature",
    "threshold",
    "value",
    "impurity",
    "n_node_samples",
    "weighted_n_node_samples",
]


def problem(criterion, n_classes, n_outputs):
    X, y = noisy_table(3000, 4, 0)
    X = X.astype(np.float32)
    if n_outputs > 1:  # into byte bins, for which other tests compile these kernels too
        X = np.round(X * 25) / 25
    y = np.column_stack([y + output * X[:, 2] ** 2 for output in range(n_outputs)])
    if n_classes:
        y = y.argsort(axis=0).argsort(axis=0) * n_classes // len(y)
    return X, np.exp(y / 2) if criterion == "poisson" else y


def assert_same_tree(X, y, weights=None, **parameters):
    name = "DecisionTreeRegressor" if y.dtype.kind == "f" else "DecisionTreeClassifier"
    parameters = {"max_depth": 4, "min_samples_leaf": 40} | parameters
    ours, theirs = (
        getattr(library, name)(**parameters).fit(X, y, weights)
        for library in (gputrees, sklearn.tree)
    )
    for array in ARRAYS:
        np.testing.assert_allclose(
            getattr(ours.tree_, array), getattr(theirs.tree_, array), 1e-5, 1e-6, err_msg=array
        )
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-9)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-5)
    assert (ours.decision_path(X) != theirs.decision_path(X)).nnz == 0


every_criterion = pytest.mark.parametrize(
    ("criterion", "n_classes"),
    [
        ("squared_error", 0),
        ("poisson", 0),
        ("absolute_error", 0),
        ("gini", 2),
        ("gini", 4),
        ("log_loss", 3),
    ],
)
WEIGHTS = np.random.default_rng(1).lognormal(size=3000)


@every_criterion
@pytest.mark.parametrize("n_outputs", [1, 3])
def test_weighted_outputs(criterion, n_classes, n_outputs):
    assert_same_tree(*problem(criterion, n_classes, n_outputs), WEIGHTS, criterion=criterion)


@every_criterion
@pytest.mark.parametrize(
    "limit",
    [{"ccp_alpha": 0.004}, {"min_weight_fraction_leaf": 0.08}, {"min_impurity_decrease": 0.004}],
    ids=str,
)
def test_limits(criterion, n_classes, limit):
    assert_same_tree(*problem(criterion, n_classes, 1), WEIGHTS, criterion=criterion, **limit)


@pytest.mark.parametrize(
    ("criterion", "n_classes"), [("squared_error", 0), ("poisson", 0), ("gini", 2), ("entropy", 2)]
)
def test_monotonic_constraints(criterion, n_classes):
    X, y = problem(criterion, n_classes, 1)
    assert_same_tree(X, y, WEIGHTS, criterion=criterion, monotonic_cst=[1, -1, 0, 0], max_depth=3)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3, 1: 0.5}], ids=str)
def test_class_weights(class_weight):
    X, y = problem("gini", 5, 1)
    assert_same_tree(X, np.minimum(y, 2), WEIGHTS, class_weight=class_weight)


def test_the_variance_of_unweighted_leaves():
    assert_same_tree(*problem("squared_error", 0, 1))


@every_criterion
def test_the_path_of_cost_complexity_pruning(criterion, n_classes):
    name = "DecisionTreeClassifier" if n_classes else "DecisionTreeRegressor"
    parameters = {"criterion": criterion, "max_depth": 4, "min_samples_leaf": 40}
    X, y = problem(criterion, n_classes, 1)
    ours, theirs = (
        getattr(library, name)(**parameters).cost_complexity_pruning_path(X, y, WEIGHTS)
        for library in (gputrees, sklearn.tree)
    )
    np.testing.assert_allclose(ours.ccp_alphas, theirs.ccp_alphas, atol=1e-6)
    np.testing.assert_allclose(ours.impurities, theirs.impurities, atol=1e-6)
    trees = (
        getattr(gputrees, name)(**parameters, ccp_alpha=alpha) for alpha in ours.ccp_alphas[1:]
    )
    sizes = [tree.fit(X, y, WEIGHTS).get_n_leaves() for tree in trees]
    assert sizes[-1] == 1
    assert (np.diff(sizes) < 0).all()
