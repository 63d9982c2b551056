"""Rules, tables, text and descriptions."""

import re

import numpy as np
import pytest
from sklearn.metrics import log_loss

import gputrees
from gputrees import explain
from gputrees.explain import describe, node_table, rules, scores_by_trees, to_graphviz, to_text
from tests.support.datasets import as_labels, edge_rows, messy_frame, noisy_table
from tests.support.estimators import MODELS, fit_model

pd = pytest.importorskip("pandas")


def holds(condition, frame):
    """Read a condition as a person would."""
    test, or_missing = condition.removesuffix(" or missing"), condition.endswith(" or missing")
    name = next(word for word in test.split() if word in frame)
    column, before, after = frame[name], *test.split(name, 1)
    if after.startswith(" is "):
        return {" is missing": column.isna(), " is not missing": column.notna()}[after]
    if match := re.fullmatch(r" (=|!=|in|not in) \{?(.*?)\}?", after):
        found = column.isin(match[2].split(", ")) == (match[1] in ("=", "in"))
    else:
        parse = pd.Timestamp if name == "joined" else float
        found = column <= parse(after[4:]) if "<=" in after else column > parse(after[3:])
        found &= column > parse(before[:-3]) if before else True
    return found & column.notna() | column.isna() & or_missing


@pytest.mark.parametrize("name", ["tree", "regression tree", "multiway tree"])
def test_each_rule_covers_its_own_rows(name):
    frame, y = messy_frame()
    model, y = fit_model(name, frame := frame.drop(columns="noise"), y)
    found = rules(model)
    assert len(found) == model.get_n_leaves()
    for rule in found:
        rows = np.all([holds(condition, frame) for condition in rule.conditions], axis=0)
        assert (rows.sum(), rows.mean()) == (rule.n_rows, pytest.approx(rule.support))
        assert (model.predict(frame[rows]) == rule.prediction).all()
        if rule.confidence is None:
            assert rule.spread == pytest.approx(y[rows].std(), abs=1e-3)
        else:
            assert rule.confidence == pytest.approx(np.mean(y[rows] == rule.prediction))


def test_text_reaches_the_same_leaves_at_the_thresholds():
    X, y = noisy_table(200, 3, 0, missing=0.05)
    tree = gputrees.DecisionTreeRegressor(max_depth=4).fit(X, y)
    rows = pd.DataFrame(edge_rows(tree, X), columns=["x0", "x1", "x2"])
    predicted, reaching = np.full(len(rows), np.nan), [True]
    for line in to_text(tree, digits=None).splitlines():
        depth, (condition, _, leaf) = line.count("|"), line.lstrip("| ").partition(": ")
        reaching[depth + 1 :] = [reaching[depth] & holds(condition, rows)]
        if leaf:
            predicted[reaching[-1]] = float(leaf.split()[0])
    np.testing.assert_allclose(predicted, tree.predict(rows.to_numpy()), rtol=1e-5)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize("name", MODELS)
def test_the_node_table_adds_up(name, library):
    frame, y = messy_frame()
    model, _ = fit_model(name, frame, y)
    table = node_table(model, library=pytest.importorskip(library).__name__)
    table = table if library == "pandas" else table.to_pandas()
    assert table.is_leaf.sum() == model._forest.n_leaves().sum()
    assert set(table.feature.dropna()) <= set(frame)
    below = table[table.parent >= 0].groupby(["tree", "parent"]).n_rows.sum()
    assert below.tolist() == table[~table.is_leaf].n_rows.tolist()
    assert table.condition.str.contains("town 0").any()


@pytest.mark.parametrize("name", MODELS)
def test_every_model_can_be_described_and_drawn_as_a_graph(name):
    frame, y = messy_frame()
    model, y = fit_model(name, frame, y)
    for arguments in [(), (frame,), (frame, y)]:
        description = describe(model, *arguments)
        lines = str(description).splitlines()
        assert len(lines) < 40
        assert max(map(len, lines)) <= 100
        assert description.rules
        assert not any(
            "leak" in warning or "identifier" in warning for warning in description.warnings
        )
    assert pytest.approx(model.score(frame, y)) in description.scores.values()
    assert scores_by_trees(model, frame, y)[-1] == pytest.approx(model.score(frame, y))
    assert to_graphviz(model, tree=0).count(" -> ") == len(node_table(model, tree=0)) - 1


def test_an_ensemble_needs_a_tree_to_be_chosen():
    model, _ = fit_model("multiclass booster", *messy_frame())
    with pytest.raises(TypeError, match="12 trees"):
        rules(model)
    assert f"for {model.classes_[1]}" in to_text(model, tree=4)


def warnings_of(estimator, X, y, *rows):
    return " ".join(describe(estimator.set_params(random_state=0).fit(X, y), *rows).warnings)


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("kind", ["DecisionTree", "RandomForest", "HistGradientBoosting"])
def test_a_leak_and_identifiers_are_named(kind, given):
    frame, y = messy_frame()
    y, estimator = as_labels(y, 2), getattr(gputrees, f"{kind}Classifier")()
    frame = frame.assign(
        outcome=np.where(y == "low", "no", "yes"),
        ticket=[f"T{n}" for n in range(400)],
        row=range(400),
    )
    text = warnings_of(estimator, frame, y, *[frame, y] * given)
    assert "'outcome' alone gives the answer" in text
    assert ("'ticket', 'row' may be" if given else "'ticket' may be") in text


def test_overfitting_is_found_in_each_family():
    X, y = noisy_table(800, 6, 2)
    coin = np.random.default_rng(0).integers(2, size=800)
    tree, fresh = gputrees.DecisionTreeClassifier, (X[400:], y[400:])
    assert "The tree overfits" in warnings_of(tree(), X[:400], y[:400], *fresh)
    assert "probably overfits" in warnings_of(tree(), X, y)
    assert not warnings_of(tree(min_samples_leaf=30), X[:400], y[:400], *fresh)
    assert "The trees overfit" in warnings_of(
        gputrees.RandomForestRegressor(oob_score=True), X, coin
    )
    assert not warnings_of(gputrees.RandomForestClassifier(), X[:400], y[:400], *fresh)
    booster = gputrees.HistGradientBoostingRegressor(learning_rate=0.5)
    assert "Boosting overfits" in warnings_of(booster, X[:400], coin[:400], X[400:], coin[400:])


def test_titanics_alive_is_a_leak(data_folder):
    frame = pd.read_csv(data_folder / "titanic.csv")
    y = frame.pop("survived")
    assert "'alive' alone" in warnings_of(gputrees.RandomForestClassifier(), frame, y, frame, y)
    assert not warnings_of(
        gputrees.RandomForestClassifier(), X := frame.drop(columns="alive"), y, X, y
    )


def test_users_text_stays_text():
    name, label = '<script>"\\N&lt;', "</td>\x1b[2J\n"
    frame = pd.DataFrame({name: ["<b>", "plain"]})
    tree = gputrees.DecisionTreeClassifier().fit(frame, [label, "other"])
    page = describe(tree)._repr_html_()
    assert not re.search("<script>|<b>|</td>\\\\x1b", page)
    assert "\x1b" not in str(describe(tree)) + to_text(tree)
    assert '[label="<script>\\"\\\\N&amp;lt; = <b>' in to_graphviz(tree)


@pytest.mark.parametrize("step", [1e-4, np.pi * 1e-7])
def test_close_thresholds_are_told_apart(step):
    x = -122.419 + step * np.arange(6)[:, None]
    found = explain.rules(gputrees.DecisionTreeClassifier().fit(x, np.arange(6) % 2))
    ends = {word for rule in found for word in rule.conditions[0].split() if word.startswith("-")}
    assert len(ends) == 5


def test_other_rows_with_the_same_labels_are_not_taken_for_the_training_rows():
    X, y = np.random.default_rng(0).normal(size=(120, 3)), np.arange(120) // 60
    forest = gputrees.RandomForestClassifier(10).fit(X[::2], y[::2])
    assert "training rows" in str(explain.describe(forest, X[::2], y[::2]).scores)
    assert "training rows" not in str(explain.describe(forest, X[1::2], y[1::2]).scores)
    with pytest.raises(ValueError, match="needs the training rows"):
        explain.permutation_importance(forest, X[1::2], y[1::2], out_of_bag=True)


def stump_text(column, y, **options):
    tree = gputrees.DecisionTreeClassifier(**{"max_depth": 1} | options)
    return to_text(tree.fit(pd.DataFrame({"x": column}), y))


def test_conditions_read_as_a_person_writes_them():
    flags, y = np.arange(6) > 2, [0, 0, 1, 1, 1, 1]
    assert stump_text(flags, y) == "x is false: 0 (67% of 3 rows)\nx is true: 1 (3 rows)"
    assert stump_text([24.15, 25.4667], [0, 1]).startswith("x <= 24.80835: ")
    assert "missing" not in stump_text([1, 2, 3], [0, 1, 1])
    assert "x > 1.5 or missing" in stump_text([1, 2, None], [0, 1, 1])
    times = pd.to_timedelta([8, 9], "h")
    assert stump_text(times, [0, 1]).startswith("x <= 8:30:00: ")
    assert stump_text(pd.to_timedelta([0, 21000], "ms"), [0, 1]).startswith("x <= 0:00:10.5: ")
    huge = [-(2**62), 0, 1, 2**62, 2**62 + 1]
    assert stump_text(huge, [0, 0, 0, 0, 1]).startswith(f"x <= {2**62}: ")


def test_ordered_categories_are_shown_by_name():
    sizes = pd.Categorical.from_codes([0, 1, 2, 3] * 2, ["S", "M", "L", "XL"], ordered=True)
    tree = gputrees.DecisionTreeRegressor().fit(pd.DataFrame({"size": sizes}), [0, 1, 5, 5] * 2)
    assert {rule.conditions for rule in rules(tree)} == {
        ("size <= S",),
        ("size = M",),
        ("size > M",),
    }
    assert "size <= M" in node_table(tree).condition.tolist()


def test_rounding_noise_is_shown_as_zero():
    X, y = noisy_table(200, 2, 0)
    booster = gputrees.HistGradientBoostingRegressor(max_iter=1).fit(X, y)
    assert '\\n200 rows\\nvalue +0"]' in to_graphviz(booster)


def test_scores_by_trees_take_a_scorer():
    X, y = noisy_table(200, 2, 2)
    booster = gputrees.HistGradientBoostingClassifier(max_iter=3).fit(X, y)
    expected = [-log_loss(y, stage) for stage in booster.staged_predict_proba(X)]
    np.testing.assert_allclose(scores_by_trees(booster, X, y, scoring="neg_log_loss"), expected)


def test_missing_values_are_not_mentioned_where_none_can_arrive():
    x = np.r_[np.arange(8.0), [np.nan] * 20][:, None]
    text = to_text(gputrees.DecisionTreeClassifier().fit(x, [0] * 3 + [1] * 5 + [2] * 20))
    assert text.splitlines()[:3] == [
        "x0 is not missing",
        "|   x0 <= 2.5: 0 (3 rows)",
        "|   x0 > 2.5: 1 (5 rows)",
    ]
