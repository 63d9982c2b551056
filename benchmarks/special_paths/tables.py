"""The special paths that read and bin tables, and those of quantile and isolation forests."""

import math
from functools import partial

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.cases import generate_sparse
from benchmarks.special_paths.gauges import PEAK_MEMORY, Call
from benchmarks.special_paths.measure import SpecialPath, fitting
from gputrees import (
    DecisionTreeClassifier,
    HistGradientBoostingClassifier,
    IsolationForest,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gputrees.bench.cases import generate

_BINNING = "gputrees.kernels.cpu.binning.dense"


def _fit(model, n_rows: int, n_features: int) -> Call:
    return fitting(model, *generate(n_rows, n_features, 2)[:2])


def _fit_mostly_zero() -> Call:
    X, y = generate_sparse(3000, 5000)[:2]
    return fitting(RandomForestClassifier(10), X.toarray(), y)


def _fit_integers() -> Call:
    X, y = generate(300_000, 40, 2)[:2]
    return fitting(HistGradientBoostingClassifier(max_iter=2), (20 * X).astype(np.int64), y)


def _fit_pixels() -> Call:
    rng = np.random.default_rng(0)
    X = rng.integers(256, size=(250_000, 3)).astype(np.float32)
    y = (rng.normal(60, 20, len(X)) < X @ [1, -1, 0.5]).astype(int)
    return fitting(DecisionTreeClassifier(max_depth=3), X, y)


def _fit_narrow() -> Call:
    X, y = generate(1_000_000, 10, 2)[:2]
    return fitting(HistGradientBoostingClassifier(max_iter=2), X[:, :4].copy(), y)


def _predict_texts(make_frame, n_columns: int, n_texts: int) -> Call:
    rng = np.random.default_rng(0)
    texts = rng.integers(n_texts, size=(n_columns, 60_000))
    frame = make_frame({f"x{j}": [f"id {k}" for k in row] for j, row in enumerate(texts)})
    model = fitting(DecisionTreeClassifier(max_depth=4), frame, texts[0] % 2)()
    return partial(model.predict_proba, frame[:50])


def _predict_quantiles(min_samples_leaf: int, quantiles: list[float]) -> Call:
    X, y, X_test = generate(8000, 10, 0)[:3]
    model = RandomForestRegressor(20, min_samples_leaf=min_samples_leaf, keep_targets=True)
    return partial(fitting(model, X, y)().predict_quantiles, X_test, quantiles)


PATHS = [
    SpecialPath(
        "A mostly zero array as CSC",
        "A forest on 3,000 x 5,000, 99% zeros",
        _fit_mostly_zero,
        {"gputrees.data.sparse._MIN_VALUES": math.inf},
    ),
    SpecialPath(
        "A copy of the bins by feature",
        "A forest of depth 6 on 100,000 x 200",
        partial(_fit, RandomForestClassifier(30, max_depth=6), 100_000, 200),
        {f"{_BINNING}._MAX_COPIED_BYTES": 0, f"{_BINNING}._MAX_WIDE_COPIED_BYTES": 0},
    ),
    SpecialPath(
        "Small integer labels",
        "A tree of depth 3 on the colors of 250,000 pixels",
        _fit_pixels,
        {"gputrees.data.targets._are_small": lambda integers: False},
    ),
    SpecialPath(
        "A short column of texts as a list",
        "Predicting 50 x 8 texts from Polars",
        partial(_predict_texts, pl.DataFrame, 8, 5),
        {"gputrees.data.series._FEW_TEXTS": 0},
    ),
    SpecialPath(
        "A few categories read at once",
        "Predicting 50 x 8 categories from pandas",
        partial(_predict_texts, partial(pd.DataFrame, dtype="category"), 8, 5),
        {"gputrees.data.series._FEW_TEXTS": 0},
    ),
    SpecialPath(
        "Only the categories that occur",
        "Predicting 50 rows from pandas, with 26,000 categories",
        partial(_predict_texts, partial(pd.DataFrame, dtype="category"), 1, 30_000),
        {"gputrees.data.series._FEW_TEXTS": math.inf},
    ),
    SpecialPath(
        "Coarse bins for isolation",
        "An isolation forest on 50,000 x 100",
        partial(_fit, IsolationForest(), 50_000, 100),
        {"gputrees.training.forest.isolation._MOST_EXACTLY_BINNED_VALUES": math.inf},
        keeps_bits=False,
    ),
    SpecialPath(
        "Quantiles by pooling",
        "19 quantiles of 2,000 rows, from full trees",
        partial(_predict_quantiles, 1, np.linspace(0.05, 0.95, 19).tolist()),
        {
            "gputrees.model.quantiles._POOLED_ROWS": 0,
            "gputrees.model.quantiles._POOLED_ROWS_PER_QUANTILE": 0,
        },
    ),
    SpecialPath(
        "Quantiles by search",
        "2 quantiles of 2,000 rows, from leaves of 200 rows",
        partial(_predict_quantiles, 200, [0.1, 0.9]),
        {"gputrees.model.quantiles._POOLED_ROWS": math.inf},
    ),
    SpecialPath(
        "Tables converted in pieces",
        "A booster on 300,000 x 40 int64",
        _fit_integers,
        {"gputrees.data.chunked.LEAST_VALUES": math.inf},
        gauge=PEAK_MEMORY,
    ),
    SpecialPath(
        "Validation split of large tables",
        "A booster on 1,000,000 x 4",
        _fit_narrow,
        {"gputrees.training.boosting.holdout._MOST_LISTED_ROWS": math.inf},
        keeps_bits=False,
        gauge=PEAK_MEMORY,
    ),
]
