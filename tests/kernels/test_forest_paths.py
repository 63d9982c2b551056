"""The CPU's forest kernels take each of their ways where it is meant to serve.

A way is known by the working memory that it writes. That the trees are right whichever is taken is
checked in `tests/forest/test_against_reference.py` and `tests/data/test_sparse.py`.
"""

from unittest import mock

import numpy as np
import pytest
from scipy import sparse

from gputrees.kernels.cpu.binning import sparse as sparse_binning
from gputrees.kernels.cpu.forest import bootstrap, builder, workspace
from gputrees.kernels.cpu.forest.node_rows import NodeRows
from gputrees.kernels.cpu.forest.splitter.stored_values import densify_column
from gputrees.kernels.layout.bins import CompressedBins, SparseBinnedMatrix
from gputrees.kernels.layout.forest import RowSampling
from tests.support.datasets import mostly_zero_table, noisy_table
from tests.support.estimators import classifier, regressor


def workspace_after(model, X, y):
    """That of a fit on one thread, whose arrays all began as zeros."""
    made = []

    def new_workspace(*arguments):
        made.append(workspace.new_workspace(*arguments))
        return made[-1]

    def zeros(shape, dtype, zeroed=False):
        return np.zeros(shape, dtype)

    with (
        mock.patch.object(builder, "new_workspace", new_workspace),
        mock.patch("gputrees.kernels.cpu.forest.scratch.aligned", zeros),
        mock.patch("gputrees.kernels.cpu.forest.workspace.aligned", zeros),
    ):
        model.set_params(n_jobs=1, max_bins=255, device="cpu").fit(X, y)
    return made[-1]


@pytest.mark.parametrize(
    ("n_rows", "n_classes", "search"),
    [(20, 2, "brute force"), (400, 2, "histogram"), (400, 80, "sorted scan")],
)
def test_each_search_serves_its_nodes(n_rows, n_classes, search):
    stump = classifier("DecisionTree", max_depth=1)
    scratch = workspace_after(stump, *noisy_table(n_rows, 4, n_classes)).scratch
    assert scratch.thresholds.any() == (search == "brute force")
    assert scratch.sorted_positions.any() == (search == "sorted scan")
    assert scratch.nonempty_bins.any() == (search != "brute force")


@pytest.mark.parametrize(("n_classes", "reads_rows"), [(2, False), (3, True)])
def test_categories_are_ranked_from_a_histogram_that_holds_their_sums(n_classes, reads_rows):
    X = np.random.default_rng(0).integers(n_classes * 3, size=(400, 2))
    stump = classifier("DecisionTree", max_depth=1, categorical_features=[1])
    categories = workspace_after(stump, X, X[:, 0] // 3).categories
    assert categories.ranks.any()
    assert categories.bins.any() == reads_rows


def test_a_feature_that_is_constant_in_a_node_is_not_searched_below_it():
    X, y = noisy_table(400, 3, 0)
    X[:, 1] = 7
    after = workspace_after(regressor("DecisionTree", max_depth=2), X, y)
    assert after.stack[0]["constant_features"] == 0b010
    assert set(after.scratch.features[:2]) == {0, 2}


@pytest.mark.parametrize(("max_depth", "reads_rows"), [(1, False), (None, True)])
def test_large_sparse_nodes_read_columns_and_small_ones_rows(max_depth, reads_rows, monkeypatch):
    monkeypatch.setattr(sparse_binning, "_SPARSE_DENSITY", 1)
    X, y = mostly_zero_table(600, 150, 2)
    tree = classifier("DecisionTree", max_depth=max_depth)
    scratch = workspace_after(tree, sparse.csr_array(X), y).sparse
    assert scratch.stamps.any()
    assert scratch.ungrouped.any() == reads_rows


@pytest.mark.parametrize(("n_in_node", "n_written"), [(2, 2), (50, 200)])
def test_a_small_node_looks_its_rows_up_in_a_long_column(n_in_node, n_written):
    bins, indices = np.arange(1, 201, dtype=np.uint8), np.arange(200, dtype=np.uint32)
    csc = CompressedBins(np.array([0, 200]), indices, bins)
    csr = CompressedBins(np.arange(201), np.zeros_like(indices), bins)
    table = SparseBinnedMatrix(csc, csr, bins[:1])
    scratch = workspace.SparseScratch(
        *[np.zeros(200, np.uint8)] * len(workspace.SparseScratch._fields)
    )
    rows = NodeRows(np.arange(n_in_node), np.zeros(n_in_node), n_in_node, bins[:0], 0, 1, False)
    column = densify_column(table, rows, 0, scratch).bins
    np.testing.assert_array_equal(column[:n_in_node], bins[:n_in_node])
    assert np.count_nonzero(column) == n_written


def test_a_bootstrap_that_prefetches_draws_the_same_rows():
    n_rows = bootstrap._CACHED_ROWS + 1
    equal_weights = np.arange(1, n_rows + 1)  # with weights, nothing is prefetched
    counts = np.empty((2, 1, n_rows), np.uint32)
    for weights, out in zip((equal_weights[:0], equal_weights), counts, strict=True):
        bootstrap.count_draws(RowSampling(5, n_rows, 1000, weights), 0, out)
    assert counts[0].sum() == 1000
    np.testing.assert_array_equal(*counts)
