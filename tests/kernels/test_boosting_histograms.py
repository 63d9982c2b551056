"""The CPU's boosting histograms against their definition, in each way of storing them."""

import numpy as np
import pytest
from sklearn.base import clone

from gputrees import HistGradientBoostingClassifier
from gputrees.kernels.cpu.boosting import shard, workspace
from gputrees.kernels.cpu.boosting.feature_bundles import bundle_features
from gputrees.kernels.cpu.boosting.packing import Packing, choose_packing
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.layout.bins import BinnedMatrix
from tests.support.assertions import assert_same_model
from tests.support.datasets import noisy_table

N_ROWS = 1000
PACKINGS = {  # each with hessians as wide as it can take
    "one word": (Packing(10, 1024, 1, 1), 43),
    "runs": (Packing(10, 63, 1, 2), 47),
    "two passes": (Packing(10, 1024, 2, 2), 52),
}


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize(("n_features", "is_sparse"), [(1, False), (41, False), (60, True)])
def test_a_histogram_has_the_sums_of_its_rows(packing, n_features, is_sparse):
    (packing, bits), rng = PACKINGS[packing], np.random.default_rng(0)
    by_row = aligned((N_ROWS, n_features), np.uint8)
    by_row[:] = rng.integers(256, size=by_row.shape)
    if is_sparse:
        by_row[rng.random(by_row.shape) < 0.95] = 7
    binned = BinnedMatrix(by_row, np.ascontiguousarray(by_row.T))
    bundles = bundle_features(binned, np.full(n_features, 256), Workers(1))
    assert bundles.sparse_bins.default_bins.size == (n_features if is_sparse else 0)
    gradients = rng.integers(-(2**40), 2**40, N_ROWS)
    hessians = 2**bits - rng.integers(1000, size=N_ROWS)
    pairs = np.zeros((1, packing.row_planes, N_ROWS, 2), np.int64)
    pairs[0, 0, :, 0], pairs[0, 0, :, 1] = gradients, 1
    pairs[0, -1, :, 1] += hessians << packing.count_bits if packing.row_planes == 1 else hessians
    pairs = pairs.reshape(1, packing.row_planes, -1)
    rows = rng.permutation(N_ROWS).astype(np.uint32)
    out = np.zeros((1, packing.histogram_planes, 2 * bundles.first_bins[-1]), np.int64)

    inputs = shard._Gradients(packing, pairs, pairs.view(float))
    shard._build_histograms(bundles, inputs, rows, np.array([0]), np.array([[5, 990]]), out)

    rows = rows[5:990]
    for feature, first in enumerate(bundles.first_bins[:-1]):
        expected = np.zeros((256, 3), np.int64)
        np.add.at(expected, by_row[rows, feature], np.c_[gradients, hessians, [1] * N_ROWS][rows])
        planes = out[0, :, 2 * first : 2 * (first + 256)].reshape(-1, 256, 2)
        found = np.c_[planes[0, :, 0], planes[-1, :, 1], planes[0, :, 1]]
        if packing.histogram_planes == 1:
            found[:, 1], found[:, 2] = np.divmod(found[:, 2], 1024)
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("n_rows", [1, 1023, 1024, 10**6, 2**21, 10**7, 10**9, 2**32 - 1])
def test_no_packing_overflows_a_word(n_rows):
    for bits in range(20, 62):
        packing = choose_packing(n_rows, bits)
        assert n_rows < 2**packing.count_bits
        if packing.row_planes == 1:
            n_added = min(n_rows, packing.run_rows)
            assert (n_added << bits << packing.count_bits) + n_rows < 2**63
            assert packing.histogram_planes == 2 or n_added == n_rows


def test_ordinary_hessians_take_one_pass_up_to_a_billion_rows():
    assert choose_packing(10**9, 20).row_planes == 1


@pytest.mark.parametrize("planes", [(1, 2), (2, 2)])
def test_the_packing_does_not_change_the_model(planes, monkeypatch):
    X, y = noisy_table(8000, 9, 2, missing=0.02)
    X[:, 4:8], X[:, 8] = X[:, 4:8] > 1, np.floor(X[:, 0] * 9)  # a shared bundle, and categories
    model = HistGradientBoostingClassifier(
        max_iter=3, categorical_features=[8], subsample=0.9, random_state=0, n_jobs=2, device="cpu"
    )
    expected, chosen = clone(model).fit(X, y), []

    def choose(n_rows, hessian_bits):
        chosen.append(Packing(n_rows.bit_length(), 500, *planes))
        return chosen[-1]

    monkeypatch.setattr(workspace, "choose_packing", choose)
    assert_same_model(model.fit(X, y), expected)
    assert chosen
