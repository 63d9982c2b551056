"""Pruning on a validation set, against its definition."""

import numpy as np
import pytest

import gputrees
from tests.support.datasets import noisy_table
from tests.support.estimators import classifier, regressor


def surviving_leaves(tree, X, y, top_down):
    """The numbers of the leaves in the unpruned tree, by plain recursion."""
    nodes, reached = tree.tree_, tree.decision_path(X).toarray().astype(bool)

    def error(node):
        truth, value = y[reached[:, node]], nodes.value[node, 0]
        return np.sum(
            truth != value.argmax() if hasattr(tree, "classes_") else (truth - value[0]) ** 2
        )

    def leaves_under(node):
        children = [nodes.children_left[node], nodes.children_right[node]]
        if children[0] < 0:
            return [node]
        below = leaves_under(children[0]) + leaves_under(children[1])
        return below if sum(map(error, children if top_down else below)) < error(node) else [node]

    return leaves_under(0)


@pytest.mark.parametrize("top_down", [False, True])
@pytest.mark.parametrize("n_classes", [0, 2, 4])
@pytest.mark.parametrize("seed", range(3))
def test_validation_keeps_the_splits_that_strictly_help(n_classes, top_down, seed, device):
    X, y = noisy_table(900, 3, n_classes, missing=0.05, seed=seed)
    make = classifier if n_classes else regressor
    full = make("DecisionTree", device=device).fit(X[:600], y[:600])
    n_leaves = full.get_n_leaves()
    if top_down:
        pruned = make("DecisionTree", device=device).fit(
            X[:600], y[:600], X_val=X[600:], y_val=y[600:]
        )
    else:
        pruned = full.prune(X[600:], y[600:])

    leaves = surviving_leaves(full, X[600:], y[600:], top_down)
    assert full.get_n_leaves() == n_leaves > pruned.get_n_leaves() == len(leaves) > 1
    expected = full.decision_path(X)[:, leaves] @ full.tree_.value[leaves, 0]
    predicted = pruned.predict_proba(X) if n_classes else pruned.predict(X)[:, None]
    np.testing.assert_allclose(predicted, expected, atol=1e-12)


def test_a_tie_is_cut_and_an_unknown_class_is_just_wrong():
    tree = classifier("DecisionTree").fit([[0], [1], [2]], ["a", "a", "b"])
    assert tree.prune([[2], [2], [0]], ["a", "b", "z"]).get_n_leaves() == 1
    assert tree.prune([[2], [2], [0]], ["a", "b", "z"], [1, 2, 1]).get_n_leaves() == 2


def test_a_multiway_split_goes_whole_or_stays_whole():
    X, y = [["a"], ["b"], ["c"], ["d"], ["d"]], [1, 1, 0, 0, 0]
    tree = gputrees.ID3Classifier().fit(X, y)
    assert tree.prune([["a"]], [1]).get_n_leaves() == 4
    assert tree.prune([["c"], ["z"]], [0, 1]).get_n_leaves() == 1
    assert tree.fit(X, y, X_val=[["a"]], y_val=[1]).get_n_leaves() == 4
    path = tree.cost_complexity_pruning_path(X, y)
    assert path.ccp_alphas == pytest.approx([0, gputrees.impurity.entropy(y) / 3])


def test_half_a_validation_set_is_refused():
    with pytest.raises(ValueError, match="both X_val and y_val"):
        classifier("DecisionTree").fit([[0], [1]], [0, 1], X_val=[[0]])


def test_labels_of_another_type_do_not_cut_the_whole_tree():
    with pytest.raises(ValueError, match="None of these labels"):
        classifier("DecisionTree").fit([[0], [1]], [0, 1]).prune([[0], [1]], ["0", "1"])


def test_a_pruned_leaf_uses_the_exact_weights():
    tree = regressor("DecisionTree", ccp_alpha=1e-9).fit(
        [[0], [1], [2]], [100, 0, 1], [1e12, 1, 99]
    )
    assert tree.predict([[1]]) == pytest.approx(0.99)
