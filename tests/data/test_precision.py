"""Numbers that float64 would merge."""

import pickle
from decimal import Decimal

import numpy as np
import pytest

from gputrees.data.columns import from_objects
from tests.support.estimators import regressor

COLUMNS = {
    "small and huge": [*range(10), *range(2**62, 2**62 + 10)],
    "both ends": [*range(-(2**63) + 1, -(2**63) + 11), *range(2**63 - 10, 2**63)],
    "unsigned": [*range(10), *range(2**64 - 10, 2**64)],
    "beyond 64 bits": [*range(-(10**30), -(10**30) + 10), *range(10**30, 10**30 + 10)],
    "among floats": [0.5, *range(2**60, 2**60 + 19)],
    "whole decimals": [Decimal(10**18 + n) for n in range(20)],
    "long fractions": [1 + Decimal(n) / 10**20 for n in range(-10, 10)],
    "nanoseconds": [np.datetime64(n // 10 * 2**60 + n, "ns") for n in range(20)],
}


@pytest.mark.parametrize("name", COLUMNS)
def test_every_value_can_have_a_leaf_of_its_own(name):
    values, y = COLUMNS[name], np.arange(21.0) % 2 + np.arange(21) / 100
    rows = np.array([[value] for value in [*values, None]], object)
    tree = pickle.loads(pickle.dumps(regressor("DecisionTree").fit(rows, y)))
    np.testing.assert_array_equal(tree.predict(rows), y)
    assert [tree.predict(rows[[row]])[0] for row in range(21)] == y.tolist()
    encoded = tree._schema.encode(0, from_objects("x", values))
    assert [tree._schema.decode(0, value) for value in encoded.tolist()] == values


def test_values_between_close_ones_keep_their_order():
    rng = np.random.default_rng(0)
    numbers = np.unique([*rng.integers(3000, size=600), *2**62 + rng.integers(30_000, size=400)])
    fitted = numbers[::3, None]
    schema = regressor("DecisionTree").fit(fitted, np.zeros(len(fitted)))._schema
    encoded = schema.encode(0, from_objects("x", numbers.tolist()))
    assert (np.diff(encoded) >= 0).all()
    assert (np.diff(encoded[::3]) > 0).all()
    assert schema.rounding_matters(0, encoded[-30:])
    assert not schema.rounding_matters(0, encoded[:30])
