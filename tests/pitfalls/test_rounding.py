"""Large, small and infinite values keep their meaning."""

import numpy as np
import pytest

from tests.pitfalls.kinds import column, every_kind, one_full_tree, regressors
from tests.support.estimators import KINDS, classifier, regressor

STEP = np.arange(100) >= 37
NANOSECONDS = 1_700_000_000_000_000_000 + np.arange(100)
COLUMNS = {
    "seconds": (1_700_000_000 + np.arange(100), STEP),
    "float seconds": (1_700_000_000.0 + np.arange(100), STEP),
    "dates": (np.repeat(np.arange(20250101, 20250129), 5), np.repeat(np.arange(28) % 2, 5)),
    "nanoseconds": (NANOSECONDS, STEP),
    "datetimes": (NANOSECONDS.view("datetime64[ns]"), STEP),
    "sentinel": (np.r_[np.iinfo(np.int64).min, NANOSECONDS[1:]], STEP),
    "mostly sentinel": (
        np.r_[np.arange(40), np.full(60, 2**63 - 1)],
        np.r_[np.arange(40) % 2, np.zeros(60)],
    ),
    "objects": (NANOSECONDS.astype(object), STEP),
    "subnormal": ((np.arange(100) * 1e-42).astype(np.float32), STEP),
    "unsigned": (np.uint64(2**64 - 100) + np.arange(100, dtype=np.uint64), STEP),
}


@every_kind
@pytest.mark.parametrize("name", COLUMNS)
def test_timestamps_and_ids_are_not_rounded(kind, name, device):
    x, y = COLUMNS[name]
    model = one_full_tree(classifier(kind, device=device)).fit(column(x), y)
    assert model.score(column(x), y) == 1
    assert model.predict(column(x[37:38])) == y[37]


def test_a_frame_keeps_nanoseconds_beside_floats():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"price": np.ones(100), "time": NANOSECONDS})
    assert classifier("DecisionTree").fit(frame, STEP).score(frame, STEP) == 1


@regressors
@pytest.mark.parametrize(("offset", "step"), [(1e9, 1), (0, 1e-9), (0, 1e12)])
def test_the_offset_and_scale_of_targets_do_not_matter(kind, offset, step, device):
    x = np.arange(1000) % 10
    y = offset + step * x
    model = regressor(kind, device=device).fit(column(x), y)
    assert np.abs(model.predict(column(x)) - y).max() < 0.001 * step


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("max_leaf_nodes", [None, 11])
def test_one_huge_target_does_not_blur_the_rest(kind, max_leaf_nodes, device):
    x = np.r_[np.arange(1000) % 10, 10]
    y = np.r_[x[:-1] / 1000, 1e15]
    tree = one_full_tree(regressor(kind, device=device)).set_params(max_leaf_nodes=max_leaf_nodes)
    np.testing.assert_array_equal(tree.fit(column(x), y).predict(column(x)), y)


@every_kind
def test_infinity_is_not_nan(kind, device):
    x, y = np.repeat([-np.inf, 0, np.inf, np.nan], 50), np.repeat(np.arange(4), 50)
    X = np.c_[x, np.full(200, np.nan)]
    model = classifier(kind, device=device).fit(X, y)
    assert model.score(X, y) == 1
    assert model.feature_importances_.tolist() == [1, 0]
