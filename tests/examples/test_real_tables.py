"""Accuracy on public tables. These need `--data`."""

import numpy as np
import pytest
import sklearn.ensemble
from sklearn.model_selection import cross_val_score

import gputrees
from benchmarks.cases import read_frame, read_table

pd = pytest.importorskip("pandas")


@pytest.mark.parametrize(
    ("name", "n_rows", "n_folds"), [("flights", 30_000, 2), ("adult", 20_000, 2), ("ames", 2344, 5)]
)
@pytest.mark.parametrize("n_trees", [16, pytest.param(100, marks=pytest.mark.slow)])
def test_a_raw_frame_scores_as_well_as_scikit_learn_on_codes_or_one_hot(
    data_folder, name, n_rows, n_folds, n_trees
):
    frame, y = (part[:n_rows] for part in read_frame(data_folder / f"{name}.parquet")[:2])
    labels = frame.select_dtypes("category")
    codes = frame.assign(**{column: labels[column].cat.codes for column in labels})
    one_hot = pd.get_dummies(codes, columns=[c for c in labels if labels[c].nunique() < 256])
    kind = "RandomForestRegressor" if name == "ames" else "RandomForestClassifier"

    def score(library, X):
        return cross_val_score(
            getattr(library, kind)(n_trees, n_jobs=-1, random_state=0), X, y, cv=n_folds
        ).mean()

    noise = 0.002  # between seeds
    assert (
        score(gputrees, frame) >= max(score(sklearn.ensemble, X) for X in (codes, one_hot)) - noise
    )


@pytest.mark.parametrize("name", ["adult", "letter", "shuttle", "spambase", "mfeat"])
def test_gini_and_entropy_forests_score_alike(data_folder, name):
    X, y, X_test, y_test, _ = read_table(data_folder / f"{name}.parquet", keep_missing=True)
    gini, entropy = (
        gputrees.RandomForestClassifier(criterion=criterion, random_state=0)
        .fit(X, y)
        .score(X_test, y_test)
        for criterion in ("gini", "entropy")
    )
    standard_error = np.sqrt(gini * (1 - gini) / len(y_test))
    assert abs(gini - entropy) <= 2 * standard_error + 1 / len(y_test)


def test_accuracy_rises_with_trees_and_categories_off(data_folder):
    X, y, X_test, y_test, _ = read_table(data_folder / "letter.parquet", keep_missing=True)
    forest = gputrees.RandomForestClassifier(warm_start=True, random_state=0)
    scores = [
        forest.set_params(n_estimators=n).fit(X, y).score(X_test, y_test)
        for n in (1, 5, 10, 50, 200)
    ]
    steps = np.diff(scores)
    assert (steps[:3] > 0.01).all()
    assert abs(steps[3]) < 0.01


@pytest.mark.parametrize("name", ["california_housing", "diamonds", "ames"])
def test_quantile_intervals_cover_their_share(data_folder, name):
    X, y, X_test, y_test, _ = read_frame(data_folder / f"{name}.parquet")
    forest = gputrees.RandomForestRegressor(
        40, min_samples_leaf=5, keep_targets=True, random_state=0
    )
    low, median, high = forest.fit(X, y).predict_quantiles(X_test, [0.05, 0.5, 0.95]).T
    assert 0.89 <= np.mean((low <= y_test) & (y_test <= high)) <= 0.97
    # Prices repeat, so many equal their median.
    assert max(np.mean(y_test < median), np.mean(y_test > median)) <= 0.54
