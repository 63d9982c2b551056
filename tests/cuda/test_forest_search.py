"""Each way in which CUDA searches a forest's nodes is taken, and gives the CPU's trees."""

from collections import defaultdict
from unittest import mock

import numpy as np
import pytest

from tests.support.assertions import assert_devices_agree
from tests.support.datasets import noisy_table
from tests.support.estimators import classifier, regressor

pytestmark = pytest.mark.gpu

DISPATCH = "gputrees.kernels.cuda.forest.splitter.dispatch"


@pytest.fixture
def launches(monkeypatch):
    """For each kernel's name, the blocks and the shared memory of its launches."""
    from gputrees.kernels.cuda.compiler import Kernel

    seen, launch = defaultdict(list), Kernel.launch

    def recorded(kernel, blocks, *arguments, **options):
        if n_blocks := np.prod(blocks):
            name = kernel.function.__qualname__.rpartition(".")[2]
            seen[name].append((n_blocks, options.get("shared", 0)))
        launch(kernel, blocks, *arguments, **options)

    monkeypatch.setattr(Kernel, "launch", recorded)
    return seen


@pytest.mark.parametrize("n_classes", [0, 5])
@pytest.mark.parametrize(
    ("n_rows", "kernels"),
    [
        (32, {"search_small_nodes"}),
        *((n_rows, {"search_nodes"}) for n_rows in (33, 128, 129, 1024, 1025, 4096)),
        (4097, {"build_chunk_histograms", "search_nodes"}),
    ],
)
def test_a_root_at_each_limit_of_size(launches, n_rows, kernels, n_classes):
    stump = (classifier if n_classes else regressor)("DecisionTree", max_depth=1, max_bins=255)
    X, y = noisy_table(n_rows, 3, n_classes, missing=0.1)
    assert_devices_agree(stump, X, y)
    assert kernels <= set(launches)
    assert ("build_chunk_histograms" in launches) == ("build_chunk_histograms" in kernels)
    assert_devices_agree(stump.set_params(min_impurity_decrease=1e6), X, y)  # the root is a leaf


def test_a_node_with_far_fewer_rows_than_bins_has_compact_histograms(launches):
    forest = classifier("RandomForest", n_estimators=1, max_depth=1, max_samples=60, max_bins=255)
    assert_devices_agree(forest, *noisy_table(1000, 1, 5))
    _, shared_bytes = launches["search_nodes"][0]
    assert 0 < shared_bytes < 4 * 5 * 255  # less than a word for each class and bin


def test_a_child_of_one_row_is_a_leaf_without_being_queued(launches):
    tree = regressor("DecisionTree", max_bins=255)
    assert_devices_agree(tree, np.array([[0.0], [1.0]]), [3.0, 5.0])
    assert len(launches["summarize_nodes"]) == 1


@pytest.mark.parametrize("monotonic_cst", [None, [1, 0, -1]])
def test_only_an_uncommon_forest_takes_a_general_variant(monotonic_cst):
    from gputrees.kernels.cuda.forest.splitter import dispatch

    stump = regressor("DecisionTree", max_depth=1, max_bins=255, monotonic_cst=monotonic_cst)
    with mock.patch.object(dispatch, "search_nodes", wraps=dispatch.search_nodes) as search_nodes:
        assert_devices_agree(stump, *noisy_table(100, 3, 0))
    variant, _ = search_nodes.call_args.args
    assert variant.is_general == bool(monotonic_cst)


@pytest.mark.parametrize(
    ("parameters", "n_outputs"),
    [({"criterion": "poisson"}, 1), ({"monotonic_cst": [1, 0, -1]}, 1), ({}, 3)],
    ids=str,
)
def test_a_large_node_takes_many_blocks_under_any_rule(launches, parameters, n_outputs):
    X, y = noisy_table(13_000, 3, 0)
    targets = np.abs(np.c_[y, X[:, :2]][:, :n_outputs]).squeeze()
    assert_devices_agree(
        regressor("DecisionTree", max_depth=2, max_bins=255, **parameters), X, targets
    )
    assert launches["build_chunk_histograms"][0][0] >= 4  # a block or more for each chunk


@pytest.mark.parametrize(("workspace_bytes", "takes_chunks"), [(16_000, True), (1000, False)])
def test_little_workspace_changes_nothing(launches, monkeypatch, workspace_bytes, takes_chunks):
    monkeypatch.setattr(f"{DISPATCH}._WORKSPACE_BYTES", workspace_bytes)
    X, y = noisy_table(9000, 3, 0, missing=0.05)
    X[:, 0] = np.floor(X[:, 0] * 30) % 150
    forest = regressor("RandomForest", n_estimators=3, max_depth=2, categorical_features=[0])
    assert_devices_agree(forest.set_params(bootstrap=False, max_bins=255), X, y)
    assert len(launches["count_categories"]) >= 6  # nodes came one at a time
    assert (
        len(launches["build_chunk_histograms"]) >= 6
        if takes_chunks
        else "build_chunk_histograms" not in launches
    )


@pytest.mark.parametrize(("shared_bytes", "fits"), [(64 << 10, True), (4 << 10, False)])
def test_a_card_with_little_shared_memory(launches, monkeypatch, shared_bytes, fits):
    from gputrees.kernels.cuda.compiler import DeviceLimits

    limits = DeviceLimits(40, shared_bytes, shared_bytes)
    monkeypatch.setattr(f"{DISPATCH}.device_limits", lambda: limits)
    forest = classifier("RandomForest", n_estimators=1, max_depth=8, max_features=None)
    assert_devices_agree(forest.set_params(max_bins=255), *noisy_table(8000, 9, 5, missing=0.05))
    shared = [
        size for name in ("build_chunk_histograms", "search_nodes") for _, size in launches[name]
    ]
    assert max(shared) <= shared_bytes
    assert all(shared) if fits else not any(shared)
