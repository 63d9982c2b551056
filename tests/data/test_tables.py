"""Tables as people have them."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import pytest
from scipy import sparse

from gputrees.explain import to_text
from tests.support.assertions import assert_same_model
from tests.support.datasets import noisy_table
from tests.support.estimators import classifier, regressor


@pytest.fixture
def pd():
    return pytest.importorskip("pandas")


def messy_columns(n_rows=300):
    rng, start = np.random.default_rng(0), datetime.datetime(2024, 1, 1)
    draws = rng.integers(0, 9, (8, n_rows)).tolist()
    makers = {
        "text": lambda n: "abcdefghi"[n],
        "count": int,
        "price": lambda n: Decimal(n) / 4,
        "flag": lambda n: n > 4,
        "day": lambda n: start.date() + datetime.timedelta(n),
        "moment": lambda n: start + datetime.timedelta(seconds=n),
        "zoned": lambda n: (start + datetime.timedelta(hours=n)).replace(tzinfo=datetime.UTC),
        "wait": lambda n: datetime.timedelta(minutes=n),
    }
    columns = {
        name: [make(n) if n else None for n in numbers]
        for (name, make), numbers in zip(makers.items(), draws, strict=True)
    }
    return columns, np.sum(draws, axis=0) + 9 * (np.array(draws[0]) % 2)


def test_every_library_gives_the_predictions_of_plain_lists(frame_of):
    columns, y = messy_columns()
    rows = list(zip(*columns.values(), strict=True))
    expected = regressor("RandomForest").fit(rows, y).predict(rows)
    forest = regressor("RandomForest").fit(frame_of(columns), y)
    assert forest.feature_names_in_.tolist() == list(columns)
    assert forest.is_categorical_.tolist() == [True] + [False] * 7
    np.testing.assert_array_equal(forest.predict(frame_of(columns)), expected)
    for row, prediction in zip(rows[:40], expected, strict=False):
        assert forest.predict(dict(reversed(list(zip(columns, row, strict=True))))) == prediction


def test_a_model_from_one_library_reads_the_others(pd, frame_of):
    columns, y = messy_columns()
    forest = pickle.loads(pickle.dumps(regressor("RandomForest").fit(pd.DataFrame(columns), y)))
    np.testing.assert_array_equal(
        forest.predict(frame_of(columns)), forest.predict(pd.DataFrame(columns))
    )


def test_polars_and_arrow_categories_match_by_value():
    pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    tree = regressor("DecisionTree").fit(pl.DataFrame({"x": list("abc")}), [0, 10, 20])
    chunks = [pa.array(part).dictionary_encode() for part in (["c", None], ["b"])]
    for table in (
        pl.DataFrame({"x": pl.Series(["c", None, "b"], dtype=pl.Enum(["z", "c", "b"]))}),
        pl.DataFrame({"x": pl.Series(["c", None, "b"], dtype=pl.Categorical)}),
        pa.table({"x": pa.chunked_array(chunks)}),
    ):
        assert tree.predict(table).tolist() == [20, tree.predict({"x": None})[0], 10]


def test_columns_are_found_by_name(frame_of):
    columns, y = messy_columns()
    forest = regressor("RandomForest").fit(frame_of(columns), y)
    expected = forest.predict(frame_of(columns))
    given = {"tags": [["a"]] * len(y), **dict(reversed(columns.items()))}
    np.testing.assert_array_equal(forest.predict(frame_of(given)), expected)
    records = [dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)]
    np.testing.assert_array_equal(forest.predict(records), expected)
    one_row = frame_of({name: values[1:2] for name, values in given.items()})
    for row in (one_row, records[1], records[1:2]):
        assert forest.predict(row).tolist() == [expected[1]]


def test_a_repeated_name_matters_only_if_the_model_needs_it(pd):
    tree = classifier("DecisionTree").fit(pd.DataFrame({"x": [0, 1]}), [0, 1])
    rows = [[5, 5, 0], [5, 5, 1]]
    assert tree.predict(pd.DataFrame(rows, columns=["id", "id", "x"])).tolist() == [0, 1]
    with pytest.raises(ValueError, match="more than one column named 'x'"):
        tree.predict(pd.DataFrame(rows, columns=["id", "x", "x"]))


def test_numbers_for_names_are_matched_but_none_may_be_added(pd):
    frame = pd.DataFrame([[0, 1], [1, 0]])
    tree = classifier("DecisionTree").fit(frame, [0, 1])
    assert tree.predict(frame[[1, 0]]).tolist() == [0, 1]
    with pytest.raises(ValueError, match="has 3 features"):
        tree.predict(pd.DataFrame([[7, 0, 1], [7, 1, 0]]))


def test_periods_and_times_of_day_keep_their_order(pd, frame_of):
    months = pd.period_range("2020-01", periods=24, freq="M")
    tree = classifier("DecisionTree").fit(pd.DataFrame({"t": months}), np.arange(24) > 9)
    later = pd.DataFrame({"t": pd.PeriodIndex(["1999-01", "2031-05", None], freq="M")})
    assert tree.predict(later)[:2].tolist() == [False, True]
    assert tree.predict({"t": datetime.date(2020, 11, 1)}).all()
    clock = [datetime.time(hour) for hour in range(24)]
    tree.fit(frame_of({"t": clock}), np.arange(24) > 9)
    times = [datetime.time(9, 29), datetime.time(9, 31), None]
    assert tree.predict(frame_of({"t": times}))[:2].tolist() == [False, True]
    assert tree.get_n_leaves() == 2


@pytest.mark.parametrize(("n_classes", "max_bins"), [(0, 255), (2, 20), (12, 255), (3, 5000)])
@pytest.mark.parametrize("min_samples_leaf", [1, 3])
@pytest.mark.parametrize("kind", ["RandomForest", "ExtraTrees"])
def test_a_sparse_table_gives_the_dense_model(
    kind, n_classes, max_bins, min_samples_leaf, monkeypatch
):
    monkeypatch.setattr("gputrees.kernels.cpu.backend._BLOCK_SIZE", 16_000)
    X, y = noisy_table(2000, 30, n_classes, missing=0.02)
    X[np.random.default_rng(0).random(X.shape) > np.geomspace(1, 0.005, 30)] = 0
    forest = (classifier if n_classes else regressor)(
        kind, n_estimators=40, bootstrap=True, oob_score=True
    )
    forest.set_params(max_bins=max_bins, min_samples_leaf=min_samples_leaf)
    weights = np.arange(len(X)) % 5 > 0
    dense = pickle.loads(pickle.dumps(forest.fit(X, y, weights)))
    assert_same_model(forest.fit(sparse.coo_array(X), y, weights), dense)
    assert forest.oob_score_ == dense.oob_score_
    np.testing.assert_array_equal(forest.apply(sparse.csc_array(X)), dense.apply(X))


@pytest.mark.parametrize("make", [sparse.csr_array, sparse.csc_matrix])
def test_a_sparse_table_with_indices_out_of_range_is_refused(make):
    tree, broken = classifier("DecisionTree").fit(np.eye(3), range(3)), make(np.eye(3))
    broken.indices[1] = 10**9
    for call in (tree.predict, lambda X: tree.fit(X, range(3))):
        with pytest.raises(ValueError, match="indices must be < 3"):
            call(broken)


@pytest.mark.parametrize(("shape", "name"), [((2**30, 1), "rows"), ((1, 2**28), "columns")])
def test_a_table_past_a_limit_is_refused_before_it_is_read(shape, name):
    for X in (np.broadcast_to(np.array("text", object), shape), sparse.coo_array(shape)):
        with pytest.raises(ValueError, match=f"{name}; the limit is"):
            classifier("DecisionTree").fit(X, [0])


def test_only_a_gpu_refuses_a_sparse_table_past_its_limit(device):
    X, y = sparse.csr_array((200_000, 100_000)), np.zeros(200_000)
    tree = classifier("DecisionTree", device=device)
    if device == "cpu":
        assert tree.fit(X, y).get_n_leaves() == 1
    else:
        with pytest.raises(ValueError, match="limit is 17,179,869,184"):
            tree.fit(X, y)


def test_time_zones_and_units_do_not_move_a_threshold(pd):
    times = pd.Series(
        pd.date_range("2024-03-30", periods=72, freq="h", tz="Europe/Paris", unit="ns")
    )
    y = np.arange(72) > 30
    tree = classifier("DecisionTree").fit(pd.DataFrame({"t": times}), y)
    assert (
        tree.score(pd.DataFrame({"t": times.dt.tz_convert("Asia/Tokyo").dt.as_unit("s")}), y) == 1
    )
    assert tree.predict({"t": datetime.datetime(9999, 1, 1, tzinfo=datetime.UTC)}).all()
    assert to_text(tree).startswith("t <= 2024-03-31T05:30 UTC")
    with pytest.raises(ValueError, match=r"Column 't' .* fitted on datetime64\[ns\] UTC"):
        tree.predict(pd.DataFrame({"t": times.dt.tz_localize(None)}))


@pytest.mark.parametrize(
    ("cells", "parameters", "error", "cause"),
    [
        ([1.5, "?"], {}, ValueError, "mixes numbers and text"),
        (["a", "b"], {"categorical_features": None}, ValueError, "holds text, such as 'a'"),
        ([[1], [2]], {}, TypeError, "holds a list"),
        ([range(1), None], {}, TypeError, "holds a range"),
        ([1, datetime.date(2024, 1, 1)], {}, ValueError, "mixes dates and numbers"),
        (list(map(str, range(65_536))), {}, ValueError, "has 65,536 categories"),
    ],
    ids=range(6),
)
def test_a_column_that_cannot_be_fitted_is_named(pd, cells, parameters, error, cause):
    with pytest.raises(error, match=f"Column 'odd' {cause}"):
        regressor("DecisionTree", **parameters).fit(
            pd.DataFrame({"x": 0, "odd": cells}), range(len(cells))
        )


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"size": "big", "color": "red"}, "Column 'size' holds text"),
        ({"size": 1, "color": 0}, "Column 'color' holds numbers, but its categories are text"),
        (
            {"size": datetime.date(2024, 1, 1), "color": "red"},
            "Column 'size' .* fitted on numbers",
        ),
        ({"size": 1, "colour": "red"}, r"Missing: \['color'\]. Unknown: \['colour'\]"),
        ([{"size": 1, "color": "red"}, {"size": 2}], r"Row 1 should .* Missing: \['color'\]"),
    ],
)
def test_a_row_that_cannot_be_predicted_says_why(pd, row, message):
    tree = classifier("DecisionTree").fit(
        pd.DataFrame({"size": [1, 2], "color": ["red", "blue"]}), [0, 1]
    )
    with pytest.raises(ValueError, match=message):
        tree.predict(row)


def test_labels_of_several_outputs_keep_their_types(frame_of):
    labels = {"name": ["x", "y", "x"], "size": [1, 1, 7]}
    tree = classifier("DecisionTree").fit([[0], [1], [2]], frame_of(labels))
    assert tree.predict([[1], [2]]).tolist() == [["y", 1], ["x", 7]]


def test_an_arrow_batch_is_a_table():
    pa = pytest.importorskip("pyarrow")
    batch = pa.record_batch({"u": [0.0, 1], "v": ["a", "b"]})
    tree = classifier("DecisionTree").fit(batch, pa.array(["no", "yes"]))
    assert tree.predict(batch).tolist() == ["no", "yes"]
    assert tree.predict(batch.select(["v", "u"])).tolist() == ["no", "yes"]


@pytest.mark.parametrize(("fitted", "given"), [("f4", "f8"), ("f8", "f4")])
def test_a_category_is_the_same_in_either_float(fitted, given):
    tree = classifier("DecisionTree", categorical_features=[0]).fit(
        np.array([[0.1], [0.2]], fitted), [0, 1]
    )
    assert tree.predict(np.array([[0.1], [0.2]], given)).tolist() == [0, 1]


def test_numbers_among_text_are_not_taken_for_unseen_categories():
    tree = classifier("DecisionTree").fit([["10"], ["20"]], [0, 1])
    with pytest.raises(ValueError, match="holds numbers"):
        tree.predict([[10], ["20"]])


@pytest.mark.parametrize("dtype", ["i8", "M8[ns]", ">M8[ns]"])
def test_masked_and_byte_swapped_ticks_stay_exact(dtype):
    x, y = (2**60 + np.arange(40)[:, None]).astype(dtype), np.arange(40) % 2
    tree = classifier("DecisionTree").fit(np.ma.array(x, mask=np.arange(40) == 0), y)
    assert tree.score(x[1:].astype(dtype.lstrip(">")), y[1:]) == 1


@pytest.mark.parametrize("y", [np.array([3, 4], object), np.array(["a", "b"], "T")], ids=str)
def test_labels_in_other_containers(y):
    assert classifier("DecisionTree").fit([[0], [1]], y).predict([[0], [1]]).tolist() == y.tolist()
