"""The command's options for boosters and for anomalies."""

import io

import numpy as np
import pytest

import gputrees
from tests.support.assertions import assert_same_model

pytest.importorskip("typer")
pytest.importorskip("clevercsv")
pl = pytest.importorskip("polars")

from gputrees.cli.commands import run as main  # noqa: E402
from tests.cli.test_cli import command  # noqa: E402, F401


@pytest.fixture
def tables(command):  # noqa: F811
    rng, frames = np.random.default_rng(0), []
    for name in ("train.csv", "later.csv"):
        frame = pl.DataFrame(rng.normal(size=(300, 3)), ["a", "b", "known"])
        frames.append(frame.with_columns(y=frame["a"] + frame["known"] + rng.normal(size=300)))
        frames[-1].write_csv(name)
    return command, *frames


def predictions(command, line):  # noqa: F811
    return pl.read_csv(io.StringIO(command(f"predict model later.csv {line}")))


def test_validation_files_offsets_and_a_history(tables):
    run, train, later = tables
    run(
        "train train.csv --target y -o model --model boosting --offset known --history log.csv "
        "--validation train.csv --validation later.csv --set eval_metric=mae"
    )
    X, X_val, offsets = train["a", "b"], later["a", "b"], later["known"]
    expected = gputrees.HistGradientBoostingRegressor(eval_metric="mae", random_state=0)
    expected.fit(
        X, train["y"], offset=train["known"], X_val=X_val, y_val=later["y"], offset_val=offsets
    )
    assert_same_model(gputrees.load("model").with_offset(0), expected.with_offset(0))
    errors = expected.evals_result_["validation"]["mae"]
    assert pl.read_csv("log.csv")["later.csv mae"].to_list() == errors
    assert f"mae\t{errors[2]:.6g}\n" in run("evaluate model later.csv --rounds 3")
    found = predictions(run, "--rounds 3")["prediction"]
    np.testing.assert_array_equal(found, expected.first_rounds(3).predict(X_val, offset=offsets))
    assert "Root mean squared error" in run("describe model later.csv")


def test_automatic_boosting_says_what_it_chose(tables, capsys):
    assert main(["train", "train.csv", "--target=y", "--output=model", "--model=auto"]) == 0
    model = gputrees.load("model")
    assert capsys.readouterr().err.count("max_leaf_nodes=") == len(model.chosen_params_)
    assert model.score(tables[2], tables[2]["y"]) > 0.5


def test_a_regressors_loss_makes_small_counts_numbers(tables):
    run, train, _ = tables
    train.with_columns(y=train["y"].abs().cast(int)).write_csv("train.csv")
    run("train train.csv --target y -o model --model boosting --set loss=poisson --set max_iter=2")
    assert isinstance(gputrees.load("model"), gputrees.HistGradientBoostingRegressor)


def test_a_ranker_reads_its_queries(tables):
    run, train, later = tables
    train = train.with_columns(y=(train["y"] > 0).cast(int), known=np.arange(300) % 30)
    train.write_csv("train.csv")
    run("train train.csv --target y -o model --model ranker --query known --set max_iter=3")
    rows = {"X": train["a", "b"], "y": train["y"], "qid": train["known"]}
    expected = gputrees.HistGradientBoostingRanker(max_iter=3, random_state=0).fit(**rows)
    assert f"ndcg@10\t{expected.score(**rows):.6g}\n" in run("evaluate model train.csv")
    later.drop("known").write_csv("later.csv")
    np.testing.assert_array_equal(predictions(run, "")["prediction"], expected.predict(later))


def test_anomalies_need_no_target(tables):
    run, train, later = tables
    run("train train.csv -o model --model isolation --set n_estimators=5")
    expected = gputrees.IsolationForest(n_estimators=5, random_state=0).fit(train)
    found = predictions(run, "")
    np.testing.assert_array_equal(found["prediction"], expected.predict(later))
    np.testing.assert_array_equal(found["score"], expected.score_samples(later))
    assert "no --target" in run("train train.csv -o model --model isolation --target y", status=2)
    assert "no target" in run("evaluate model later.csv", status=1)
    assert "needs a booster" in run("predict model later.csv --rounds 2", status=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target y --model ranker", "needs a --query"),
        ("--target y --offset known", "forest takes no --offset"),
        ("--target y --validation later.csv", "forest takes no --validation"),
        ("--target y --model boosting --history model", "the same file"),
        ("--target y --model boosting --history log.xlsx", "not .xlsx"),
    ],
)
def test_options_that_do_not_go_together(tables, options, message):
    assert message in tables[0](f"train train.csv -o model {options}", status=1)


def test_several_targets(tables):
    run, train, later = tables
    train.with_columns(pl.when(pl.col("a") < 2).then("known")).write_csv("train.csv")
    run("train train.csv --target y --target known -o model --model boosting --set max_iter=3")
    train = train.filter(pl.col("a") < 2)
    expected = gputrees.HistGradientBoostingRegressor(max_iter=3, random_state=0)
    expected.fit(train["a", "b"], train["y", "known"])
    found = predictions(run, "")["prediction_y", "prediction_known"]
    np.testing.assert_array_equal(found, expected.predict(later))
    r2 = expected.score(later, later["y", "known"])
    assert f"r2\t{r2:.6g}\n" in run("evaluate model later.csv")
    assert "y and known" in run("describe model later.csv")


def test_several_labels(tables):
    run, _, later = tables
    later = later.with_columns(y=later["y"] > 0, known=(later["a"] > 1).cast(int))
    later.write_csv("later.csv")
    run("train later.csv --target y --target known -o model --model boosting --set max_iter=30")
    found = predictions(run, "--probabilities")
    assert (found["prediction_known"] == (found["probability_known"] > 0.5)).all()
    accuracy = (found["prediction_y"] == later["y"]).mean()
    assert f"accuracy_y\t{accuracy:.6g}\n" in run("evaluate model later.csv")


def test_several_quantiles(tables):
    run, _, later = tables
    settings = "--set loss=quantile --set quantile=[0.1,0.9] --set max_iter=3"
    run(f"train train.csv --target y -o model --model boosting {settings}")
    covered = (later["y"] <= predictions(run, "")["prediction_0.9"]).mean()
    assert f"at_or_below_0.9\t{covered:.6g}\n" in run("evaluate model later.csv")
