"""Categories that have an order, and categories that a model has not seen."""

from unittest import mock

import numpy as np
import pytest

import gputrees
from gputrees.data import series
from gputrees.data.categories import CategoryEncoder, UnseenCategoryWarning, common_order
from gputrees.data.columns import Column
from gputrees.data.tables import read_table
from tests.support.assertions import assert_same_model
from tests.support.estimators import classifier, regressor

pd, pl, pa = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))

SIZES = ["tiny", "small", "medium", "large", "huge"]


def ordered(codes, categories):
    return pd.DataFrame({"x": pd.Categorical.from_codes(codes, categories, ordered=True)})


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: pl.DataFrame({"x": pl.Series(frame.x.tolist(), dtype=pl.Enum(SIZES))}),
        pa.Table.from_pandas,
        lambda frame: pa.Table.from_pandas(frame).to_pandas(types_mapper=pd.ArrowDtype),
    ],
    ids=["pandas", "polars", "arrow", "pandas on arrow"],
)
def test_ordered_categories_are_split_as_their_codes(convert):
    rng = np.random.default_rng(0)
    codes, y = rng.integers(5, size=300), rng.normal(size=300)
    forest = regressor("RandomForest").fit(convert(ordered(codes, SIZES)), y)
    on_codes = regressor("RandomForest").fit(codes[:, None].astype(np.float32), y)
    assert_same_model(forest, on_codes)
    assert forest.is_categorical_.tolist() == [True]
    by_name = forest.predict(pd.DataFrame({"x": SIZES}))
    np.testing.assert_array_equal(by_name, on_codes.predict(np.arange(5.0)[:, None]))


def test_a_category_that_was_declared_but_not_seen_follows_its_neighbors():
    tree = regressor("DecisionTree").fit(ordered([1, 3, 3, 3], SIZES), [1, 3, 3, 3])
    assert tree.predict(pd.DataFrame({"x": ["tiny", "huge"]})).tolist() == [1, 3]


@pytest.mark.parametrize("categories", [SIZES, pd.period_range("2020-01", periods=5, freq="M")])
def test_a_saved_model_shows_its_order_by_name(categories, tmp_path):
    X = ordered([0, 1, 2, 3, 4], categories)
    regressor("DecisionTree").fit(X, [0, 0, 0, 1, 1]).save(tmp_path / "model")
    tree = gputrees.load(tmp_path / "model")
    assert tree.predict(X).tolist() == [0, 0, 0, 1, 1]
    assert gputrees.explain.to_text(tree).startswith(f"x <= {categories[2]}")


def many_categories(effects):
    rng = np.random.default_rng(0)
    codes = rng.integers(len(effects), size=20 * len(effects))
    frame = ordered(codes, [f"shop {number}" for number in range(len(effects) + 5)])
    return frame, effects[codes] + rng.normal(size=len(codes))


@pytest.mark.parametrize("make", [regressor, classifier])
@pytest.mark.parametrize(
    ("effects", "is_kept"),
    [
        (np.sin(np.linspace(0, 9, 200)), True),
        (np.zeros(200), True),
        (5.0 * (np.arange(20) == 3), True),
        (np.random.default_rng(1).normal(size=200), False),
    ],
    ids=["smooth", "noise", "one peak", "arbitrary"],
)
def test_a_long_order_is_dropped_if_the_targets_ignore_it(make, effects, is_kept):
    X, y = many_categories(effects)
    y = y > 0 if make is classifier else y
    tree = make("DecisionTree", max_depth=2).fit(X, y)
    assert (0 in tree._schema.ordered) == is_kept
    if not is_kept:
        assert_same_model(tree, make("DecisionTree", max_depth=2).fit(X.astype(str), y))


@pytest.mark.parametrize("constraint", [{"x": 1}, [1]], ids=str)
def test_a_constraint_follows_the_order_whatever_the_targets(constraint):
    X, y = many_categories(np.random.default_rng(1).normal(size=60) + np.arange(60) / 30)
    forest = regressor("RandomForest", monotonic_cst=constraint).fit(X, y)
    predicted = forest.predict(pd.DataFrame({"x": X.x.cat.categories}))
    assert (np.diff(predicted) >= 0).all()
    assert predicted[-1] > predicted[0] + 1


@pytest.mark.parametrize(
    ("orders", "expected"),
    [(["ca", "cba"], "cba"), (["ab", "bc"], "abc"), (["ab", "ba"], None), (["cb", "ba"], None)],
)
def test_parts_share_an_order_only_if_they_agree(orders, expected):
    assert common_order(list(map(list, orders))) == (expected and list(expected))


@pytest.mark.parametrize(
    ("months", "message"),
    [
        (["June", "July", None], "'month' has only categories that fit did not see"),
        (["June"], "'month' has only categories that fit did not see"),
        (["apr", "MAY"], "'month' has 'MAY' where fit saw 'may'"),
        (["apr", "may "], "'month' has 'may ' where fit saw 'may'"),
    ],
)
def test_unseen_categories_that_look_like_a_mistake_are_named(months, message, frame_of):
    tree = classifier("DecisionTree").fit(frame_of({"month": ["apr", "may"]}), [0, 1])
    tree.predict(frame_of({"month": ["apr", "June", None]}))  # a warning would be an error here
    with pytest.warns(UnseenCategoryWarning, match=message):
        tree.predict(frame_of({"month": months}))


@pytest.mark.parametrize(
    ("categories", "given", "expected"),
    [
        ([1, 2], [0.999999999, 1.0, 2.000000001], [None, 0, None]),
        ([0.5, 0.1], [0.500000001, 0.100000001, 0.1], [None, None, 1]),
        ([0.999999999, 2.0], [1.0, 2], [None, 1]),
        ([0.1, 1 / 3], np.float32([1 / 3, 0.1]), [1, 0]),
        (np.float32([0.1, 1 / 3]), [1 / 3, 0.1], [1, 0]),
        ([0.1, 0.100000000001, 0.2], np.float32([0.1, 0.2]), [None, 2]),
    ],
)
def test_a_number_is_a_category_only_if_equal_or_rounded_by_float32(categories, given, expected):
    encoder = CategoryEncoder(np.asarray(categories).tolist())
    codes = encoder.encode(Column("x", np.asarray(given)).as_categorical())
    np.testing.assert_array_equal(codes, np.array(expected, float))


@pytest.mark.parametrize("n_rows", [30, 3000])
@pytest.mark.parametrize("has_gaps", [False, True])
def test_each_library_gives_the_labels_that_occur(n_rows, has_gaps):
    declared = [f"shop {number}" for number in range(n_rows // 2)]
    cells = np.random.default_rng(0).choice(declared[1::2] + [None] * has_gaps * 3, n_rows).tolist()
    for frame in (
        pd.DataFrame({"x": pd.Categorical(cells, declared)}),
        pd.DataFrame({"x": pd.array(cells, "string")}),
        *(
            pl.DataFrame({"x": pl.Series(declared + cells, dtype=dtype)})[len(declared) :]
            for dtype in (pl.String, pl.Categorical, pl.Enum(declared))
        ),
    ):
        column = read_table(frame).column(0)
        assert [[*column.labels, None][index] for index in column.values] == cells
        assert set(column.labels) | {None} == {*cells, None}


@pytest.mark.parametrize(("n_texts", "is_few"), [(30, True), (3000, False)])
def test_few_texts_take_the_fewest_calls_of_their_library(n_texts, is_few):
    texts = [f"shop {number}" for number in range(n_texts)]
    with mock.patch.object(series, "from_objects", wraps=series.from_objects) as from_objects:
        read_table(pl.DataFrame({"x": texts})).column(0)
    assert from_objects.called == is_few

    frame = pd.DataFrame({"x": pd.Categorical(texts[:2], texts)})
    labels = frame.x.cat.categories.array
    with mock.patch.object(type(labels), "take", wraps=labels.take) as take:
        assert read_table(frame).column(0).labels == texts[:2]
    assert take.called != is_few
