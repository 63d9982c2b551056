"""The checksum that tells a training table from another."""

import numpy as np
import pytest
from scipy import sparse

from gputrees.training.fingerprint import rows_checksum


@pytest.fixture(params=[(60, 120), (300, 64), (1500, 70)], ids=str)
def table(request):
    """Large enough both ways for only some of its values to be read."""
    X = np.random.default_rng(0).normal(size=request.param).astype(np.float32)
    return np.select([X < -1, X > 2], [0, np.nan], X)


def test_equal_values_have_one_checksum_however_they_are_held(table):
    forms = [table.astype(float), np.asfortranarray(table), sparse.csc_array(table)]
    assert set(map(rows_checksum, forms)) == {rows_checksum(table)}


def test_a_change_to_any_one_column_shows(table):
    is_changed = np.eye(table.shape[1], dtype=bool)
    assert rows_checksum(table) not in {
        rows_checksum(np.where(one, 2 * table, table)) for one in is_changed
    }


def test_a_change_to_any_one_row_of_a_short_table_shows(table):
    table = table[:100]
    is_changed = np.eye(len(table), dtype=bool)[:, :, None]
    assert rows_checksum(table) not in {
        rows_checksum(np.where(one, 2 * table, table)) for one in is_changed
    }
