"""Ways in which boosting libraries are known to fail their users, each on both devices."""

from functools import partial

import numpy as np
import pytest

import gputrees


@pytest.fixture(params=["Hist", ""])
def make(request, device):
    """Ten bold rounds, so that emulated devices finish soon."""

    def make(kind, rounds=10, **parameters):
        model = getattr(gputrees, f"{request.param}GradientBoosting{kind}")
        shape = (
            {"max_iter": rounds, "early_stopping": False}
            if request.param
            else {"n_estimators": rounds}
        )
        shape |= {
            "learning_rate": 0.8,
            "max_depth": None,
            "max_leaf_nodes": 31,
            "min_samples_leaf": 1,
        }
        return model(device=device, random_state=0, **shape | parameters)

    return make


@pytest.fixture
def regressor(make):
    return partial(make, "Regressor")


@pytest.fixture
def classifier(make):
    return partial(make, "Classifier")


def test_three_rare_values_among_a_million(regressor):
    x = np.zeros((1_000_000, 1), np.float32)
    x[[5, 400_000, 999_999]] = 1
    assert regressor(4).fit(x, x[:, 0]).predict([[0], [1]]) == pytest.approx([0, 1], abs=0.01)


def test_each_of_200_levels_keeps_a_bin_beside_a_crowded_one(regressor):
    x = np.r_[np.arange(200), np.full(5000, 100)][:, None]
    model = regressor(1, max_leaf_nodes=None, learning_rate=1).fit(x, x[:, 0] % 2)
    np.testing.assert_allclose(model.predict(x[:200]), np.arange(200) % 2, atol=1e-9)


def test_a_heavy_tail_keeps_its_own_bins(regressor):
    x, fresh = np.random.default_rng(0).lognormal(0, 2, (2, 50_000))
    fresh = fresh[fresh <= x.max()]
    assert regressor(5).fit(x[:, None], x).score(fresh[:, None], fresh) >= 0.95


@pytest.mark.parametrize("origin", [1_700_000_000, 1_700_000_000 * 10**9])
def test_timestamps_are_not_rounded(classifier, origin):
    x, y = origin + np.arange(100)[:, None], np.arange(100) >= 37
    assert classifier(2).fit(x, y).score(x, y) == 1


@pytest.mark.parametrize(("offset", "step"), [(1e9, 1), (0, 1e-9), (0, 1e12)])
def test_the_offset_and_scale_of_targets_do_not_matter(regressor, offset, step):
    x = np.arange(1000)[:, None] % 10
    y = offset + step * x[:, 0]
    assert np.abs(regressor().fit(x, y).predict(x) - y).max() < 0.001 * step


def test_infinity_is_not_nan(classifier):
    X = np.c_[np.repeat([-np.inf, 0, np.inf, np.nan], 50), np.full(200, np.nan)]
    y = np.arange(200) // 50
    assert classifier(2).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize(
    "labels",
    [[-7, 3, 1000], [2**53, 2**53 + 1, 5], ["no", "maybe", "definitely"], [True, False]],
    ids=str,
)
def test_any_labels_come_back_unchanged(classifier, labels):
    X, y = np.arange(40 * len(labels))[:, None] // 40, np.repeat(labels, 40)
    model = classifier(3, n_iter_no_change=2)
    model.set_params(**{"early_stopping": True} if hasattr(model, "early_stopping") else {})
    np.testing.assert_array_equal(model.fit(X, y).predict(X), y, strict=True)
    assert len(model.validation_score_) >= 3


def test_degenerate_targets(classifier):
    X = np.random.default_rng(0).normal(size=(50, 2))
    model = classifier(2).fit(X, [7] * 50)
    assert model.predict(X).tolist() == [7] * 50
    assert model.predict_proba(X).tolist() == [[1]] * 50
    with pytest.raises(ValueError, match="continuous"):
        classifier().fit(X, X[:, 0])


@pytest.mark.parametrize("weight", [1e-12, 1 / 200, 1e12])
def test_the_scale_of_weights_does_not_matter(regressor, weight):
    x, y = np.arange(200)[:, None], np.arange(200) > 99
    assert regressor(4).fit(x, y, np.full(200, weight)).score(x, y) > 0.99


def test_weights_that_span_eighteen_digits(regressor):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3))
    model = regressor(4).fit(X, X[:, 0], 10 ** rng.uniform(-18, 0, 500))
    assert np.isfinite(model.predict(X)).all()
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_a_class_of_one_row_does_not_stop_a_validation_split():
    X, y = np.arange(11_000)[:, None], np.r_[2, np.arange(10_999) > 5000]
    model = gputrees.HistGradientBoostingClassifier(max_iter=5, random_state=0).fit(X, y)
    assert model.do_early_stopping_
    assert model.score(X, y) > 0.99


@pytest.mark.parametrize("prefix", ["Hist", ""])
def test_rare_classes_do_not_make_the_defaults_diverge(prefix):
    X = np.random.default_rng(0).normal(size=(9000, 4))
    y = np.digitize(X[:, 0], [-3.1, -1, 1, 3.1])
    model = getattr(gputrees, f"{prefix}GradientBoostingClassifier")(max_bins=9000).fit(X, y)
    assert np.abs(np.diff(list(model.staged_decision_function(X)), axis=0)).max() <= 3 + 1e-9
    assert model.score(X, y) == 1


def test_the_scale_of_poisson_rates_does_not_matter(regressor):
    x = np.arange(1000)[:, None] % 10
    assert (
        regressor(loss="poisson").fit(x, 1e-9 * (x[:, 0] + 1)).score(x, 1e-9 * (x[:, 0] + 1)) > 0.99
    )
