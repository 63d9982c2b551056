"""A cluster finds the same target statistics and fine bins as one machine."""

import numpy as np
import pytest
from sklearn.base import clone

import gputrees
from benchmarks.hard_tables import shops
from tests.support.assertions import assert_same_model

_, da, dd = map(pytest.importorskip, ("distributed", "dask.array", "dask.dataframe"))

import gputrees.dask  # noqa: E402
from tests.dask.clusters import threaded_client  # noqa: E402


@pytest.mark.parametrize(
    "estimator",
    [
        gputrees.RandomForestRegressor(12, oob_score=True, max_samples=0.2),
        gputrees.GradientBoostingRegressor(n_estimators=3, n_iter_no_change=5),
    ],
    ids=["forest", "booster"],
)
def test_the_model_is_the_single_machines(estimator):
    rng = np.random.default_rng(0)
    X, y = shops(rng, 400, 10)
    X["day"] = rng.integers(1000, size=len(y))
    y = y + 2 * rng.normal(size=1000)[X.day]
    single = clone(estimator).set_params(random_state=0).fit(X, y)
    coarse = clone(single).set_params(max_bins=255).fit(X, y)
    assert single.is_target_encoded_.any()
    assert not np.array_equal(single.predict(X), coarse.predict(X))

    with threaded_client(2, set_as_default=False) as client:
        on_workers = gputrees.dask.fit(clone(single), dd.from_pandas(X, 3), y, client=client)

    assert_same_model(on_workers, single)
    if hasattr(single, "oob_score_"):
        assert on_workers.oob_score_ == single.oob_score_


def test_offsets_stay_with_their_rows():
    rng = np.random.default_rng(0)
    X, _ = shops(rng, 20, 30)
    offset = rng.normal(size=len(X))
    y = rng.poisson(np.exp(offset))
    single = gputrees.HistGradientBoostingRegressor(
        "tweedie", max_iter=3, early_stopping=True, keep_best=False, random_state=0
    ).fit(X, y, offset=offset)
    numbers = rng.normal(size=(len(y), 2))
    of_arrays = clone(single).fit(numbers, y, offset=offset)

    with threaded_client(2, set_as_default=False) as client:
        frame = dd.from_pandas(X.assign(known=offset), 3)
        on_workers = gputrees.dask.fit(
            clone(single), frame[list(X)], y, client=client, offset=frame.known
        )
        lazy = [
            gputrees.dask.predict(on_workers, frame, offset="known"),
            gputrees.dask.predict(of_arrays, da.from_array(numbers, 250), offset=offset),
        ]
        from_frame, from_array = (client.compute(result).result() for result in lazy)
        with pytest.raises(TypeError, match="name a column"):
            gputrees.dask.predict(on_workers, frame, offset=frame.known)
        with pytest.raises(ValueError, match="ranker cannot be fitted"):
            gputrees.dask.fit(gputrees.HistGradientBoostingRanker(), frame, y, qid=y)

    assert_same_model(on_workers, single)
    np.testing.assert_array_equal(from_frame, single.predict(X, offset=offset))
    np.testing.assert_array_equal(from_array, of_arrays.predict(numbers, offset=offset))


def test_an_isolation_forest_is_the_single_machines():
    X, _ = shops(np.random.default_rng(0), 20, 30)
    single = gputrees.IsolationForest(n_estimators=4, contamination=0.1, random_state=0).fit(X)

    with threaded_client(2, set_as_default=False) as client:
        frame = dd.from_pandas(X, 3)
        on_workers = gputrees.dask.fit(clone(single), frame, client=client)
        predicted = client.compute(gputrees.dask.predict(on_workers, frame)).result()

    assert on_workers.offset_ == single.offset_
    np.testing.assert_array_equal(predicted, single.predict(X))


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
@pytest.mark.parametrize("task", ["outputs", "labels", "classes"])
def test_several_columns_of_scores(task, strategy):
    X = np.random.default_rng(0).normal(size=(400, 4))
    y = {"outputs": X * X[:, :1], "labels": X > 0.5, "classes": X.argmax(axis=1)}[task]
    kind = "Regressor" if task == "outputs" else "Classifier"
    single = getattr(gputrees, f"HistGradientBoosting{kind}")(
        max_iter=2, subsample=0.8, early_stopping=True, multi_strategy=strategy, random_state=0
    ).fit(X, y)
    method = "predict" if task == "outputs" else "predict_proba"

    with threaded_client(2):
        on_cluster = da.from_array(X, (150, 4))
        on_workers = gputrees.dask.fit(clone(single), on_cluster, da.from_array(y, 100))
        predicted = getattr(gputrees.dask, method)(on_workers, on_cluster).compute()

    assert_same_model(on_workers, single)
    np.testing.assert_allclose(on_workers.validation_score_, single.validation_score_)
    np.testing.assert_array_equal(predicted, getattr(single, method)(X))
