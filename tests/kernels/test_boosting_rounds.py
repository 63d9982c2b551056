"""However the CPU divides and shortens the work of boosting, the model is the same."""

from unittest import mock

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

from gputrees.kernels.cpu.boosting import builder, feature_bundles, sparse_bins, tasks, workspace
from gputrees.training.boosting import local
from tests.support.assertions import assert_same_model
from tests.support.datasets import noisy_table
from tests.support.estimators import classifier, regressor


def booster(n_classes, **parameters):
    make = classifier if n_classes else regressor
    return make("HistGradientBoosting", device="cpu").set_params(**parameters)


@pytest.fixture
def contexts(monkeypatch):
    """Each one that a fit makes."""
    made = []

    def new_round_context(*arguments):
        made.append(workspace.new_round_context(*arguments))
        return made[-1]

    monkeypatch.setattr(builder, "new_round_context", new_round_context)
    return made


@pytest.mark.parametrize(
    ("n_classes", "options"),
    [
        (0, {}),
        (0, {"min_samples_leaf": 30, "l1_regularization": 3.0, "max_features": 0.7}),
        (0, {"monotonic_cst": [1, -1] * 10, "l2_regularization": 1e4}),
        (0, {"l2_regularization": 1e30}),
        (2, {"min_child_weight": 0.0, "learning_rate": 3.0, "max_iter": 30}),
        (2, {"min_child_weight": 2.0, "l2_regularization": 1.0, "max_leaf_nodes": None}),
        (4, {"min_samples_leaf": 20, "subsample": 0.5}),
    ],
    ids=str,
)
def test_bounds_on_the_gain_rule_out_no_best_split(n_classes, options, contexts, monkeypatch):
    X, y = noisy_table(1500, 20, n_classes, missing=0.05)
    X[:, 10:15], X[:, 15:18] = X[:, :5], np.floor(X[:, :3] * 4)  # ties, and features of few bins
    X[:, 18:] = np.nan_to_num(X[:, :2]) + 1e-3 * np.nan_to_num(X[:, 5:7])  # near ties
    if not n_classes:  # gains that are a tiny part of the nodes' scores
        y += 1e5 * (X[:, 2] > 0)
    weights = np.random.default_rng(0).lognormal(sigma=2, size=len(y))
    model = booster(n_classes, n_jobs=1, **options)
    bounded = [clone(model).fit(X, y), clone(model).fit(X, y, weights)]
    assert all(context.workspace.may_bound.all() for context in contexts)

    monkeypatch.setattr(workspace, "_may_bound", lambda *arguments: np.zeros(20, bool))
    assert_same_model(bounded[0], model.fit(X, y))
    assert_same_model(bounded[1], model.fit(X, y, weights))


def test_a_bound_is_close_to_its_features_best_gain(contexts):
    X, y = noisy_table(1500, 8, 0, missing=0.05)
    booster(0, n_jobs=1, max_iter=1, max_leaf_nodes=2).fit(X, y)
    (context,) = contexts
    gain = np.int32(context.tree.nodes[0]["key"] >> 32).view(np.float32)
    second, highest = np.sort(context.workspace.gain_bounds[0, :8])[-2:]
    assert second < gain <= highest < 1.01 * gain


def test_a_lone_feature_is_searched_without_a_bound(contexts):
    booster(0, n_jobs=1, max_iter=1, max_leaf_nodes=2).fit(*noisy_table(1500, 1, 0))
    assert contexts[0].workspace.gain_bounds[0, 0] == np.inf


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_a_mostly_zero_table_is_listed_and_bounded(convert, contexts, monkeypatch):
    monkeypatch.setattr("gputrees.kernels.cpu.binning.sparse._SPARSE_DENSITY", 1)
    rng, (X, y) = np.random.default_rng(0), noisy_table(2000, 60, 0, missing=0.05)
    X[:, :40] = np.ceil(X[:, :40] * np.linspace(0.5, 5, 40))  # bins of many lengths, then rare ones
    X[rng.random(X.shape) > 0.08] = 0
    y += np.nan_to_num(X[:, 30:45]).sum(axis=1)
    model = booster(0, n_jobs=1, max_bins=255)
    listed, (context,) = clone(model).fit(convert(X), y), contexts
    assert context.bundles.sparse_bins.entries.size
    assert (context.bundles.first_rare < 45) == (convert is sparse.csr_array)
    bounded = np.flatnonzero(context.workspace.may_bound)
    assert len(bounded) > 10
    first_bins = context.bundles.first_bins
    assert first_bins[bounded[-1]] + context.bundles.n_bins[bounded].max() <= first_bins[-1]

    monkeypatch.setattr(sparse_bins, "_LISTED_WIDTHS", range(0))
    monkeypatch.setattr(workspace, "_may_bound", lambda *arguments: np.zeros(60, bool))
    assert_same_model(listed, model.fit(X, y))


def test_features_of_few_bins_are_bundled(contexts, monkeypatch):
    X, y = noisy_table(5000, 8, 0, missing=0.02)
    X[:, 2:] = np.floor(X[:, :1] * 1.5) == np.arange(-3, 3)
    model = booster(0, n_jobs=1, max_iter=3, max_features=0.5)
    bundled = clone(model).fit(X, y)
    monkeypatch.setattr(feature_bundles, "_MOST_BINS_TO_BUNDLE", 0)
    assert_same_model(bundled, model.fit(X, y))
    assert [len(context.bundles.n_bins) for context in contexts] == [3, 8]


@pytest.mark.parametrize(("n_features", "is_copied"), [(8, True), (70, False)])
def test_a_large_narrow_table_is_partitioned_by_column(
    n_features, is_copied, contexts, monkeypatch
):
    X, y = noisy_table(300, n_features, 0)
    model = booster(0, n_jobs=1, max_iter=1, max_bins=255)
    expected = clone(model).fit(X, y)
    monkeypatch.setattr("gputrees.kernels.cpu.binning.dense._MAX_COPIED_BYTES", 0)
    assert_same_model(model.fit(X, y), expected)
    assert [context.bundles.row_stride == 1 for context in contexts] == [True, is_copied]


def test_a_few_categories_get_consecutive_ranks(contexts):
    categories = np.arange(600) % 6
    effects = np.array([3, -8, 5, 0, 9, -2])
    model = booster(0, n_jobs=1, max_iter=1, max_leaf_nodes=2, categorical_features=[0])
    model.fit(categories[:, None].astype(float), effects[categories])
    ranks = contexts[0].workspace.scratch.ranks[0, 1:7]  # the first bin is for missing values
    assert np.ptp(ranks) <= 6
    assert (model.predict(np.arange(6.0)[:, None]) > effects.mean()).tolist() == list(effects > 1)


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_growth_tells_a_line_search_the_leaves_of_the_rows(loss, monkeypatch):
    X, y = noisy_table(500, 4, 0, missing=0.05)
    model = regressor("GradientBoosting", loss=loss, n_estimators=3, device="cpu")
    with mock.patch.object(local.ScoredDataset, "leaves_in", side_effect=AssertionError):
        from_growth = clone(model).fit(X, y)
    monkeypatch.setattr(local, "LeafListingBuilder", type(None))
    assert_same_model(from_growth, model.fit(X, y))


@pytest.mark.parametrize(
    ("n_classes", "n_threads", "n_groups", "n_parts"),
    [(0, 4, 1, 4), (3, 3, 3, 1), (3, 6, 3, 2), (7, 2, 2, 1)],
)
def test_groups_of_threads_grow_the_same_rounds(
    n_classes, n_threads, n_groups, n_parts, contexts, monkeypatch
):
    monkeypatch.setattr("gputrees.kernels.host.threads.thread_count", lambda n_jobs: n_jobs or 1)
    X, y = noisy_table(21_003, 9, n_classes, missing=0.02)
    X[:, 0], X[:, 7:] = np.sort(X[:, 0]), X[:, 7:] > 0
    model = booster(n_classes, max_iter=3, max_leaf_nodes=12, subsample=0.8, early_stopping=True)
    expected = clone(model).set_params(n_jobs=1).fit(X, y)
    model.set_params(n_jobs=n_threads).fit(X, y)
    assert [context.workspace.totals.size for context in contexts[1:]] == [n_parts] * n_groups
    assert_same_model(model, expected)
    np.testing.assert_array_equal(model.train_score_, expected.train_score_)


@pytest.mark.parametrize(("n_rows", "is_large"), [(1400, False), (4000, True)])
def test_threads_divide_only_a_large_node_by_rows(n_rows, is_large, contexts, monkeypatch):
    monkeypatch.setattr("gputrees.kernels.host.threads.thread_count", lambda n_jobs: n_jobs or 1)
    X, y = noisy_table(n_rows, 30, 0)
    stump = booster(0, max_iter=1, max_leaf_nodes=2, max_bins=100)
    assert_same_model(*(clone(stump).set_params(n_jobs=count).fit(X, y) for count in (1, 2)))
    # Gradients, quantizing, the search and the scores; then the histogram and the partition.
    assert contexts[1].workspace.barrier.announced[0, 0] == (6 if is_large else 4)


@pytest.mark.parametrize("n_rows", [1, 9, 5000, 100_001, 3_000_000])
@pytest.mark.parametrize("n_parts", [1, 2, 7, 64])
def test_each_part_has_room_for_its_blocks_of_rows(n_rows, n_parts):
    block_rows, first_positions = workspace._divide_rows(n_rows, n_parts)
    counts = np.bincount(np.arange(n_rows) // block_rows % n_parts, minlength=n_parts)
    np.testing.assert_array_equal(first_positions, np.append(0, counts.cumsum()))


@pytest.mark.parametrize("n_classes", [0, 3])
@pytest.mark.parametrize("convert", [np.float32, np.float64, sparse.csr_array])
def test_many_rounds_in_a_call_equal_one_at_a_time(n_classes, convert, monkeypatch):
    X, y = noisy_table(5000, 5, n_classes, missing=0.05)
    options = {"subsample": 0.6, "early_stopping": True, "max_iter": 40, "n_iter_no_change": 4}
    if convert is not sparse.csr_array:
        X[:, 4], options["categorical_features"] = np.floor(X[:, 0] * 3), [4]
    model, weights = booster(n_classes, **options), np.arange(len(y)) % 5
    monkeypatch.setattr(tasks, "_FIRST_SPARE_BYTES", 0)
    monkeypatch.setattr(builder, "_MOST_KEPT_LEAVES", 1000)
    with (
        mock.patch.object(builder, "new_tasks", wraps=tasks.new_tasks) as new_tasks,
        mock.patch.object(
            builder, "join_in_own_columns", wraps=builder.join_in_own_columns
        ) as join,
    ):
        together = clone(model).fit(convert(X), y, weights)
    sizes = [len(call.args[0]) for call in new_tasks.call_args_list]
    assert join.called  # for the validation losses of several rounds at once
    # The unsampled rows of a dense table are routed within the call.
    assert max(sizes) == (1 if convert is sparse.csr_array else 4)
    assert sum(sizes) == together.best_iteration_ + 4 < 40  # none after early stopping

    monkeypatch.setattr(local, "MultiRoundBuilder", type(None))
    assert_same_model(together, model.fit(convert(X), y, weights))
    np.testing.assert_array_equal(together.train_score_, model.train_score_)
    np.testing.assert_array_equal(together.validation_score_, model.validation_score_)
