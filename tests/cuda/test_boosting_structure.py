"""How CUDA lays out boosting: what the host asks of it, and what it does with little memory."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

pytest.importorskip("numba_cuda")

from gputrees import (
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from gputrees.kernels.cuda.backend import CudaBackend
from gputrees.kernels.cuda.boosting import (
    builder,
    histogram,
    leaves,
    losses,
    probabilities,
    rows,
    shard,
    workspace,
)
from gputrees.kernels.cuda.boosting.state import NEEDS_NODES, NEEDS_STORAGE
from gputrees.kernels.cuda.compiler import DeviceLimits, Kernel
from gputrees.training.boosting.level_wise import LevelWiseGrower
from gputrees.training.boosting.precision import Precision
from gputrees.training.boosting.scored_dataset import ScoredDataset
from tests.support.assertions import assert_devices_agree
from tests.support.datasets import noisy_table

pytestmark = pytest.mark.gpu


@pytest.fixture
def calls(monkeypatch):
    """Of the host, to the booster's kernels and graphs. A look is a wait for the device."""
    counts, capturing = Counter(), []
    launch, capture_graph, download = Kernel.launch, builder.capture_graph, builder.download_records

    def counted_launch(kernel, *arguments, **options):
        counts["launches"] += not capturing and ".boosting." in kernel.function.__module__
        launch(kernel, *arguments, **options)

    def counted_capture(launch_all):
        capturing.append(True)
        graph = capture_graph(launch_all)
        capturing.clear()
        counts["captures"] += 1
        return SimpleNamespace(launch=lambda: (counts.update(["replays"]), graph.launch()))

    def counted_download(records, count):
        counts["looks"] += records.dtype == rows.PROGRESS
        return download(records, count)

    monkeypatch.setattr(Kernel, "launch", counted_launch)
    monkeypatch.setattr(builder, "capture_graph", counted_capture)
    monkeypatch.setattr(builder, "download_records", counted_download)
    return counts


@pytest.fixture
def builders(monkeypatch):
    """Those that fits have made."""
    made, start_boosting = [], CudaBackend.start_boosting

    def recorded(*arguments):
        made.append(start_boosting(*arguments))
        return made[-1]

    monkeypatch.setattr(CudaBackend, "start_boosting", recorded)
    return made


def mixed_table(n_rows, n_classes):
    """Few bins, which are quick to emulate; missing values; and categories in the first column."""
    X, y = noisy_table(n_rows, 4, n_classes, n_values=20, missing=0.03)
    X[:, 0] = X[:, 0] * 7 % 31
    return X, y


@pytest.mark.parametrize(
    ("n_classes", "params"),
    [
        (2, {"max_depth": 4, "max_leaf_nodes": None}),
        (0, {"max_leaf_nodes": 12, "monotonic_cst": [0, 1, 0, 0], "interaction_cst": "pairwise"}),
        (3, {"max_depth": 2, "subsample": 0.6, "max_features": 0.5, "early_stopping": True}),
    ],
    ids=["depth", "leaves", "sampled"],
)
def test_a_round_is_one_replay_and_many_share_a_look(calls, builders, n_classes, params):
    model = HistGradientBoostingClassifier if n_classes else HistGradientBoostingRegressor
    model = model(max_iter=20, n_iter_no_change=20, categorical_features=[0], random_state=0)
    assert_devices_agree(model.set_params(**params), *mixed_table(600, n_classes))
    assert (calls["captures"], calls["replays"], calls["looks"]) == (1, 20, 2)
    assert calls["launches"] <= 6  # for the first losses, and the softmax at the start of a call
    planes = builders[0]._planes
    assert (planes.n_pieces == 0) == (n_classes == 0)  # equal hessians take no planes
    assert planes.plane_cells == histogram._COMMON_CELLS
    assert builders[0]._table.row_stride == 1  # the bins are also kept by feature


@pytest.mark.parametrize("keep_best", [False, True])
@pytest.mark.parametrize("table", [np.asarray, sparse.csr_array])
def test_early_stopping_drops_the_rounds_that_the_device_ran_ahead(calls, table, keep_best):
    X, y = noisy_table(300, 3, 0, n_values=20)
    model = HistGradientBoostingRegressor(
        learning_rate=0.7, max_depth=3, early_stopping=True, n_iter_no_change=2, random_state=0
    )
    assert_devices_agree(model.set_params(keep_best=keep_best), table(X), y)
    assert model.set_params(device="cpu").fit(X, y).n_iter_ < calls["replays"] == 16


def test_validation_rows_that_do_not_fit_are_streamed(calls, monkeypatch):
    def dense_on(*arguments):
        raise MemoryError

    monkeypatch.setattr(ScoredDataset, "dense_on", dense_on)
    model = HistGradientBoostingRegressor(max_iter=3, max_depth=2, early_stopping=True)
    assert_devices_agree(model.set_params(random_state=0), *mixed_table(300, 0))
    assert calls["looks"] == 3


def test_deep_trees_get_a_longer_graph(builders, monkeypatch):
    monkeypatch.setattr(builder, "_FIRST_STEPS", 2)
    monkeypatch.setattr(builder.CudaBoostingBuilder, "rounds_per_call", 2)
    model = GradientBoostingRegressor(n_estimators=4, max_depth=None, ccp_alpha=1e-3)
    assert_devices_agree(model.set_params(random_state=0), *noisy_table(150, 3, 0, n_values=20))
    assert builders[0]._n_steps > 2


@pytest.mark.parametrize("max_leaf_nodes", [None, 9])
def test_little_memory_costs_only_time(builders, monkeypatch, max_leaf_nodes):
    needs, make_room = set(), builder.CudaBoostingBuilder._make_room

    def recorded(self, progress):
        needs.add(progress["needs"])
        make_room(self, progress)

    monkeypatch.setattr(builder.CudaBoostingBuilder, "_make_room", recorded)
    monkeypatch.setattr(workspace, "plan_batch", lambda *arguments: workspace.BatchShape(2, 2, 4))
    monkeypatch.setattr(workspace, "_STORED_BYTES", 0)
    monkeypatch.setattr(rows, "free_bytes", lambda: 0)
    model = HistGradientBoostingClassifier(
        max_iter=3, max_leaf_nodes=max_leaf_nodes, categorical_features=[0], early_stopping=True
    )
    assert_devices_agree(model.set_params(max_features=0.7, random_state=0), *mixed_table(400, 3))
    assert needs == {NEEDS_NODES, NEEDS_STORAGE}
    assert builders[0]._table.feature_stride == 1


def test_a_batch_shrinks_until_the_allocator_grants_it(builders, monkeypatch):
    new_histograms = workspace._new_histograms

    def scarce(boost, shape, groups):
        if shape.n_trees * shape.n_histograms > 8:
            raise MemoryError
        return new_histograms(boost, shape, groups)

    monkeypatch.setattr(workspace, "_new_histograms", scarce)
    model = HistGradientBoostingClassifier(max_iter=1, random_state=0)
    assert_devices_agree(model, *mixed_table(400, 3))
    assert builders[0]._n_trees == 1
    assert 2 < builders[0]._n_histograms <= 8


def test_groups_narrow_to_fit_a_small_cards_shared_memory(builders, monkeypatch):
    monkeypatch.setattr(losses, "device_limits", lambda: DeviceLimits(2, 64 << 10, 64 << 10))
    X, y = noisy_table(5000, 45, 2, missing=0.02)
    for columns, n_values in ((slice(1, 4), 1000), (slice(4, 12), 120), (slice(12, 45), 3)):
        X[:, columns] = np.floor(X[:, columns] * n_values / 6)
    model = HistGradientBoostingClassifier(max_iter=1, max_depth=3, max_bins=5000, random_state=0)
    assert_devices_agree(model, X, y)
    groups = builders[0]._groups
    assert set(groups.log_widths) >= {0, 2, 4}
    assert builders[0]._packed.windows.size > len(groups.log_widths)


@pytest.mark.parametrize(("gradient_bits", "hessian_bits"), [(40, 31), (39, 28), (37, 45)])
@pytest.mark.parametrize("sign", [-1, 1])
def test_the_longest_chunk_of_the_largest_pairs_does_not_overflow(
    builders, monkeypatch, gradient_bits, hessian_bits, sign
):
    def derivatives(y, raw):  # these round up to the very bounds
        return np.where(y > 0, 0.1, sign) * (1 - 2.0**-53), np.full(len(y), 1 - 2.0**-53)

    precision = Precision(gradient_bits, hessian_bits, unit_hessians=False)
    monkeypatch.setattr("gputrees.estimators.base_boosting.choose_precision", lambda *_: precision)
    limits = losses.device_limits()._replace(multiprocessors=1)
    monkeypatch.setattr(losses, "device_limits", lambda: limits)
    y = (np.arange(9000) >= 8900).astype(float)
    model = HistGradientBoostingRegressor(derivatives, max_iter=1, random_state=0)
    assert_devices_agree(model, y[:, None], y)
    assert builders[0]._planes.max_rows < 8900


@pytest.mark.parametrize("max_leaf_nodes", [5, 12])
def test_splits_below_a_weak_one_are_taken_in_best_first_order(max_leaf_nodes):
    X = noisy_table(1000, 4, 0, n_values=20)[0]
    y = np.sign(X[:, 0] + 0.5) * np.sign(X[:, 1] + 0.5) * (5 + X[:, 2] + np.abs(X[:, 3]))
    model = HistGradientBoostingRegressor(max_iter=2, max_leaf_nodes=max_leaf_nodes, random_state=0)
    assert_devices_agree(model, X, y)
    gains = clone(model).fit(X, y)._forest.tree(0).splits
    assert (gains["gain"] > gains["gain"][gains["left"][0]]).sum() >= 2


@pytest.mark.parametrize("max_leaf_nodes", [None, 9])
def test_a_shard_takes_a_wide_level_in_several_steps(monkeypatch, max_leaf_nodes):
    n_levels, n_steps, move_rows = [], [], shard.CudaShard._move_rows

    def as_cluster_of_one(backend, boost, scores, may_update):
        only = backend.start_shard(boost, scores)

        def ask(calls):
            n_levels.extend(name for name, _ in calls if name == "split_nodes")
            return [getattr(only, name)(*arguments) for name, arguments in calls]

        grower = LevelWiseGrower(only._on_host, ask)
        return SimpleNamespace(updates_scores=False, grow_round=grower.grow_round)

    monkeypatch.setattr(CudaBackend, "start_boosting", as_cluster_of_one)
    monkeypatch.setattr(shard, "MAX_STEP_SPLITS", 2)
    monkeypatch.setattr(shard.CudaShard, "_move_rows", lambda *a: n_steps.append(move_rows(*a)))
    model = HistGradientBoostingClassifier(
        max_iter=2, max_leaf_nodes=max_leaf_nodes, subsample=0.9, categorical_features=[0]
    )
    assert_devices_agree(model.set_params(random_state=0), *mixed_table(500, 3))
    assert len(n_steps) > len(n_levels)


@pytest.mark.parametrize("n_classes", [0, 3])
def test_leaf_sums_that_overflow_shared_memory_go_to_global_memory(n_classes):
    kernels = probabilities if n_classes else leaves
    X, y = noisy_table(600, 3, n_classes, n_values=40)
    y = y if n_classes else np.c_[y, X[:, 2]]
    model = HistGradientBoostingClassifier if n_classes else HistGradientBoostingRegressor
    model = model(max_iter=1, max_leaf_nodes=None, min_samples_leaf=1, random_state=0)
    assert_devices_agree(model.set_params(multi_strategy="multi_output_tree"), X, y)
    n_leaves = model.set_params(device="cpu").fit(X, y)._forest.n_leaves().max()
    assert 2 * n_leaves - 1 > kernels._NODES_IN_SHARED_MEMORY
