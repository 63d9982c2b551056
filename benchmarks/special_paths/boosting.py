"""The special paths of boosting on the CPU."""

import math
from functools import partial

import numpy as np
from scipy import sparse

from benchmarks.special_paths.gauges import PEAK_MEMORY, WALL_TIME, Call
from benchmarks.special_paths.measure import SpecialPath, fitting
from gputrees import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRanker,
    HistGradientBoostingRegressor,
)
from gputrees.bench.cases import generate
from gputrees.kernels.cpu.boosting.packing import Packing
from gputrees.kernels.cpu.boosting.probabilities import CpuClassProbabilities
from gputrees.training.boosting.multi_output_rows import MultiOutputRows

_CPU, _TRAINING = "gputrees.kernels.cpu.boosting", "gputrees.training.boosting"


def _fit(n_rows: int, n_features: int, n_classes: int, n_flags: int = 0, **parameters) -> Call:
    make = HistGradientBoostingClassifier if n_classes else HistGradientBoostingRegressor
    model = make(**{"early_stopping": False} | parameters)
    return fitting(model, *generate(n_rows, n_features, n_classes, n_flags)[:2])


def _fit_classic(n_rows: int, n_features: int, n_classes: int, **parameters) -> Call:
    make = GradientBoostingClassifier if n_classes else GradientBoostingRegressor
    return fitting(make(**parameters), *generate(n_rows, n_features, n_classes)[:2])


def _fit_watched(n_rows: int, metric: str | None, **parameters) -> Call:
    X, y, *held_out, _ = generate(n_rows, 10, 2)
    model = HistGradientBoostingClassifier(early_stopping=False, eval_metric=metric, **parameters)
    return fitting(model, X, y, eval_set=[tuple(held_out)])


def _fit_on_all_cores(n_rows: int, n_features: int, n_classes: int, max_iter: int) -> Call:
    model = HistGradientBoostingClassifier(max_iter=max_iter, early_stopping=False)
    return fitting(model, *generate(n_rows, n_features, n_classes)[:2], n_jobs=-1)


def _fit_mostly_zero() -> Call:
    X, y = generate(20_000, 200, 2)[:2]
    X[np.random.default_rng(0).random(X.shape) > 0.02] = 0
    return fitting(HistGradientBoostingClassifier(max_iter=50, early_stopping=False), X, y)


def _fit_words() -> Call:
    """Each row has 60 words, whose frequencies fall with their rank."""
    rng, frequencies = np.random.default_rng(0), 1 / np.arange(5, 20_005)
    words = rng.choice(20_000, 600_000, p=frequencies / frequencies.sum())
    X = sparse.csr_array((rng.random(len(words)), (np.arange(10_000).repeat(60), words)))
    y = X @ rng.standard_normal(X.shape[1]) > 0
    return fitting(HistGradientBoostingClassifier(max_iter=1, early_stopping=False), X, y)


def _fit_weighted(model, n_rows: int, n_features: int, n_classes: int) -> Call:
    X, y = generate(n_rows, n_features, n_classes)[:2]
    return fitting(model, X, y, np.random.default_rng(0).lognormal(sigma=1.5, size=n_rows))


def _score_long_queries() -> Call:
    (X, y), qid = generate(40_000, 10, 5)[:2], np.arange(4).repeat(10_000)
    model = HistGradientBoostingRanker(max_iter=10, early_stopping=False, scoring="ndcg")
    return partial(fitting(model, X, y, qid=qid)().score, X, y, qid=qid)


class _RowsWithRawScores(MultiOutputRows):
    """Takes the softmax of the raw scores anew after each tree."""

    def add_tree(self, tree, leaves=None):
        super().add_tree(tree, leaves)
        self._kernels.update_log_sum_exp(self._dataset.scores)


def _start_rows_with_raw_scores(backend, boost, inputs, datasets):
    boost = boost._replace(newton=boost.newton._replace(loss=inputs.params.objective.kind))
    kernels = backend.start_leaves(boost, datasets[0].scores)
    kernels.update_log_sum_exp(datasets[0].scores)
    return [_RowsWithRawScores(backend, dataset, kernels) for dataset in datasets]


def _multiply_at_once(probabilities, nodes, factors, multiply=CpuClassProbabilities.multiply):
    multiply(probabilities, nodes, factors)
    probabilities._finish()


def _hessians_in_a_second_plane(n_rows, hessian_bits):
    return Packing(n_rows.bit_length(), 1 << n_rows.bit_length(), 1, 2)


def _select_by_sorting(groups, values, weights, ranks, workers):
    found = []
    for rows, wanted in zip(np.split(groups.order, groups.bounds[1:-1]), ranks, strict=True):
        rows = rows[values[rows].argsort()]
        places = weights[rows].cumsum().searchsorted(wanted) if len(weights) else wanted - 1
        found.append(values[rows[places]])
    return np.array(found)


def _no_bounds(boost, bundles, packing):
    return np.zeros(len(bundles.n_bins), bool)


PATHS = [
    SpecialPath(
        "Softmax probabilities",
        "10,000 x 20, 100 classes in multi-output trees",
        partial(_fit, 10_000, 20, 100, max_iter=10, multi_strategy="multi_output_tree"),
        {f"{_TRAINING}.local.start_multi_output_rows": _start_rows_with_raw_scores},
        keeps_bits=False,
    ),
    SpecialPath(
        "Probabilities updated in the next pass",
        "20,000 x 10, 1,000 classes in multi-output trees",
        partial(_fit, 20_000, 10, 1000, max_iter=2, multi_strategy="multi_output_tree"),
        {f"{_CPU}.probabilities.CpuClassProbabilities.multiply": _multiply_at_once},
    ),
    SpecialPath(
        "Many rounds a call",
        "1,000 x 10, depth 3",
        partial(_fit_classic, 1000, 10, 0),
        {f"{_TRAINING}.local.MultiRoundBuilder": type(None)},
    ),
    SpecialPath(
        "Unsampled rows routed within the call",
        "1,000 x 10, depth 3, `subsample=0.8`",
        partial(_fit_classic, 1000, 10, 0, subsample=0.8),
        {f"{_CPU}.builder.raw_values_of": lambda table: None},
    ),
    SpecialPath(
        "Validation losses of many rounds at once",
        "1,000 x 10, depth 3, an `eval_set`",
        partial(_fit_watched, 1000, None, max_depth=3),
        {f"{_CPU}.builder._MOST_KEPT_LEAVES": 1},
    ),
    SpecialPath(
        "Staged scores for metrics",
        "1,000 x 10, depth 3, accuracy on an `eval_set`",
        partial(_fit_watched, 1000, "accuracy", max_depth=3),
        {f"{_TRAINING}.local._MOST_STAGED_SCORES": 0},
    ),
    SpecialPath(
        "Built-in metrics",
        "1,000 x 10, depth 3, AUC on an `eval_set`",
        partial(_fit_watched, 1000, "roc_auc", max_depth=3),
        {"gputrees.estimators.metrics._names_in": lambda kind: []},
    ),
    SpecialPath(
        "Gain bounds",
        "3,000 x 200",
        partial(_fit, 3000, 200, 2, max_iter=20),
        {f"{_CPU}.workspace._may_bound": _no_bounds},
    ),
    SpecialPath(
        "Feature bundles",
        "100,000 x 54, of which 44 are one-hot",
        partial(_fit, 100_000, 54, 7, 44, max_iter=8),
        {f"{_CPU}.feature_bundles._MOST_BINS_TO_BUNDLE": 0},
    ),
    SpecialPath(
        "Sparse bins",
        "An array of 20,000 x 200, 98% zeros",
        _fit_mostly_zero,
        {f"{_CPU}.sparse_bins._LISTED_WIDTHS": range(0)},
    ),
    SpecialPath(
        "Rare features",
        "A sparse table of 10,000 x 20,000, like text",
        _fit_words,
        {f"{_CPU}.feature_bundles._LEAST_STORED_PER_BIN": 0},
        gauge=PEAK_MEMORY,
    ),
    SpecialPath(
        "Hessian and count in one word",
        "20,000 x 28",
        partial(_fit, 20_000, 28, 2, max_iter=50),
        {f"{_CPU}.workspace.choose_packing": _hessians_in_a_second_plane},
    ),
    SpecialPath(
        "Hessian and count in one word, for runs of rows",
        "300,000 x 28, with uneven weights",
        partial(_fit_weighted, HistGradientBoostingClassifier(max_iter=30), 300_000, 28, 2),
        {f"{_CPU}.packing._SHORTEST_RUN_BITS": math.inf},
    ),
    SpecialPath(
        "Leaves known from growth",
        "`GradientBoostingClassifier`, 1,000 x 10",
        partial(_fit_classic, 1000, 10, 2),
        {f"{_TRAINING}.local.LeafListingBuilder": type(None)},
    ),
    SpecialPath(
        "Quickselect",
        "100,000 x 10, absolute error, with weights",
        partial(_fit_weighted, GradientBoostingRegressor(loss="absolute_error"), 100_000, 10, 0),
        {f"{_CPU}.selection.select_in_groups": _select_by_sorting},
    ),
    SpecialPath(
        "Long queries sorted before their NDCG",
        "Scoring 4 queries of 10,000 rows",
        _score_long_queries,
        {f"{_CPU}.ranking._MOST_INSERTED": math.inf},
    ),
    SpecialPath(
        "Threads in groups, a tree each",
        "5,000 x 10, 8 classes, on all cores",
        partial(_fit_on_all_cores, 5000, 10, 8, max_iter=20),
        {f"{_CPU}.builder.count_groups": lambda n_trees, n_threads: 1},
        gauge=WALL_TIME,
    ),
    SpecialPath(
        "Threads divide a large node by rows",
        "200,000 x 10, on all cores",
        partial(_fit_on_all_cores, 200_000, 10, 2, max_iter=50),
        {f"{_CPU}.workspace._least_rows_to_divide": lambda bundles, n_rows: n_rows + 1},
        gauge=WALL_TIME,
    ),
    SpecialPath(
        "Threads divide a small node by features",
        "2,000 x 500, on all cores",
        partial(_fit_on_all_cores, 2000, 500, 2, max_iter=20),
        {f"{_CPU}.workspace._least_rows_to_divide": lambda bundles, n_rows: 0},
        gauge=WALL_TIME,
    ),
]
