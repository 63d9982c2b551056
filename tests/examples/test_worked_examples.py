"""Textbook figures, to the digits that are usually printed."""

import math

import numpy as np
import pytest

import gputrees
from gputrees import impurity
from gputrees.explain import to_text
from tests.support.assertions import nodes_of

EARS, FACE, WHISKERS, CAT = (
    np.array(list(map(int, digits)))
    for digits in ("1001110100", "1010110111", "1101100000", "1100110100")
)
WEIGHT = np.array([7.2, 8.8, 15, 9.2, 8.4, 7.6, 11, 10.2, 18, 20])
ANIMALS = np.c_[EARS, FACE, WHISKERS]


def weather():
    """Quinlan's fourteen Saturday mornings (Induction of Decision Trees, 1986)."""

    def spell(initials, words):
        return [next(word for word in words.split() if word[0] == letter) for letter in initials]

    columns = [
        spell("ssorrrossrsoor", "sunny overcast rainy"),
        spell("hhhmcccmcmmmhm", "hot mild cool"),
        spell("hhhhnnnhnnnhnh", "high normal"),
        spell("cwcccwwcccwwcw", "calm windy"),
    ]
    return np.array(columns).T, np.array(spell("nnyyynynyyyyyn", "yes no"))


@pytest.mark.parametrize(
    ("counts", "gini", "entropy"),
    [
        ((6, 4), 0.48, 0.971),
        ((3, 3), 0.5, 1),
        ((5, 1), 0.278, 0.65),
        ((4, 0), 0, 0),
        ((0, 0), 0, 0),
    ],
)
def test_impurity(counts, gini, entropy):
    labels = ["a"] * counts[0] + ["b"] * counts[1]
    assert (round(impurity.gini(labels), 3), round(impurity.entropy(labels), 3)) == (gini, entropy)
    assert (
        math.copysign(1, impurity.gini(labels)) == math.copysign(1, impurity.entropy(labels)) == 1
    )


def test_the_best_gini_cut():
    x, y = np.arange(1, 11), [0, 0, 0, 1, 0, 1, 1, 1, 1, 0]
    assert impurity.best_split(x, y) == pytest.approx((3.5, 0.214), abs=5e-4)
    assert round(impurity.information_gain(y, x <= 5.5, "gini"), 3) == 0.18


def test_information_gains_of_ten_animals():
    tests = [EARS, FACE, WHISKERS, WEIGHT <= 8, WEIGHT <= 9, WEIGHT <= 13]
    gains = [round(impurity.information_gain(CAT, groups), 3) for groups in tests]
    assert gains == [0.278, 0.035, 0.125, 0.236, 0.61, 0.396]
    assert impurity.best_split(WEIGHT, CAT, "entropy") == pytest.approx((9, 0.61), abs=5e-4)


def test_the_entropy_tree_of_ten_animals(device):
    tree = gputrees.DecisionTreeClassifier(criterion="entropy", device=device).fit(ANIMALS, CAT)
    shape = [node if isinstance(node, dict) else node[0] for node in nodes_of(tree)]
    assert shape == [0, 2, {0: 1}, {1: 1}, 1, {0: 1}, {1: 1}]


@pytest.mark.parametrize(("ddof", "variance", "reduction"), [(1, 20.51, 8.84), (0, 18.46, 9.12)])
def test_the_variance_of_ten_animals(ddof, variance, reduction):
    assert round(impurity.variance(WEIGHT, ddof), 2) == variance
    assert round(impurity.variance_reduction(WEIGHT, EARS, ddof), 2) == reduction


def test_the_regression_tree_of_ten_animals(device):
    tree = gputrees.DecisionTreeRegressor(max_depth=2, device=device).fit(ANIMALS, WEIGHT)
    shape = [round(node[0], 2) for node in nodes_of(tree)]
    assert shape == [0, 1, 9.9, 17.67, 1, 9.2, 8.35]


def test_the_gain_of_outlook():
    X, y = weather()
    assert round(impurity.information_gain(y, X[:, 0]), 3) == 0.247
    assert round(impurity.gain_ratio(y, X[:, 0]), 3) == 0.156


@pytest.mark.parametrize("kind", [gputrees.ID3Classifier, gputrees.C45Classifier])
def test_the_weather_tree(kind, device):
    tree = kind(device=device).fit(*weather())
    assert (tree.get_depth(), tree.get_n_leaves()) == (2, 5)
    assert to_text(tree).splitlines() == [
        "x0 = overcast: yes (4 rows)",
        "x0 = rainy",
        "|   x3 = calm: yes (3 rows)",
        "|   x3 = windy: no (2 rows)",
        "x0 = sunny",
        "|   x2 = high: no (3 rows)",
        "|   x2 = normal: yes (2 rows)",
    ]


def test_only_id3_falls_for_an_identifier(device):
    X, y = weather()
    named = np.c_[X, [f"day {number}" for number in range(14)]]
    id3 = gputrees.ID3Classifier(device=device).fit(named, y)
    assert (id3.get_depth(), id3.get_n_leaves()) == (1, 14)
    c45 = gputrees.C45Classifier(device=device)
    assert to_text(c45.fit(named, y)) == to_text(c45.fit(X, y))


def test_a_bootstrap_holds_63_percent_of_the_rows():
    forest = gputrees.RandomForestRegressor(max_depth=1, random_state=0)
    samples = forest.fit(np.zeros((20_000, 1)), np.zeros(20_000)).estimators_samples_
    assert round(np.mean([len(set(rows.tolist())) / 20_000 for rows in samples]), 3) == 0.632


def test_impurity_refuses_what_it_cannot_measure():
    assert math.isnan(impurity.best_split([1, 1], [0, 1])[0])
    with pytest.raises(ValueError, match="groups has 1"):
        impurity.gain_ratio([0, 1], [0])
    with pytest.raises(ValueError, match="criterion"):
        impurity.information_gain([0, 1], [0, 1], "variance")
    with pytest.raises(ValueError, match="one dimension"):
        impurity.gini([[0, 1]])
