"""A cluster watches a fit as one machine does."""

import numpy as np
import pytest
from sklearn.base import clone

import gputrees
from gputrees.training.boosting.search import ParameterSearch
from tests.support.assertions import assert_same_model

_, da = map(pytest.importorskip, ("distributed", "dask.array"))

import gputrees.dask  # noqa: E402
from tests.dask.clusters import threaded_client  # noqa: E402


def test_metrics_stop_a_scheduled_fit_at_the_same_round(monkeypatch):
    monkeypatch.setattr("gputrees.training.boosting.evaluation._MOST_SAMPLED_ROWS", 200)
    rng = np.random.default_rng(0)
    X, X_val, X_new = rng.normal(size=(3, 600, 4))
    y, y_val, y_new = (table[:, 0] > rng.normal(size=600) for table in (X, X_val, X_new))
    model = gputrees.HistGradientBoostingClassifier(
        learning_rate=lambda round_: 1 / (2 + round_),
        scoring="roc_auc",
        eval_metric=["loss", "matthews_corrcoef"],
        n_iter_no_change=2,
        random_state=0,
    )
    single = clone(model).fit(X, y, X_val=X_val, y_val=y_val, eval_set=[(X_new, y_new)])

    X, X_val, X_new = (da.from_array(table, 250) for table in (X, X_val, X_new))
    with threaded_client(2, set_as_default=False) as client:
        sets = {"X_val": X_val, "y_val": y_val, "eval_set": [(X_new, da.from_array(y_new, 100))]}
        gputrees.dask.fit(model, X, y, client=client, **sets)

    assert_same_model(model, single)
    assert model.n_iter_ < 20
    for name, metrics in single.evals_result_.items():
        assert model.evals_result_[name] == metrics | {"loss": pytest.approx(metrics["loss"])}


def test_a_cluster_chooses_the_same_boosters(monkeypatch):
    monkeypatch.setattr(ParameterSearch, "_round_budget", lambda self, size: 4)
    monkeypatch.setattr("gputrees.training.boosting.search._HELD_OUT", (1, 1))
    X = np.tile(np.random.default_rng(0).normal(size=(100, 4)), (2, 1))  # copies, in other blocks
    single = gputrees.AutoBoostingRegressor(random_state=0).fit(X, y := X[:, 0] * X[:, 1])
    with threaded_client(2, set_as_default=False) as client:
        on_workers = gputrees.dask.fit(clone(single), da.from_array(X, 120), y, client=client)
    assert on_workers.chosen_params_ == single.chosen_params_
    assert_same_model(on_workers, single)
