"""Every row keeps its own target, or the fit is refused."""

import numpy as np
import pytest

distributed, da, dd, pd = map(
    pytest.importorskip, ("distributed", "dask.array", "dask.dataframe", "pandas")
)

from gputrees.dask.pairing import pair_rows  # noqa: E402
from tests.dask.clusters import lose_worker, threaded_client  # noqa: E402

N_ROWS = 60
FRAME = pd.DataFrame({"x": np.arange(N_ROWS) * 1.0, "key": np.arange(N_ROWS) * 7 % 6})
FRAME["y"] = FRAME.x
SHUFFLED = FRAME.sample(frac=1, random_state=0)
LOOKUP = pd.DataFrame({"key": range(6), "price": range(6)})


@pytest.fixture(scope="module")
def client():
    with threaded_client(2) as client, client.as_current():
        yield client


def lazy(frame=FRAME):
    return dd.from_pandas(frame, npartitions=3)


def mixed(frame):
    return frame.sample(frac=1)


def unordered_source():
    return dd.from_map(lambda start: mixed(FRAME[start : start + 20]), [0, 20, 40], meta=FRAME[:0])


def joined(**options):
    return lazy().merge(dd.from_pandas(LOOKUP, npartitions=2), on="key", **options)


STEPS = {
    "random function": lambda: lazy().map_partitions(mixed, meta=FRAME[:0]),
    "random source": unordered_source,
    "hash join": lambda: joined(broadcast=False),
    "broadcast join": lambda: joined(broadcast=True),
    "shuffle": lambda: lazy().shuffle("key"),
    "sort": lambda: lazy().sort_values("key"),
    "index with ties": lambda: lazy().set_index("key", drop=False),
    "sample": lambda: lazy().sample(frac=1),
    "sorted by from_pandas": lambda: lazy(SHUFFLED),
    "persisted": lambda: lazy(SHUFFLED).persist(),
}


def assert_paired(client, X, y):
    rows = pair_rows(client, X, {"y": y})
    features = np.concatenate([np.asarray(block)[:, 0] for block in client.gather(rows.blocks)])
    assert len(features) >= N_ROWS // 4
    np.testing.assert_array_equal(rows.others["y"], features)


def assert_refused(client, X, y):
    with pytest.raises(ValueError, match="y is matched to X by position, but"):
        pair_rows(client, X, {"y": y})


@pytest.mark.parametrize("step", STEPS)
def test_columns_of_one_frame_are_paired_whatever_it_went_through(client, step):
    frame = STEPS[step]()
    assert_paired(client, frame[["x", "key"]], frame.y)
    frame = frame[frame.x > 5]
    assert_paired(client, frame.drop(columns="y").fillna(0), frame.y + 0)


@pytest.mark.parametrize("step", ["random function", "random source", "sorted by from_pandas"])
def test_so_are_arrays_made_from_them(client, step):
    frame = STEPS[step]()
    assert_paired(client, frame[["x"]].to_dask_array(), frame.y.to_dask_array())
    assert_paired(client, frame[["x"]], frame.y.to_dask_array())


@pytest.mark.parametrize("step", [name for name in STEPS if not name.startswith("random")])
def test_an_array_is_refused_beside_a_frame_that_dask_reordered(client, step):
    X = STEPS[step]()[["x"]]
    assert_refused(client, X, SHUFFLED.y.to_numpy())
    assert_refused(client, X, da.from_array(SHUFFLED.y.to_numpy()))


@pytest.mark.parametrize("step", list(STEPS)[:8])
def test_a_series_is_refused_if_only_the_frame_was_reordered(client, step):
    assert_refused(client, STEPS[step]()[["x"]], lazy().y)


@pytest.mark.parametrize("step", ["hash join", "shuffle", "sorted by from_pandas"])
def test_an_array_made_from_such_a_frame_is_refused_too(client, step):
    assert_refused(client, STEPS[step]()[["x"]].to_dask_array(), SHUFFLED.y.to_numpy())


def test_two_runs_of_one_shuffle_are_refused(client):
    frame = joined(broadcast=False)
    assert_refused(client, frame[["x"]].to_dask_array(), frame.y.to_dask_array())
    X, y = (lazy(FRAME[[name, "key"]]).set_index("key") for name in "xy")
    assert_refused(client, X, y.y)
    assert_refused(client, da.from_array(SHUFFLED.to_numpy()), lazy(SHUFFLED.y))


def test_an_index_shows_that_separate_steps_agree(client):
    X, y = lazy(SHUFFLED[["x"]]), lazy(SHUFFLED.y)
    assert_paired(client, X, y)
    assert_paired(client, X, SHUFFLED.y)
    assert_paired(client, X.persist(), y.persist())
    assert_paired(client, *(part.random_split([0.8, 0.2], 0)[0] for part in (X, y)))
    assert_paired(client, lazy().set_index("y"), lazy().set_index("x").y)


def test_steps_that_keep_the_order_need_no_index(client):
    y = FRAME.y.to_numpy()
    assert_paired(client, lazy().merge(LOOKUP, on="key", how="left"), y)
    assert_paired(client, lazy().merge(LOOKUP, on="key", how="left"), lazy().y)
    assert_paired(client, lazy().repartition(npartitions=2).persist(), y)
    assert_paired(client, lazy().assign(spread=lazy().x.std()).to_dask_array(), y)
    assert_paired(client, dd.from_pandas(SHUFFLED, 3, sort=False), SHUFFLED.y.to_numpy())


def test_a_partition_that_comes_back_in_another_order_is_an_error():
    with threaded_client(2) as client:
        frame = unordered_source()
        blocks = pair_rows(client, frame[["x"]], {"y": frame.y}).blocks
        distributed.wait(blocks)
        lose_worker(client, client.who_has(blocks)[blocks[0].key][0])
        with pytest.raises(RuntimeError, match="with other rows or in another order"):
            client.submit(len, blocks[0]).result()
