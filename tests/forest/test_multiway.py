"""ID3, C4.5 and gain ratio, against their definitions."""

import numpy as np
import pytest
from scipy.stats import binom

import gputrees
from gputrees import impurity
from gputrees.explain import to_text
from tests.support.datasets import noisy_table
from tests.support.estimators import classifier


def table(seed, n_rows=250):
    """Three categorical columns and a numeric one."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, [2, 4, 9, 12], (n_rows, 4)).astype(float)
    y = (X[:, 1] % 2 + (X[:, 3] > 4) + X[:, 2] % 3 * X[:, 0] + (rng.random(n_rows) < 0.2)) % 3
    X[:, :3][rng.random((n_rows, 3)) < 0.05] = np.nan
    return X, y.astype(int)


def best_tests(X, y, categorical, min_rows):
    """The gain and the gain ratio of each column's best admissible test."""
    for feature, x in enumerate(np.nan_to_num(X, nan=-1).T):
        tests = [x] if feature in categorical else [x <= value for value in np.unique(x)]
        tests = [t for t in tests if np.sum(np.unique_counts(t).counts >= min_rows) >= 2]
        if tests:
            best = max(tests, key=lambda groups: round(impurity.information_gain(y, groups), 9))
            yield impurity.information_gain(y, best), impurity.gain_ratio(y, best)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", ["id3", "c45", "binary"])
def test_every_node_takes_the_best_test(name, seed, device):
    X, y = table(seed)
    categorical, min_rows = [0, 1, 2], 2 if name == "c45" else 1
    if name == "binary":
        X, categorical = np.nan_to_num(X), []
    tree = {
        "id3": gputrees.ID3Classifier(),
        "c45": gputrees.C45Classifier(confidence=None),
        "binary": classifier("DecisionTree", criterion="gain_ratio"),
    }[name].set_params(categorical_features=categorical, device=device)
    paths = tree.fit(X, y).decision_path(X).tolil().rows

    assert tree.apply(X).tolist() == [path[-1] for path in paths]
    assert tree.get_depth() == max(map(len, paths)) - 1
    assert tree.get_n_leaves() == len({path[-1] for path in paths})
    for node in {node for path in paths for node in path}:
        rows = [row for row, path in enumerate(paths) if node in path]
        if paths[rows[0]][-1] == node:
            is_pure = len(set(y[rows])) == 1
            assert is_pure or not list(best_tests(X[rows], y[rows], categorical, min_rows))
            continue
        tests = list(best_tests(X[rows], y[rows], categorical, min_rows))
        branches = [paths[row][paths[row].index(node) + 1] for row in rows]
        gains = [gain for gain, _ in tests]
        if name == "id3":
            assert impurity.information_gain(y[rows], branches) == pytest.approx(
                max(gains), abs=1e-6
            )
        else:
            best = max(ratio for gain, ratio in tests if gain >= np.mean(gains) - 1e-9)
            assert impurity.gain_ratio(y[rows], branches) == pytest.approx(best, abs=1e-6)


def test_a_category_without_a_branch_gets_the_splits_own_classes(device):
    X = [["a", "x"], ["a", "x"], ["a", "y"], ["b", "z"], ["b", "x"], ["b", "x"]]
    y = [0, 0, 1, 2, 2, 2]
    tree = gputrees.ID3Classifier(device=device).fit(X, y)
    fresh = [["a", "z"], ["a", "new"], [None, "x"]]
    np.testing.assert_allclose(
        tree.predict_proba(fresh), [[2 / 3, 1 / 3, 0]] * 2 + [[1 / 3, 1 / 6, 1 / 2]]
    )
    assert tree.apply(fresh).tolist() == [1, 1, 0]


def test_missing_values_have_a_branch():
    tree = gputrees.ID3Classifier().fit([["a"], [None], ["b"]], [0, 1, 2])
    assert to_text(tree) == "x0 = a: 0 (1 row)\nx0 = b: 2 (1 row)\nx0 is missing: 1 (1 row)"


@pytest.mark.parametrize("max_depth", [1, 2])
def test_max_depth_counts_a_multiway_split_once(max_depth):
    X, y = table(0)
    full, limited = (
        gputrees.ID3Classifier(max_depth=depth, categorical_features=[0, 1, 2], random_state=0).fit(
            X, y
        )
        for depth in (None, max_depth)
    )
    assert limited.get_depth() == max_depth
    assert len(to_text(limited).splitlines()) == len(to_text(full, max_depth).splitlines())


@pytest.mark.parametrize("confidence", [0.01, 0.25, 0.5])
@pytest.mark.parametrize("n_odd", [1, 2, 3, 4])
def test_a_split_goes_if_a_leaf_is_estimated_to_err_no_more(confidence, n_odd):
    def estimate(n_rows, n_wrong):
        rates = np.linspace(0, 1, 10_001)
        return n_rows * rates[binom.cdf(n_wrong, n_rows, rates) >= confidence].max()

    X, y = [["a"]] * 6 + [["b"]] * 9 + [["c"]] * n_odd, [0] * 15 + [1] * n_odd
    stays = estimate(6, 0) + estimate(9, 0) + estimate(n_odd, 0) < estimate(15 + n_odd, n_odd)
    for weight in (1, 1e-6):
        tree = gputrees.C45Classifier(confidence=confidence).fit(X, y, np.full(len(y), weight))
        assert tree.get_n_leaves() == (3 if stays else 1)


@pytest.mark.parametrize("weight", [1e15, 1e30])
def test_huge_weights_prune_as_large_ones_do(weight):
    X, y = noisy_table(600, 3, 2, n_values=4)
    large, huge = (
        gputrees.C45Classifier(random_state=0).fit(X, y, np.full(len(y), each))
        for each in (1e6, weight)
    )
    np.testing.assert_array_equal(huge.apply(X), large.apply(X))


def test_pruning_and_gain_ratio_forests_generalise():
    X, y = noisy_table(4000, 5, 3)

    def score(model):
        return model.fit(X[:2000], y[:2000]).score(X[2000:], y[2000:])

    assert score(gputrees.C45Classifier(random_state=0)) > score(
        gputrees.C45Classifier(confidence=None, random_state=0)
    )
    forests = (
        classifier("RandomForest", n_estimators=50, criterion=name)
        for name in ("gain_ratio", "entropy")
    )
    assert score(next(forests)) > score(next(forests)) - 0.02
