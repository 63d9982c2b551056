"""Each prediction kernel, and Shapley values, against the CPU's by `==`."""

from unittest import mock

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

from gputrees.explain import shap_values
from gputrees.kernels.cuda.predict import packed_trees, traverse, tree_shap
from tests.support.assertions import outputs_of
from tests.support.datasets import edge_rows, messy_frame, noisy_table
from tests.support.estimators import fit_model

pytestmark = pytest.mark.gpu


def count_launches_that_match_the_cpu(variant, model, rows):
    kernel, expected = traverse.add_predictions(*variant), outputs_of(model, rows)
    with mock.patch.object(kernel, "launch", wraps=kernel.launch) as launch:
        np.testing.assert_array_equal(outputs_of(model.set_params(device="cuda"), rows), expected)
    return launch.call_count


@pytest.mark.parametrize("name", ["forest", "voting forest"])
@pytest.mark.parametrize("scale", [1, 1e-42, 1e39], ids=["plain", "subnormal", "past float32"])
def test_packed_trees_reach_the_same_leaves(name, scale):
    X, y = noisy_table(400, 3, 0, missing=0.05)
    X[::17, 0], X[::19, 1] = np.inf, -np.inf
    model, _ = fit_model(name, X * scale, y, device="cpu")
    on_thresholds = edge_rows(model, X * scale)[::19] if scale <= 1 else X
    with np.errstate(over="ignore"):
        rows = np.r_[X * scale, on_thresholds].astype(np.float32)
    assert count_launches_that_match_the_cpu((True, True), model, rows) == 1


@pytest.mark.parametrize("min_samples_leaf", [1, 400], ids=["deep", "lone leaves"])
def test_packed_trees_take_categories(min_samples_leaf):
    frame, y = messy_frame()
    frame = frame[["town", "plan", "age"]].astype({"age": np.float32})
    model, _ = fit_model("forest", frame, y, device="cpu", min_samples_leaf=min_samples_leaf)
    assert count_launches_that_match_the_cpu((True, True), model, frame) == 1


def test_a_tree_too_large_to_pack_is_read_as_it_is(monkeypatch):
    monkeypatch.setattr(packed_trees, "_LOW_HALF_LIMIT", 100)
    X, y = noisy_table(400, 3, 0)
    model, _ = fit_model("forest", X, y, device="cpu")
    assert count_launches_that_match_the_cpu((False, True), model, X.astype(np.float32)) == 1


def test_wide_rows_stay_in_global_memory_and_come_up_in_blocks(monkeypatch):
    monkeypatch.setattr("gputrees.kernels.cuda.backend._BLOCK_VALUES", 300 * 40)
    X, y = noisy_table(100, 300, 0)
    model, _ = fit_model("forest", X, y, device="cpu")
    assert count_launches_that_match_the_cpu((True, False), model, X.astype(np.float32)) == 3


@pytest.mark.parametrize("most_blocks", [1, 4])
def test_shapley_values_do_not_depend_on_how_traversals_are_grouped(most_blocks, monkeypatch):
    X, y = noisy_table(300, 12, 0)
    model, _ = fit_model("extra trees", X, y, device="cpu")
    in_one_run = shap_values(model, X[:150]).values
    monkeypatch.setattr("gputrees.kernels.rules.tree_shap.TRAVERSAL_POINTS", 3)
    monkeypatch.setattr("gputrees.kernels.rules.tree_shap._RUN_STEPS", 2000)
    monkeypatch.setattr(tree_shap, "_MOST_BLOCKS", most_blocks)

    expected = shap_values(model, X[:150]).values
    with mock.patch.object(tree_shap.add_runs, "launch", wraps=tree_shap.add_runs.launch) as launch:
        found = shap_values(model.set_params(device="cuda"), X[:150]).values

    assert launch.call_count > 1
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_allclose(found, in_one_run, atol=1e-9)
