"""What the pictures hold."""

import itertools

import numpy as np
import pandas as pd
import pytest

import gputrees
from gputrees import plot
from tests.support.datasets import messy_frame, noisy_table
from tests.support.estimators import MODELS, fit_model

pytest.importorskip("matplotlib").use("agg")
pyplot = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("own_axes", [False, True])
@pytest.mark.parametrize("name", ["tree", "multiway tree", "multiclass booster", "extra trees"])
def test_no_boxes_overlap(name, own_axes):
    model, _ = fit_model(name, *messy_frame())
    given = pyplot.subplots(figsize=(5, 9))[1] if own_axes else None
    ax = plot.tree(model, 2 if "multiway" in name else 3, tree=0, ax=given)
    assert given in (None, ax)
    ax.figure.draw_without_rendering()
    boxes = [patch.get_window_extent() for patch in ax.patches]
    texts = [text.get_window_extent() for text in ax.texts]
    assert len(boxes) >= 7
    for extents in (boxes, texts):
        assert not any(a.overlaps(b) for a, b in itertools.combinations(extents, 2))
    for text in texts:  # a condition is outside the boxes, and any other text inside one
        touched = [box.count_contains(text.corners()) for box in boxes if box.overlaps(text)]
        assert touched in ([], [4])


@pytest.mark.parametrize("name", MODELS)
def test_charts_show_the_models_own_figures(name):
    frame, y = messy_frame()
    model, y = fit_model(name, frame, y)
    left, _ = plot.importances(model, frame, y, random_state=0)
    shown = {
        label.get_text(): bar.get_width()
        for label, bar in zip(left.get_yticklabels(), left.patches, strict=True)
    }
    assert shown == dict(zip(frame, model.feature_importances_, strict=True))
    assert plot.score_by_trees(model, frame, y).lines[0].get_ydata()[-1] == pytest.approx(
        model.score(frame, y)
    )
    ax = plot.decision_regions(model, frame, y, features=["joined", "town"])
    assert ax.get_yticklabels()[0].get_text() == "town 00"
    assert ax.get_xticklabels()[0].get_text().startswith("2024-")


def test_the_fitted_line_is_the_prediction():
    X, y = noisy_table(200, 1, 0)
    model, y = fit_model("poisson booster", X, y)
    grid, line = plot.regression_fit(model, X, y).lines[0].get_data()
    np.testing.assert_array_equal(line, model.predict(grid[:, None]))
    with pytest.raises(ValueError, match="takes 1 of the model's columns"):
        plot.regression_fit(model, X, feature="height")


@pytest.mark.parametrize(
    ("start", "step", "label"),
    [
        (np.datetime64("2024-01-10T05:06:07", "ns"), np.timedelta64(3, "D"), "2024-03-01"),
        (np.datetime64("2024-01-10T05:06:07", "us"), np.timedelta64(5, "m"), "2024-01-10T06:00"),
        (np.timedelta64(500, "s"), np.timedelta64(7, "s"), "0:10:00"),
    ],
)
def test_times_have_round_ticks_in_the_right_place(start, step, label):
    frame = pd.DataFrame({"time": start + step * np.arange(100)})
    model = gputrees.DecisionTreeRegressor().fit(frame, np.arange(100.0))
    ax = plot.regression_fit(model, frame)
    assert ax.get_xticklabels()[0].get_text() == label
    time = pd.Timestamp(label) if start.dtype.kind == "M" else pd.Timedelta(label)
    assert ax.get_xticks()[0] == gputrees.export.encode(model, pd.DataFrame({"time": [time]}))


def test_the_last_possible_time_has_an_axis():
    frame = pd.DataFrame({"ends": [pd.Timestamp("2024"), pd.Timestamp.max]}, dtype="M8[ns]")
    ax = plot.regression_fit(gputrees.DecisionTreeRegressor().fit(frame, [0.0, 1.0]), frame)
    assert ax.get_xticklabels()[0].get_text() == "2030-01-01"


def test_dollar_signs_are_not_formulas():
    frame, y = messy_frame()
    frame = frame.rename(columns={"age": r"$\bad{$"}).assign(plan=frame.plan + r"$\bad{$")
    labels = np.where(y > np.median(y), r"$\bad{$", "_hidden")
    tree = gputrees.DecisionTreeClassifier(max_depth=3).fit(frame, labels)
    regions = plot.decision_regions(tree, frame, labels, features=[0, 2])
    for ax in (plot.tree(tree), plot.importances(tree, frame, labels)[0], regions):
        ax.figure.canvas.draw()
    assert [text.get_text() for text in regions.get_legend().get_texts()] == tree.classes_.tolist()


def test_a_box_has_the_classes_and_the_impurity():
    X, y = np.arange(8)[:, None] > 3, ["no"] * 5 + ["yes", "yes", "no"]
    ax = plot.tree(gputrees.DecisionTreeClassifier().fit(X, y))
    assert [text.get_text() for text in ax.texts] == [
        *("x0?", "8 rows, gini 0.375\nno: 6 (75%)\nyes: 2 (25%)"),
        *("x0 is false", "→ no", "4 rows, gini 0.000\nno: 4 (100%)\nyes: 0 (0%)"),
        *("x0 is true", "→ no", "4 rows, gini 0.500\nno: 2 (50%)\nyes: 2 (50%)"),
    ]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["no", "yes"]


def test_other_columns_are_averaged_over_the_rows():
    X, y = noisy_table(200, 3, 2, n_values=8)
    model = gputrees.DecisionTreeClassifier(max_depth=5).fit(X, y)
    ax = plot.decision_regions(model, X, features=[1, 2])
    assert ax.get_title() == "Averaged over the 1 other column of 200 rows"
    corners, drawn = ax.collections[0].get_coordinates(), ax.collections[0].get_array()
    for row, column in [(5, 20), (50, 50), (70, 90)]:
        X[:, 1:] = (corners[row, column] + corners[row + 1, column + 1]) / 2
        assert drawn[row, column] == pytest.approx(model.predict_proba(X)[:, 1].mean())


def test_a_rankers_score_is_named_and_each_quantile_has_a_line():
    X, y = noisy_table(200, 2, 3)
    qid = np.arange(200) // 10
    ranker = gputrees.HistGradientBoostingRanker(max_iter=2).fit(X, y, qid=qid)
    assert plot.score_by_trees(ranker, X, y, qid=qid).get_ylabel() == "NDCG@10"
    model = gputrees.HistGradientBoostingRegressor("quantile", quantile=[0.1, 0.9], max_iter=2)
    low, high = plot.regression_fit(model.fit(X, y), X).lines
    assert (low.get_ydata() < high.get_ydata()).all()


def test_a_box_lists_several_outputs_a_line_each():
    X = np.arange(40.0)[:, None] // 20
    ax = plot.tree(gputrees.DecisionTreeRegressor().fit(X, X * [2, -4]))
    title, figures = (text.get_text() for text in ax.texts[-2:])
    assert (title, figures.splitlines()[-2:]) == ("→ predicts", ["y0: 2", "y1: -4"])

    X, y = noisy_table(200, 2, 0)
    model = gputrees.HistGradientBoostingRegressor(max_iter=1, multi_strategy="multi_output_tree")
    ax = plot.tree(model.fit(X, np.c_[y, X[:, 0]]))
    title, figures = (text.get_text() for text in ax.texts[-2:])
    assert title == "→ adds"
    assert [line.partition(" ")[2] for line in figures.splitlines()] == ["rows", "for y0", "for y1"]
