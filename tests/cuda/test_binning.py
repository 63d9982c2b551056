"""A GPU finds the same bins as the CPU."""

import numpy as np
import pytest

from gputrees.backend.selection import DeviceRequest, run_job


def find_bins(device, values, max_bins):
    runs = run_job(
        DeviceRequest(device, 1, 0.0, None), lambda on: on.find_bins(on.upload(values), max_bins)
    )
    return [edges for run in runs for edges in np.split(run.bin_max, run.offsets[1:-1])]


@pytest.mark.gpu
def test_each_column_may_have_its_own_number_of_bins():
    values = np.random.default_rng(0).random((2000, 3), np.float32)
    max_bins = np.array([4, 1000, 60])

    found = find_bins("cuda", values, max_bins)

    np.testing.assert_equal(found, find_bins("cpu", values, max_bins))
    for feature, limit in enumerate(max_bins):
        assert limit / 2 < len(found[feature]) - 1 <= limit
        np.testing.assert_equal(found[feature], find_bins("cpu", values, int(limit))[feature])
