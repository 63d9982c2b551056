"""A table means the same however it is stored."""

import numpy as np
import pytest
from scipy import sparse

from tests.pitfalls.kinds import every_kind, predictor
from tests.support.assertions import outputs_of
from tests.support.datasets import noisy_table
from tests.support.estimators import BOOSTERS, classifier

pd = pytest.importorskip("pandas")


@every_kind
def test_categories_match_by_value(kind, device):
    frame = pd.DataFrame({"x": pd.Categorical(np.repeat(["a", "b", "c"], 100))})
    model = predictor(kind, device=device).fit(frame, np.repeat([0, 10, 20], 100))
    fresh = pd.DataFrame({"x": pd.Categorical(["c", "b", "z", None], ["z", "c", "b"])})
    c, b, unseen, missing = model.predict(fresh)
    assert (c, b) == pytest.approx((20, 10), abs=1e-3 if kind in BOOSTERS else 0, rel=0)
    assert unseen == missing
    assert np.isfinite(missing)


@every_kind
@pytest.mark.parametrize("names", [["a", "c"], ["a"]], ids="".join)
def test_columns_are_never_taken_by_position(frame_of, kind, names, device):
    model = classifier(kind, device=device).fit(frame_of({"a": [0, 1], "b": [1, 0]}), [0, 1])
    for values in ([0, 1], [0]):
        with pytest.raises(ValueError, match="feature names"):
            model.predict(frame_of(dict.fromkeys(names, values)))


@every_kind
@pytest.mark.parametrize(
    "dtype", ["Int64", "Float32", "int64[pyarrow]", "double[pyarrow]", "boolean"]
)
def test_nullable_columns_are_floats_with_nan(kind, dtype, device):
    pytest.importorskip("pyarrow")
    X, y = noisy_table(200, 1, 5, n_values=8, missing=0.2)
    X = X % 2 if dtype == "boolean" else X
    frame = pd.DataFrame(X, columns=["x"]).astype(dtype)
    on_frame, on_array = (
        outputs_of(predictor(kind, device=device).fit(data, y), data) for data in (frame, X)
    )
    np.testing.assert_array_equal(on_frame, on_array)


@every_kind
def test_sparse_means_zero(kind, device):
    rng = np.random.default_rng(0)
    X = rng.integers(-2, 3, (500, 8)) * (rng.random((500, 8)) < 0.3)
    y = X[:, 0] + X[:, 1] + rng.normal(size=500) > 0
    with_zeros = sparse.csr_array(X + 100 * np.eye(500, 8))
    with_zeros.data[with_zeros.data > 50] -= 100
    expected = classifier(kind, device=device).fit(X, y).predict_proba(X)
    for fitted in (sparse.csr_array(X), with_zeros, X):
        model = classifier(kind, device=device).fit(fitted, y)
        for given in (sparse.csr_array(X), sparse.dok_matrix(X), with_zeros, X):
            np.testing.assert_array_equal(model.predict_proba(given), expected)
