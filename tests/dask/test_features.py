"""A cluster finds the same target statistics and fine bins as one machine."""

import numpy as np
import pytest
from sklearn.base import clone

import gputrees
from benchmarks.hard_tables import shops
from tests.support.assertions import assert_same_model

_, dd = map(pytest.importorskip, ("distributed", "dask.dataframe"))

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
        shared = gputrees.dask.fit(clone(single), dd.from_pandas(X, 3), y, client=client)

    assert_same_model(shared, single)
    if hasattr(single, "oob_score_"):
        assert shared.oob_score_ == single.oob_score_


def test_an_isolation_forest_is_the_single_machines():
    X, _ = shops(np.random.default_rng(0), 20, 30)
    single = gputrees.IsolationForest(n_estimators=4, contamination=0.1, random_state=0).fit(X)

    with threaded_client(2, set_as_default=False) as client:
        frame = dd.from_pandas(X, 3)
        shared = gputrees.dask.fit(clone(single), frame, client=client)
        predicted = client.compute(gputrees.dask.predict(shared, frame)).result()

    assert shared.offset_ == single.offset_
    np.testing.assert_array_equal(predicted, single.predict(X))
