"""Figures that tutorials print for the Titanic passengers. These need `--data`."""

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder

from gputrees import DecisionTreeClassifier, RandomForestClassifier, impurity

pd = pytest.importorskip("pandas")

NUMBERS, LABELS = ["pclass", "age", "sibsp", "parch", "fare"], ["sex", "embarked"]


@pytest.fixture(scope="module")
def passengers(data_folder):
    frame = pd.read_csv(data_folder / "titanic.csv")
    frame["family"] = frame.sibsp + frame.parch + 1
    frame["deck"] = frame.deck.fillna("unknown")
    frame["noise"] = np.random.default_rng(0).normal(size=len(frame))
    train, test = train_test_split(frame, test_size=0.25, stratify=frame.survived, random_state=0)
    assert len(train) == 668
    return train, test


def prepared(model, numbers=NUMBERS, labels=LABELS):
    one_hot = OneHotEncoder(drop="if_binary", handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer(
        (SimpleImputer(strategy="median"), numbers),
        (make_pipeline(SimpleImputer(strategy="most_frequent"), one_hot), labels),
        verbose_feature_names_out=False,
    )
    return Pipeline([("columns", columns), ("model", model)])


@pytest.mark.parametrize(("criterion", "gain"), [("gini", 0.022), ("entropy", 0.04)])
def test_men_are_cut_at_thirteen(passengers, criterion, gain):
    train = passengers[0]
    men = train.fillna({"age": train.age.median()}).query("sex == 'male'")
    assert impurity.best_split(men.age, men.survived, criterion) == pytest.approx(
        (13, gain), abs=5e-4
    )


def test_a_tree_of_depth_two(passengers):
    train = passengers[0]
    tree = prepared(DecisionTreeClassifier(max_depth=2)).fit(train, train.survived)
    people = train[:3].assign(sex=["male", "female", "male"], age=[8, 30, 30], pclass=3)
    assert tree.predict_proba(people)[:, 1].round(2).tolist() == [0.57, 0.49, 0.16]


def test_a_grid_search_over_depth_and_leaf_size(passengers):
    train = passengers[0]
    grid = {
        "model__max_depth": [2, 3, 4, 5, 6, 8, None],
        "model__min_samples_leaf": [1, 3, 5, 10, 20],
    }
    search = GridSearchCV(prepared(DecisionTreeClassifier(random_state=0)), grid)
    best = search.fit(train, train.survived).best_estimator_[-1]
    assert search.best_score_ == pytest.approx(0.83, abs=0.01)
    assert (best.max_depth, best.min_samples_leaf) == (8, 5)
    assert best.get_n_leaves() == pytest.approx(52, abs=3)


def test_only_impurity_importance_falls_for_noise(passengers):
    train, test = passengers
    forest = prepared(RandomForestClassifier(200, random_state=0), [*NUMBERS, "noise"])
    forest.fit(train, train.survived)
    by_impurity = pd.Series(forest[-1].feature_importances_, forest[0].get_feature_names_out())
    assert by_impurity.nlargest(3).to_dict() == pytest.approx(
        {"sex_male": 0.26, "fare": 0.2, "noise": 0.18}, abs=0.02
    )
    shuffled = permutation_importance(forest, test, test.survived, n_repeats=10, random_state=0)
    by_permutation = pd.Series(shuffled.importances_mean, test.columns)
    assert by_permutation.noise == pytest.approx(0, abs=0.02)
    assert by_permutation.sex == pytest.approx(0.16, abs=0.03)


def test_forests_on_two_halves_agree_more_than_trees(passengers):
    train, test = passengers

    def disagreement(model):
        fractions = []
        for seed in range(10):
            halves = train_test_split(train, test_size=0.5, random_state=seed)
            first, second = (
                prepared(model).fit(half, half.survived).predict(test) for half in halves
            )
            fractions.append(np.mean(first != second))
        return np.mean(fractions)

    trees = disagreement(DecisionTreeClassifier(random_state=0))
    forests = disagreement(RandomForestClassifier(200, random_state=0))
    assert (trees, forests) == pytest.approx((0.22, 0.16), abs=0.04)
    assert trees > forests


def test_a_tuned_forest_with_family_and_deck(passengers):
    train, test = passengers
    forest = prepared(
        RandomForestClassifier(300, random_state=0), [*NUMBERS, "family"], [*LABELS, "deck"]
    )
    grid = {
        "model__max_depth": [5, 8, None],
        "model__min_samples_leaf": [1, 3],
        "model__max_features": ["sqrt", 0.5],
    }
    search = GridSearchCV(forest, grid)
    search.fit(train, train.survived)
    assert search.best_score_ == pytest.approx(0.84, abs=0.02)
    assert search.score(test, test.survived) == pytest.approx(0.82, abs=0.02)
