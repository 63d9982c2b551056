"""A cluster of worker processes gives the single machine's model."""

import itertools

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

import gputrees
from tests.support.assertions import assert_same_model
from tests.support.datasets import as_labels, messy_frame, noisy_table

distributed, da, dd, pd = map(
    pytest.importorskip, ("distributed", "dask.array", "dask.dataframe", "pandas")
)

import gputrees.dask  # noqa: E402

BOUNDS = (0, 0, 7, 400, 400, 1100, 1200)


def uneven(table):
    if isinstance(table, np.ndarray):
        return da.from_array(table, (tuple(np.diff(BOUNDS)), *[2] * (table.ndim - 1)))
    parts = [table.iloc[start:stop] for start, stop in itertools.pairwise(BOUNDS)]
    return dd.from_map(lambda index: parts[index], range(len(parts)), meta=table.iloc[:0])


def hard_frame():
    """Some categories, the gaps of one column and all values of another are in one partition."""
    frame, y = messy_frame(BOUNDS[-1])
    frame["town"] = frame.town.astype("str")
    frame.loc[1150:, "town"], frame.loc[:2, "plan"] = "Atlantis", "trial"
    frame["late"] = np.where(frame.index > 1100, y, np.nan)
    frame["tick"] = 2**60 + np.random.default_rng(0).permutation(len(y))
    frame["id"] = frame.tick % 7 + 2**62 * (frame.index % 2)
    frame["size"] = pd.cut(y, 5, labels=["xs", "s", "m", "l", "xl"]).take(frame.tick % 600)
    frame["shop"] = pd.Categorical(y.argsort().argsort() // 30 * 17 % 40, ordered=True)
    return frame, y


BOOSTED = {"max_iter": 4, "min_samples_leaf": 5}
CASES = {
    "tree": (gputrees.DecisionTreeRegressor(), 0),
    "multiway tree": (gputrees.C45Classifier(), 3),
    "forest": (gputrees.RandomForestClassifier(21, oob_score=True, class_weight="balanced"), 2),
    "extra trees": (gputrees.ExtraTreesRegressor(3), 0),
    "booster": (gputrees.HistGradientBoostingRegressor(**BOOSTED, max_features=0.5), 0),
    "sampled booster": (gputrees.HistGradientBoostingClassifier(**BOOSTED, subsample=0.6), 3),
    "stopping booster": (
        gputrees.HistGradientBoostingClassifier(
            learning_rate=1, early_stopping=True, n_iter_no_change=1
        ),
        2,
    ),
    "friedman": (gputrees.GradientBoostingClassifier(n_estimators=3, subsample=0.7), 3),
}


def assert_cluster_agrees(client, name, X, y, weights=None, device="auto"):
    estimator, n_classes = CASES[name]
    estimator = clone(estimator).set_params(random_state=0)
    y = as_labels(y, n_classes) if n_classes else y
    single = clone(estimator).set_params(device="cpu").fit(X, y, weights)
    estimator.set_params(device=device)

    shared = gputrees.dask.fit(estimator, uneven(X), da.from_array(y, 500), weights, client)

    assert_same_model(shared, single)
    assert shared._schema == single._schema
    np.testing.assert_array_equal(shared.predict(X), single.predict(X))
    assert vars(shared).keys() == vars(single).keys()
    if single.get_params().get("oob_score"):
        np.testing.assert_array_equal(shared.oob_decision_function_, single.oob_decision_function_)
    if single.get_params().get("early_stopping") is True:
        np.testing.assert_allclose(shared.validation_score_, single.validation_score_, rtol=1e-12)
        assert shared.best_iteration_ == single.best_iteration_
    return shared


@pytest.mark.parametrize("name", CASES)
def test_a_frame_gives_the_same_model(name, client):
    schema = assert_cluster_agrees(client, name, *hard_frame())._schema
    assert schema.ordered
    assert schema.close_values


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
@pytest.mark.parametrize("name", ["forest", "booster", "friedman"])
def test_a_weighted_array_gives_the_same_model(name, client):
    X, y = noisy_table(BOUNDS[-1], 5, 0, missing=0.05)
    weights = np.random.default_rng(0).exponential(size=len(y)) * (np.arange(len(y)) > 20)
    assert_cluster_agrees(client, name, X.astype(np.float32), y, weights)


@pytest.mark.parametrize("name", ["booster", "sampled booster"])
def test_very_uneven_weights_are_summed_as_on_one_machine(name, client):
    frame, y = hard_frame()
    weights = np.random.default_rng(0).lognormal(sigma=6, size=len(y))
    assert assert_cluster_agrees(client, name, frame, y, weights)._forest.n_leaves().min() > 1


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["extra trees", "sampled booster", "friedman"])
def test_workers_use_their_gpus(name, client):
    assert assert_cluster_agrees(client, name, *hard_frame(), device="cuda").device_ == "cuda:0"


def test_a_warm_start_goes_on_from_a_local_fit(client):
    X, y = noisy_table(BOUNDS[-1], 4, 0)
    model = gputrees.HistGradientBoostingRegressor(max_iter=2, warm_start=True, random_state=0).fit(
        X, y
    )
    gputrees.dask.fit(model.set_params(max_iter=4), uneven(X), y, client=client)
    assert_same_model(model, clone(model).fit(X, y))


def test_a_warm_start_knows_its_training_rows_on_a_cluster(client):
    X, y = noisy_table(BOUNDS[-1], 4, 0)
    model = gputrees.RandomForestRegressor(30, max_depth=2, oob_score=True, warm_start=True)
    gputrees.dask.fit(model.fit(X, y).set_params(n_estimators=31), uneven(X), y, client=client)
    with pytest.raises(ValueError, match="needs the same rows"):
        gputrees.dask.fit(model.set_params(n_estimators=32), uneven(X[::-1]), y, client=client)


def test_predictions_are_lazy_and_keep_the_index(client):
    frame, y = hard_frame()
    model = gputrees.RandomForestClassifier(3).fit(
        frame := frame.set_axis(frame.index + 5), as_labels(y, 3)
    )
    labels, probabilities = (
        function(model, uneven(frame))
        for function in (gputrees.dask.predict, gputrees.dask.predict_proba)
    )
    assert isinstance(labels, dd.Series)
    assert client.compute(labels).result().to_dict() == dict(
        zip(frame.index, model.predict(frame), strict=True)
    )
    expected = pd.DataFrame(model.predict_proba(frame), frame.index, model.classes_)
    pd.testing.assert_frame_equal(
        client.compute(probabilities).result(), expected, check_column_type=False
    )
    X, y = noisy_table(BOUNDS[-1], 4, 0)
    for targets in (y, np.c_[y, -y]):
        model = gputrees.RandomForestRegressor(3).fit(X, targets)
        lazy = gputrees.dask.predict(model, uneven(X))
        assert lazy.shape == targets.shape
        np.testing.assert_array_equal(client.compute(lazy).result(), model.predict(X))


def test_what_needs_all_the_rows_is_refused_by_name(client):
    X, y = noisy_table(BOUNDS[-1], 2, 0)
    with pytest.raises(ValueError, match="loss='huber'"):
        gputrees.dask.fit(
            gputrees.GradientBoostingRegressor(loss="huber"), uneven(X), y, client=client
        )
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        gputrees.dask.fit(gputrees.DecisionTreeRegressor(), uneven(X), y[1:], client=client)


def test_a_sparse_partition_too_large_to_hold_is_refused(client):
    X = da.from_array(sparse.eye_array(2**12, 2**19, format="csr"), -1, asarray=False)
    with pytest.raises(ValueError, match="A partition of X is sparse with 4,096 x 524,288"):
        gputrees.dask.fit(gputrees.DecisionTreeRegressor(), X, np.zeros(2**12), client=client)


def test_some_columns_of_parquet_files(client, tmp_path):
    X, y = noisy_table(600, 4, 2)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(y=y)
    dd.from_pandas(frame, npartitions=6).to_parquet(tmp_path)
    lazy, forest = dd.read_parquet(tmp_path), gputrees.RandomForestClassifier(3, random_state=0)
    fitted = gputrees.dask.fit(clone(forest), lazy[["a", "b"]], lazy.y, client=client)
    assert_same_model(fitted, forest.fit(frame[["a", "b"]], y))
    with pytest.raises(ValueError, match="by position"):
        gputrees.dask.fit(forest, lazy[["a", "b"]], frame.y[::-1], client=client)
