"""Tables that are on a GPU already."""

import numpy as np
import pytest
from sklearn.base import clone

from gputrees.data.arrays import to_host
from tests.support.assertions import assert_same_model
from tests.support.estimators import classifier, regressor

pd, pa = map(pytest.importorskip, ("pandas", "pyarrow"))

pytestmark = pytest.mark.gpu


class StandIn:
    """For a frame or a series of cuDF, with only those of their methods that gputrees calls."""

    __module__ = "cudf.core"

    def __init__(self, data):
        self._data = data

    def __getattr__(self, name):
        if name not in ("shape", "ndim", "columns", "dtype", "dtypes"):
            raise AttributeError(name)
        return getattr(self._data, name)

    def __getitem__(self, key):
        return StandIn(self._data[key])

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a host NumPy array is not allowed.")

    iloc = property(lambda self: StandIn(self._data.iloc))
    has_nulls = property(lambda self: self._data.hasnans)

    def head(self, n_rows):
        return StandIn(self._data.head(n_rows))

    def astype(self, dtype):
        return StandIn(self._data.astype(dtype))

    def to_cupy(self, na_value=None):
        import cupy

        return cupy.asarray(self._data.to_numpy())

    def to_arrow(self):
        return pa.array(self._data)

    def to_pandas(self):
        return self._data


@pytest.fixture(params=["stand-in", "cudf"])
def on_gpu(request):
    return pytest.importorskip("cudf").from_pandas if request.param == "cudf" else StandIn


@pytest.mark.parametrize("labels", [[0, 1], ["no", "yes"]], ids=str)
def test_a_cudf_frame_gives_the_model_of_a_pandas_one(on_gpu, labels):
    rng = np.random.default_rng(0)
    draws = rng.integers(4, size=(5, 60))
    X = pd.DataFrame(
        {
            "count": pd.Series(draws[0], dtype="Int16").mask(draws[0] == 2),
            "id": 2**62 + draws[1],
            "town": np.array(["a", "b", None, "d"])[draws[2]],
            "size": pd.Categorical.from_codes(draws[3], ["s", "m", "l", "xl"], ordered=True),
            "day": pd.to_datetime(draws[4], unit="D"),
        }
    )
    y, weights = pd.Series(np.array(labels)[draws.sum(axis=0) % 2]), pd.Series(draws[0] + 1)
    expected = classifier("DecisionTree", max_depth=4, device="cpu").fit(X, y, weights)
    tree = clone(expected).fit(*map(on_gpu, (X, y, weights)))
    assert_same_model(tree, expected)
    assert tree._schema == expected._schema
    assert tree.feature_names_in_.tolist() == X.columns.tolist()
    probabilities = tree.predict_proba(on_gpu(X.assign(extra=0).iloc[:, ::-1]))
    np.testing.assert_array_equal(to_host(probabilities), expected.predict_proba(X))
    assert tree.score(on_gpu(X), on_gpu(y)) == expected.score(X, y)


def test_subnormal_numbers_on_a_gpu_are_not_flushed_to_zero():
    cupy = pytest.importorskip("cupy")
    X = np.float32([[0, 1e-41], [0, -2e-41], [1, 3e-41], [1, 0]])
    data = (X, np.float32([1, 2, 3, -4]) * np.float32(1e-41), np.float32([1e-41] * 4))
    tree = regressor("DecisionTree", categorical_features=[0], device="cpu")
    assert_same_model(clone(tree).fit(*map(cupy.asarray, data)), tree.fit(*data))
    assert tree.get_n_leaves() == 4
