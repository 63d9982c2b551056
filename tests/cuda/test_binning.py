"""A GPU finds the same bins as the CPU, wherever the table lies."""

import numpy as np
import pytest

from gputrees.backend.selection import DeviceRequest, run_on_device
from gputrees.data.binning import bin_table
from gputrees.data.chunked import subset_of

pytestmark = pytest.mark.gpu


def binned_on(device, values, max_bins, uploads=True):
    def bin_on(backend):
        table = bin_table(backend, backend.upload_if_room(values) if uploads else values, max_bins)
        return *table.bin_edges, backend.download(table.binned.by_row)[:, : values.shape[1]]

    return run_on_device(DeviceRequest(device, 1, 0.0, None), bin_on)


def awkward_table(n_rows, dtype):
    """Ties, tails, both zeros, both kinds of NaN, infinities, subnormals and an empty column."""
    rng, tiny = np.random.default_rng(0), np.finfo(dtype).smallest_subnormal
    table = (rng.lognormal(0, 3, (n_rows, 5)) * rng.choice([-1, 1], (n_rows, 5))).astype(dtype)
    table[:, 1] = rng.choice([-0.0, 0.0, np.nan, -np.nan, np.inf, -np.inf, 1], n_rows)
    table[:, 2] = rng.integers(-40, 40, n_rows) * tiny
    table[:, 3], table[::3, 4], table[1::50, 4] = np.nan, 0, -np.inf
    return table


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("sorts_alone", [False, True])
def test_awkward_values_get_the_same_bins(dtype, sorts_alone, monkeypatch):
    import cupy

    sorted_shapes, sort = [], cupy.ndarray.sort

    def recorded(array):
        sorted_shapes.append(array.shape)
        sort(array)

    monkeypatch.setattr(cupy.ndarray, "sort", recorded)
    if sorts_alone:
        monkeypatch.setattr("gputrees.kernels.cuda.binning._ROWS_SORTED_ALONE", 0)
    values = awkward_table(1500, dtype)
    np.testing.assert_equal(binned_on("cuda", values, 100), binned_on("cpu", values, 100))
    assert sorted_shapes == ([(1500,)] * 5 if sorts_alone else [(5, 1500)])


def test_each_column_may_have_its_own_number_of_bins():
    values = np.random.default_rng(0).random((2000, 3))
    max_bins = np.array([4, 1000, 60])

    *_, offsets, _ = found = binned_on("cuda", values, max_bins)

    np.testing.assert_equal(found, binned_on("cpu", values, max_bins))
    assert (max_bins / 2 < np.diff(offsets) - 1).all()
    assert (np.diff(offsets) - 1 <= max_bins).all()


@pytest.mark.parametrize(
    "arrange",
    [np.ascontiguousarray, np.asfortranarray, lambda table: subset_of(table, np.arange(7, 1400))],
    ids=["by row", "by column", "lazy"],
)
@pytest.mark.parametrize("uploads", [True, False], ids=["whole", "in blocks"])
def test_a_host_table_streams_up(arrange, uploads, monkeypatch):
    monkeypatch.setattr("gputrees.kernels.cuda.binning._MOST_SORTED_VALUES", 3000)
    monkeypatch.setattr("gputrees.kernels.cuda.backend._BLOCK_VALUES", 2000)
    monkeypatch.setattr("gputrees.kernels.cuda.transfers._PIECE_BYTES", 3000)
    values = arrange(awkward_table(1500, np.float64))
    np.testing.assert_equal(binned_on("cuda", values, 100, uploads), binned_on("cpu", values, 100))
