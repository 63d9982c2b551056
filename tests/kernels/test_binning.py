"""The edges of a feature's bins, and the bin of each value."""

from unittest.mock import Mock

import numpy as np
import pytest
from scipy import sparse

from gputrees.data.binning import bin_table
from gputrees.kernels.cpu.backend import CpuBackend
from gputrees.kernels.cpu.binning import dense
from gputrees.kernels.cpu.binning.transpose import transpose
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.layout.bins import MISSING_BIN

N_ROWS = 5000


def awkward_columns(dtype):
    rng = np.random.default_rng(0)
    normal, chance = rng.normal(size=N_ROWS), rng.random(N_ROWS)
    columns = [
        normal,
        np.exp(5 * normal),
        -np.exp(normal),
        np.round(3 * normal),  # with -0.0
        np.where(chance < 0.9, 0, normal),
        np.where(chance < 0.3, 0, -abs(normal)),
        np.where(chance < 0.2, np.nan, normal),
        np.select([chance < 0.1, chance < 0.2, chance < 0.7], [np.inf, -np.inf, 0], normal),
        np.where(chance < 0.5, np.nan, 0),
        np.full(N_ROWS, np.nan),
        np.zeros(N_ROWS),
    ]
    return np.array(columns, dtype).T.copy()


def binned(values, max_bins):
    with CpuBackend(1) as backend:
        return bin_table(backend, values, max_bins)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("max_bins", [2, 17, 255, 4500, 65535])
def test_bins_divide_the_sorted_values(dtype, max_bins):
    X = awkward_columns(dtype)
    table = binned(X, max_bins)
    bin_min, bin_max, offsets = table.bin_edges
    for feature, column in enumerate(X.T):
        low, high = (
            edges[offsets[feature] + 1 : offsets[feature + 1]] for edges in table.bin_edges[:2]
        )
        bins, is_missing = table.binned.by_row[:, feature], np.isnan(column)
        distinct = np.unique(column[~is_missing])
        assert len(low) == len(distinct) if len(distinct) <= max_bins else 1 < len(low) <= max_bins
        assert np.all(high[:-1] < low[1:])
        assert np.isin(np.r_[low, high], distinct).all()
        np.testing.assert_array_equal(bins == MISSING_BIN, is_missing)
        index, present = bins[~is_missing] - 1, column[~is_missing]
        assert np.all((low[index] <= present) & (present <= high[index]))
        np.testing.assert_array_equal(table.binned.by_feature[feature], bins)
    assert not np.signbit(np.r_[bin_min[bin_min == 0], bin_max[bin_max == 0]]).any()


def least_values_of_bins(column, max_bins):
    """By the definition: a bin starts at each step of the blend, or where its value's run ends."""
    values = np.sort(column[~np.isnan(column)])
    distinct, firsts, ranks, counts = np.unique_all(values)
    if len(distinct) <= max_bins:
        return distinct
    low, high = values[np.isfinite(values)][[0, -1]] / 2
    by_width = np.clip((values / 2 - low) * (1 / (high - low)), 0, 1)
    blend = np.arange(len(values)) * (1 / len(values)) + ranks * (2 / len(distinct)) + by_width
    starts = blend.searchsorted(np.arange(max_bins) * (4 / max_bins))
    starts = starts[starts < len(values)]
    runs = ranks[starts] + (2 * (starts - firsts[ranks[starts]]) > counts[ranks[starts]])
    return distinct[np.unique(runs[runs < len(distinct)])]


@pytest.mark.parametrize("max_bins", [2, 16, 255])
@pytest.mark.parametrize("rows_a_bin", [2, 8, 19])  # short columns are scanned, long ones searched
def test_bins_start_where_they_are_defined_to(max_bins, rows_a_bin):
    X = awkward_columns(np.float64)[: max_bins * rows_a_bin]
    X = np.c_[X, np.round(X[:, 0] * max_bins / 3), np.arange(len(X))]
    bin_min, _, offsets = binned(X, max_bins).bin_edges
    for column, found in zip(X.T, np.split(bin_min, offsets[1:-1]), strict=True):
        np.testing.assert_array_equal(found[1:], least_values_of_bins(column, max_bins))


@pytest.mark.parametrize("order", ["C", "F"])
def test_binning_a_run_of_features_at_a_time_changes_nothing(order, monkeypatch):
    X = np.asarray(awkward_columns(np.float32)[:, ::-1], order=order)  # few bins first
    whole = binned(X, 255)
    monkeypatch.setattr(dense, "_RUN_FEATURES", 4)
    monkeypatch.setattr(dense, "_MOST_SORT_BYTES", 0)
    monkeypatch.setattr(dense, "_bin_columns", finder := Mock(wraps=dense._bin_columns))
    monkeypatch.setattr(dense, "_bin_rows", writer := Mock(wraps=dense._bin_rows))
    in_runs = binned(X, 255)
    assert (finder.call_count, writer.call_count) == (6, 3)
    np.testing.assert_equal(tuple(in_runs.bin_edges), tuple(whole.bin_edges))
    np.testing.assert_array_equal(in_runs.binned.by_feature, whole.binned.by_feature)
    np.testing.assert_array_equal(in_runs.binned.by_row[:, : X.shape[1]].T, whole.binned.by_feature)


def test_a_value_that_fills_many_bins_gets_one_to_itself():
    bin_min, bin_max, _ = binned(awkward_columns(np.float64)[:, [4]], 32).bin_edges
    assert bin_max[bin_min == 0].tolist() == [0]
    assert len(bin_min) > 16


@pytest.mark.parametrize("max_bins", [2, 17, 255, 65535])
def test_a_sparse_table_has_the_bins_of_the_dense_one(max_bins):
    X = awkward_columns(np.float64)
    whole, stored = binned(X, max_bins), binned(sparse.csc_array(X), max_bins)
    for ours, expected in zip(stored.bin_edges, whole.bin_edges, strict=True):
        np.testing.assert_array_equal(ours, expected)
    np.testing.assert_array_equal(*(t.binned.by_row[:, : X.shape[1]] for t in (stored, whole)))


def test_transposing_leaves_out_padding():
    table = np.random.default_rng(0).integers(256, size=(700, 8), dtype=np.uint8)
    out = np.zeros((5, 702), np.uint8)
    transpose(table, out, Workers(1))
    np.testing.assert_array_equal(out, np.pad(table.T[:5], [(0, 0), (0, 2)]))
