"""SHAP values from the command."""

import numpy as np
import pytest

import gputrees

pytest.importorskip("typer")
pytest.importorskip("clevercsv")
pl = pytest.importorskip("polars")

from gputrees.cli.commands import run  # noqa: E402


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    X = pl.DataFrame(
        {"age": rng.normal(40, 9, 90).round(1), "town": rng.choice(["Ayr", "Ely"], 90)}
    )
    X.with_row_index("id").write_csv("rows.csv")
    return X, np.array(["a", "b", "c"])[
        (X["age"] > 40).to_numpy() * 1 + (X["town"] == "Ely").to_numpy()
    ]


def explained(model, *options):
    model.save("model.gputrees")
    assert run(["explain", "model.gputrees", "rows.csv", "-o", "out.csv", *options]) == 0
    return pl.read_csv("out.csv")


def test_a_boosters_probabilities_add_up(table):
    X, y = table
    model = gputrees.HistGradientBoostingClassifier(max_iter=3).fit(X, y == "c")
    found = explained(model, "--background", "rows.csv", "--explained", "probability")
    assert found.columns == ["base_value", "shap_age", "shap_town"]
    np.testing.assert_allclose(found.sum_horizontal(), model.predict_proba(X)[:, 1])


def test_interactions_have_a_line_for_each_class_and_column(table):
    model = gputrees.HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=5).fit(*table)
    found = explained(model, "--interactions", "--keep", "id")
    lines = found.filter(pl.col("output") == "b", pl.col("with") == "town")
    assert lines["id"].to_list() == list(range(90))
    expected = gputrees.explain.shap_interaction_values(model, table[0]).values[:, 1, :, 1]
    np.testing.assert_allclose(lines.select("shap_age", "shap_town"), expected)
    assert run(
        ["explain", "model.gputrees", "rows.csv", "--interactions", "--background", "rows.csv"]
    )


def test_an_isolation_forest_is_described_without_a_target(table, capsys):
    gputrees.IsolationForest(n_estimators=5).fit(table[0]).save("model.gputrees")
    assert run(["describe", "model.gputrees", "rows.csv"]) == 0
    assert "Share of anomalies" in capsys.readouterr().out
