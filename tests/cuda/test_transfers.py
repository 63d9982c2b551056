"""Copies through pinned memory, and the batches whose download they overlap."""

import numpy as np
import pytest

pytest.importorskip("numba_cuda")


from gputrees.kernels.cuda import transfers
from gputrees.kernels.cuda.backend import CudaBackend
from tests.support.assertions import assert_same_model
from tests.support.datasets import noisy_table
from tests.support.estimators import classifier

pytestmark = pytest.mark.gpu

TABLE = np.arange(301 * 7.0).reshape(301, 7)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(transfers, "_PIECE_BYTES", 500)


@pytest.mark.parametrize(
    "array",
    [TABLE, TABLE.T, TABLE[::-2, 1:], TABLE.T[1:, 9:], TABLE[:, 2], TABLE[:3], TABLE[:0]],
    ids=["by row", "by column", "gaps", "rows longer than a piece", "column", "small", "empty"],
)
def test_an_array_of_any_layout_goes_up_and_comes_down(array):
    on_device = transfers.copy_to_device(array)
    assert on_device.flags.c_contiguous
    np.testing.assert_array_equal(transfers.copy_to_host(on_device), array, strict=True)


def test_the_next_block_is_requested_before_one_is_handed_over():
    requested = []

    def blocks():
        for start in range(0, 301, 100):
            requested.append(start)
            yield start, TABLE[start : start + 100]

    for start, block in transfers.upload_ahead(blocks()):
        assert requested[-1] == min(start + 100, 300)
        np.testing.assert_array_equal((block + 1).get(), TABLE[start : start + 100] + 1)


def test_batches_shrink_at_the_end_and_change_nothing(monkeypatch):
    monkeypatch.setattr("gputrees.kernels.cuda.backend._BATCH_ROWS", 5000)
    monkeypatch.setattr("gputrees.kernels.cuda.backend._LAST_BATCH_ROWS", 1000)
    sizes, start_trees = [], CudaBackend.start_trees

    def note_size(backend, context, trees, *weights):
        sizes.append(len(trees))
        return start_trees(backend, context, trees, *weights)

    monkeypatch.setattr(CudaBackend, "start_trees", note_size)
    X, y = noisy_table(500, 4, 2)
    forests = (
        classifier("ExtraTrees", n_estimators=16, max_depth=5, device=device).fit(X, y)
        for device in ("cpu", "cuda")
    )
    assert_same_model(*forests)
    assert sizes == [8, 6, 2]
