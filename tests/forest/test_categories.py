"""Splits on sets of categories."""

import itertools

import numpy as np
import pytest

from gputrees import impurity
from gputrees.explain import to_text
from tests.support.assertions import assert_same_model
from tests.support.estimators import KINDS, classifier, regressor


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
@pytest.mark.parametrize("seed", range(10))
@pytest.mark.usefixtures("optimized")
def test_a_stump_finds_the_best_of_all_sets(criterion, seed):
    rng = np.random.default_rng(seed)
    categories = rng.integers(7, size=600)
    y = rng.random(600) < rng.random(7)[categories]
    x = np.where(categories == 6, np.nan, categories)[:, None]

    def gain(groups):
        if criterion == "squared_error":
            return impurity.variance_reduction(y, groups)
        return impurity.information_gain(y, groups, criterion)

    make = regressor if criterion == "squared_error" else classifier
    stump = make("DecisionTree", criterion=criterion, max_depth=1, categorical_features=[0]).fit(
        x, y
    )
    best = max(gain(np.array(sides)[categories]) for sides in itertools.product([0, 1], repeat=7))
    assert gain(stump.apply(x)) == pytest.approx(best)


def test_a_dozen_rows_are_enough_for_a_set(device):
    X, y = np.array(list("abcd" * 3))[:, None], [0, 1, 0, 1] * 3
    stump = classifier("DecisionTree", max_depth=1, device=device).fit(X, y)
    assert to_text(stump) == "x0 in {a, c}: 0 (6 rows)\nx0 in {b, d}: 1 (6 rows)"


@pytest.mark.parametrize("criterion", ["gini", "entropy", "gain_ratio"])
def test_many_classes_need_no_more_leaves_than_classes(criterion):
    categories = np.arange(4000) % 40
    tree = classifier("DecisionTree", criterion=criterion, categorical_features=[0])
    tree.fit(categories[:, None], categories * 7 % 5)
    assert tree.get_n_leaves() == 5
    assert tree.score(categories[:, None], categories * 7 % 5) == 1


@pytest.mark.parametrize(
    ("criterion", "n_categories"),
    [("squared_error", 65), ("squared_error", 1000), ("poisson", 250), ("absolute_error", 250)],
)
def test_one_split_divides_many_categories(criterion, n_categories):
    categories = np.arange(25 * n_categories)[:, None] % n_categories
    y = 1.0 + np.random.default_rng(0).integers(2, size=n_categories)[categories[:, 0]]
    tree = regressor("DecisionTree", criterion=criterion, categorical_features=[0]).fit(
        categories, y
    )
    assert tree.get_n_leaves() == 2
    np.testing.assert_array_equal(tree.predict(categories), y)


def test_65535_categories_of_which_some_are_frequent():
    categories = np.r_[np.arange(65_535), np.repeat([5, 30_000, 65_534], 1100)][:, None]
    y = np.isin(categories[:, 0], [5, 65_534])
    tree = classifier("DecisionTree", categorical_features=[0]).fit(categories, y)
    assert tree.get_n_leaves() == 2
    assert tree.score(categories, y) == 1


def test_rare_categories_of_noise_do_not_draw_the_first_split():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    X, y = np.c_[x, rng.integers(1000, size=3000)], x + 3 * rng.normal(size=3000)
    stump = regressor("DecisionTree", max_depth=1, categorical_features=[1]).fit(X, y)
    assert stump.feature_importances_.tolist() == [1, 0]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("max_leaf_nodes", [None, 40])
def test_training_rows_reach_the_leaves_that_counted_them(kind, max_leaf_nodes, monkeypatch):
    """Of the sets that nodes choose. tests/data/test_learning.py tests target statistics."""
    monkeypatch.setattr("gputrees.training.features.category_effects._MIN_CATEGORIES", 1000)
    rng = np.random.default_rng(0)
    most = 200 if max_leaf_nodes else 300  # wide bins under a limit would compile two more kernels
    X = np.c_[rng.integers(0, [5, 70, most], (20_000, 3)), rng.normal(size=20_000)]
    y = np.sin(X[:, :3] ** 2).sum(axis=1) + rng.normal(size=20_000)
    X[rng.random(X.shape) < 0.05] = np.nan
    model = regressor(kind, categorical_features=[0, 1, 2], max_leaf_nodes=max_leaf_nodes, n_jobs=2)
    model.set_params(max_bins=255, **{"bootstrap": False} if kind == "RandomForest" else {})
    model.fit(X, y)
    for number, leaves in enumerate(model.apply(X).reshape(len(X), -1).T):
        nodes = model._forest.nodes(number)
        assert len(nodes.category_bitsets) > 0
        np.testing.assert_array_equal(
            np.bincount(leaves, minlength=len(nodes)), nodes.n_rows * nodes.is_leaf
        )


def test_categories_of_rows_without_weight_are_unseen():
    X, y = np.array(list("abcde" * 40))[:, None], np.arange(200) % 5 % 2
    kept = X[:, 0] != "b"
    assert_same_model(
        regressor("DecisionTree").fit(X, y, kept), regressor("DecisionTree").fit(X[kept], y[kept])
    )


@pytest.mark.parametrize("chosen", [["b"], [1], [False, True]], ids=str)
def test_columns_can_be_chosen_by_name_index_or_mask(chosen):
    frame = pytest.importorskip("pandas").DataFrame({"a": [0, 1, 2], "b": [7, 8, 9]})
    tree = classifier("DecisionTree", categorical_features=chosen).fit(frame, [0, 1, 0])
    assert tree.is_categorical_.tolist() == [False, True]
    with pytest.raises(ValueError, match="'c' which is not a valid feature name"):
        tree.set_params(categorical_features=["c"]).fit(frame, [0, 1, 0])


def test_tree_refuses_to_pass_categories_off_as_numbers():
    tree = classifier("DecisionTree").fit([["a"], ["b"]], [0, 1])
    with pytest.raises(AttributeError, match="categories"):
        _ = tree.tree_
