"""Ways in which tree libraries are known to fail their users, each on both devices."""

import pickle

import numpy as np
import pytest

import gputrees
from tests.models import KINDS, assert_same_model, classifier, noisy_table, regressor

every_kind = pytest.mark.parametrize("kind", KINDS)
forests = pytest.mark.parametrize("kind", KINDS[1:])


def column(values):
    return np.asarray(values)[:, None]


def on_all_rows(estimator):
    return estimator.set_params(bootstrap=False) if hasattr(estimator, "bootstrap") else estimator


def test_three_rare_values_among_a_million(device):
    x = np.zeros(1_000_000, np.float32)
    x[[5, 400_000, 999_999]] = 1
    tree = regressor("DecisionTree", device=device).fit(column(x), x)
    assert tree.predict([[0], [1]]).tolist() == [0, 1]


@every_kind
def test_each_of_200_levels_keeps_a_bin_beside_a_crowded_one(kind, device):
    x = np.r_[np.arange(200), np.full(50_000, 100)]
    model = on_all_rows(classifier(kind, device=device, max_bins=200))
    if kind != "DecisionTree":
        model.set_params(n_estimators=1)
    assert (model.fit(column(x), x % 2).predict(column(x[:200])) == x[:200] % 2).all()


@forests
@pytest.mark.parametrize("max_bins", ["auto", 255])
def test_a_heavy_tail_keeps_its_own_bins(kind, max_bins, device):
    rng = np.random.default_rng(0)
    x, fresh = rng.lognormal(0, 2, (2, 50_000))
    fresh = fresh[fresh <= x.max()]
    forest = regressor(kind, device=device, max_bins=max_bins, n_estimators=3).fit(column(x), x)
    assert forest.score(column(fresh), fresh) >= 0.95


def test_a_mostly_zero_column_spends_its_bins_on_the_rest(device):
    rng = np.random.default_rng(0)
    x = np.r_[np.zeros(49_000), rng.lognormal(0, 3, 1000)]
    y = np.sin(2 * np.log(x + 1e-9))
    tree = regressor("DecisionTree", device=device, max_bins=255).fit(column(x), y)
    assert tree.score(column(x[-1000:]), y[-1000:]) > 0.95


def test_a_tree_has_no_hidden_limits(device):
    rng = np.random.default_rng(0)
    problems = [
        (rng.integers(0, 100, (20_000, 10)), rng.integers(0, 2, 20_000)),
        (column(np.arange(6)), np.arange(6) % 2),
        ([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]),  # the first split gains nothing
    ]
    for X, y in problems:
        assert classifier("DecisionTree", device=device).fit(X, y).score(X, y) == 1


@forests
def test_features_are_drawn_until_one_can_split(kind, device):
    X, y = np.zeros((200, 100)), np.arange(200) % 2
    X[:, 57] = y
    forest = classifier(kind, device=device, max_features=1).fit(X, y)
    np.testing.assert_array_equal(forest.predict_proba(X), np.eye(2)[y])


STEP = np.arange(100) >= 37
NANOSECONDS = 1_700_000_000_000_000_000 + np.arange(100)


@every_kind
@pytest.mark.parametrize(
    ("x", "y"),
    [
        (1_700_000_000 + np.arange(100), STEP),
        (1_700_000_000.0 + np.arange(100), STEP),
        (np.repeat(np.arange(20250101, 20250129), 5), np.repeat(np.arange(28) % 2, 5)),
        (NANOSECONDS, STEP),
        (NANOSECONDS.view("datetime64[ns]"), STEP),
        (np.r_[np.iinfo(np.int64).min, NANOSECONDS[1:]], STEP),
        (np.r_[np.arange(40), np.full(60, 2**63 - 1)], np.r_[np.arange(40) % 2, np.zeros(60)]),
        (NANOSECONDS.astype(object), STEP),
        ((np.arange(100) * 1e-42).astype(np.float32), STEP),
        (np.uint64(2**64 - 100) + np.arange(100, dtype=np.uint64), STEP),
    ],
    ids=[
        "seconds",
        "float seconds",
        "dates",
        "nanoseconds",
        "datetimes",
        "sentinel",
        "mostly sentinel",
        "objects",
        "subnormal",
        "unsigned",
    ],
)
def test_timestamps_and_ids_are_not_rounded(kind, x, y, device):
    model = on_all_rows(classifier(kind, device=device)).fit(column(x), y)
    assert model.score(column(x), y) == 1
    assert model.predict(column(x[37:38])) == y[37]


def test_a_frame_keeps_nanoseconds_beside_floats():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"price": np.ones(100), "time": NANOSECONDS})
    assert classifier("DecisionTree").fit(frame, STEP).score(frame, STEP) == 1


@every_kind
@pytest.mark.parametrize(("offset", "step"), [(1e9, 1), (0, 1e-9), (0, 1e12)])
def test_the_offset_and_scale_of_targets_do_not_matter(kind, offset, step, device):
    x = np.arange(1000) % 10
    y = offset + step * x
    model = regressor(kind, device=device).fit(column(x), y)
    assert np.abs(model.predict(column(x)) - y).max() < 0.001 * step


@pytest.mark.parametrize("max_leaf_nodes", [None, 11])
def test_one_huge_target_does_not_blur_the_rest(max_leaf_nodes, device):
    x = np.r_[np.arange(1000) % 10, 10]
    y = np.r_[x[:-1] / 1000, 1e15]
    tree = regressor("DecisionTree", device=device, max_leaf_nodes=max_leaf_nodes)
    np.testing.assert_array_equal(tree.fit(column(x), y).predict(column(x)), y)


@every_kind
def test_infinity_is_not_nan(kind, device):
    x, y = np.repeat([-np.inf, 0, np.inf, np.nan], 50), np.repeat(np.arange(4), 50)
    X = np.c_[x, np.full(200, np.nan)]
    model = classifier(kind, device=device).fit(X, y)
    assert model.score(X, y) == 1
    assert model.feature_importances_.tolist() == [1, 0]


@every_kind
@pytest.mark.parametrize(
    "labels", [[-7, 3, 1000], [2**53, 2**53 + 1, 5], ["no", "maybe", "definitely"], [True, False]]
)
def test_any_labels_come_back_unchanged(kind, labels, device):
    y, X = np.repeat(labels, 40), column(np.repeat(np.arange(len(labels)), 40))
    model = classifier(kind, device=device).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), y, strict=True)
    assert model.classes_.tolist() == sorted(labels)
    np.testing.assert_array_equal(model.classes_[model.predict_proba(X).argmax(axis=1)], y)


@every_kind
def test_degenerate_targets(kind, device):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 3))
    model = classifier(kind, device=device).fit(X, np.full(50, 7))
    assert (model.predict(X) == 7).all()
    np.testing.assert_array_equal(model.predict_proba(X), np.ones((50, 1)), strict=True)
    with pytest.raises(ValueError, match="continuous"):
        model.fit(X, rng.normal(size=50))


@every_kind
@pytest.mark.parametrize("weight", [1e-12, 1 / 200, 1e12])
def test_the_scale_of_weights_does_not_matter(kind, weight, device):
    x = np.arange(200)
    model = regressor(kind, device=device, n_jobs=1)
    assert model.fit(column(x), x > 99, np.full(200, weight)).score(column(x), x > 99) > 0.99


@every_kind
def test_weights_that_span_eighteen_digits(kind, device):
    X, y = noisy_table(500, 3, 0)
    weights = 10 ** np.random.default_rng(0).uniform(-18, 0, 500)
    model = on_all_rows(regressor(kind, device=device)).fit(X, y, weights)
    np.testing.assert_allclose(model.predict(X), y)
    assert model.feature_importances_.sum() == pytest.approx(1)


@forests
def test_rows_that_are_never_out_of_bag_are_left_out(kind, device):
    X = np.random.default_rng(0).normal(size=(500, 3))
    forest = regressor(kind, device=device, n_estimators=3, bootstrap=True, oob_score=True)
    with pytest.warns(UserWarning, match="drawn for every tree"):
        forest.fit(X, 1000 + X[:, 0])
    assert np.isnan(forest.oob_prediction_).mean() == pytest.approx(0.632**3, abs=0.06)
    assert forest.oob_score_ > 0.9


def test_in_bag_rows_do_not_leak(device):
    rng = np.random.default_rng(0)
    forest = classifier("RandomForest", device=device, n_estimators=50, oob_score=True)
    forest.fit(rng.normal(size=(2000, 3)), rng.integers(0, 2, 2000))
    assert forest.oob_score_ == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("continuous", [False, True])
def test_a_thousand_classes(continuous, device):
    y = np.repeat(np.arange(1000), 5)
    X = np.c_[y // 40, y % 40, np.random.default_rng(0).normal(size=5000)][:, : 2 + continuous]
    forest = classifier("RandomForest", device=device, n_estimators=1, bootstrap=False)
    assert forest.fit(X, y).score(X, y) == 1


def test_one_seed_gives_one_model(device):
    X, y = noisy_table(100_000, 3, 0)
    weights = np.random.default_rng(1).random(len(X))

    def fit(**where):
        forest = regressor("RandomForest", n_estimators=2, max_features=1, **where)
        return forest.fit(X, y, weights)

    first = fit(device="cpu", n_jobs=1)
    predictions = first.predict(X[:1000])
    for n_jobs in (1, 4, 4, 2, 3) if device == "cpu" else (1,):
        again = fit(device=device, n_jobs=n_jobs)
        assert_same_model(first, again)
        np.testing.assert_array_equal(again.predict(X[:1000]), predictions)
        assert again.predict(X[7:8]) == predictions[7]


def test_a_model_is_small_and_holds_no_rows(device):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(5000, 10)), rng.integers(0, 50, 5000)
    n_trees = 10 if device == "cpu" else 1
    forest = gputrees.RandomForestClassifier(n_trees, device=device, random_state=0).fit(X, y)
    forest.predict(X[:1])
    assert len(pickle.dumps(forest)) < 25 * (2 * forest.get_n_leaves() - 1).sum()


def test_a_very_deep_tree(device):
    X, y = np.eye(2400, dtype=np.float32)[:, :1200], np.arange(2400) < 1200
    # An emulated GPU cannot afford every feature at each of 1,200 levels.
    tree = classifier("DecisionTree", device=device, max_features=None if device == "cpu" else 1)
    tree = pickle.loads(pickle.dumps(tree.fit(X, y)))
    assert tree.get_depth() == 1200
    assert tree.score(X, y) == 1
