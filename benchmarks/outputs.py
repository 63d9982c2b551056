"""Boosting with several outputs, labels or quantiles, and with many classes, beside its peers.

Every library has 31 leaves a tree (CatBoost, 32), a rate of 0.1 and an L2 penalty of 1. A loss is
on a quarter of the rows, held out. That of several outputs is the mean of their 1 - R².
"""

import argparse
import importlib.util
import os
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor

import gputrees
from benchmarks.timing import duration, print_header, print_row

_QUANTILES = [0.05, 0.5, 0.95]
_STRATEGIES = ("one_output_per_tree", "multi_output_tree")
_POLLUTANTS = ["target", "SO2", "NO2", "CO", "O3"]


class Case(NamedTuple):
    task: str  # "outputs", "labels", "quantiles" or "classes"
    name: str
    X: object
    y: np.ndarray


def cases(folder, n_rows):
    def read(name):
        table = pd.read_parquet(folder / f"{name}.parquet").sample(frac=1, random_state=0)
        return table.dropna(subset=table.columns.intersection(_POLLUTANTS))[:n_rows]

    def case(task, name, table, targets, dropped=()):
        X = table.drop(columns=["target", *np.ravel(targets), *dropped])
        return Case(task, name, X, table[targets].to_numpy())

    air, diamonds, cover = map(read, ("beijing_pm25", "diamonds", "covertype"))
    yield case("outputs", "beijing_pm25: 5 pollutants", air, _POLLUTANTS)
    yield case("outputs", "diamonds: price and size", diamonds, ["target", "x", "y", "z"])
    high = air.assign(**(air[_POLLUTANTS] > air[_POLLUTANTS].quantile(0.8)).astype(int))
    yield case("labels", "beijing_pm25: 5 pollutants high", high, _POLLUTANTS)
    common = [name for name in cover.columns[10:-1] if cover[name].mean() > 0.02]
    yield Case(
        "labels",
        "covertype: area and soil",
        cover.iloc[:, :10].to_numpy(),
        cover[common].to_numpy(),
    )
    yield case("quantiles", "beijing_pm25", air, "target")
    yield case("quantiles", "diamonds", diamonds, "target")
    houses = read("california_housing").select_dtypes("number").to_numpy()
    yield Case("quantiles", "california_housing", houses[:, :-1], houses[:, -1])
    letter = case("classes", "letter", read("letter"), "target")
    yield letter._replace(y=np.unique_inverse(letter.y).inverse_indices)
    shape = {"n_informative": 14, "n_classes": 100, "n_clusters_per_class": 1, "class_sep": 1.5}
    yield Case("classes", "generated, 100", *make_classification(n_rows, **shape, random_state=0))


class SeparateQuantiles:
    """A model for each quantile."""

    def __init__(self, models):
        self.models = models

    def fit(self, X, y):
        for model in self.models:
            model.fit(X, y)

    def predict(self, X):
        return np.column_stack([model.predict(X) for model in self.models])


def ours(case, rounds, threads):
    options = {"max_iter": rounds, "n_jobs": threads, "l2_regularization": 1, "random_state": 0}
    estimator = gputrees.HistGradientBoostingRegressor
    if case.task in ("labels", "classes"):
        estimator = gputrees.HistGradientBoostingClassifier
    if case.task == "quantiles":
        options |= {"loss": "quantile", "quantile": _QUANTILES}
    for strategy in ("auto", *_STRATEGIES[case.task != "classes" :]):
        model = estimator(**options, multi_strategy=strategy, early_stopping=False, device="cpu")
        yield "gputrees" if strategy == "auto" else f"gputrees, {strategy}", model


def xgboost(case, rounds, threads):
    from xgboost import XGBClassifier, XGBRegressor

    factor = 2 if case.task == "classes" else 1  # it doubles the hessians of a softmax
    options = {"n_estimators": rounds, "learning_rate": 0.1 * factor, "reg_lambda": factor}
    options |= {"max_leaves": 31, "max_depth": 0, "grow_policy": "lossguide", "n_jobs": threads}
    if case.task == "quantiles":
        options |= {"objective": "reg:quantileerror", "quantile_alpha": np.array(_QUANTILES)}
    is_regression = case.task in ("outputs", "quantiles")
    options |= {"min_child_weight": 20 if is_regression else 1, "enable_categorical": True}
    for strategy in _STRATEGIES:
        estimator = XGBRegressor if is_regression else XGBClassifier
        yield f"XGBoost, {strategy}", estimator(**options, multi_strategy=strategy)


def lightgbm(case, rounds, threads):
    from lightgbm import LGBMClassifier, LGBMRegressor

    options = {"n_estimators": rounds, "reg_lambda": 1, "n_jobs": threads, "verbose": -1}
    quantiles = [LGBMRegressor(**options, objective="quantile", alpha=q) for q in _QUANTILES]
    models = {
        "outputs": MultiOutputRegressor(LGBMRegressor(**options)),
        "labels": MultiOutputClassifier(LGBMClassifier(**options)),
        "quantiles": SeparateQuantiles(quantiles),
        "classes": LGBMClassifier(**options),
    }
    yield "LightGBM", models[case.task]


def catboost(case, rounds, threads):
    from catboost import CatBoostClassifier, CatBoostRegressor

    estimator, loss = {
        "outputs": (CatBoostRegressor, "MultiRMSE"),
        "labels": (CatBoostClassifier, "MultiLogloss"),
        "quantiles": (CatBoostRegressor, f"MultiQuantile:alpha={','.join(map(str, _QUANTILES))}"),
        "classes": (CatBoostClassifier, "MultiClass"),
    }[case.task]
    options = {"iterations": rounds, "learning_rate": 0.1, "depth": 5, "l2_leaf_reg": 1}
    options |= {"thread_count": threads, "verbose": False, "allow_writing_files": False}
    categories = list(pd.DataFrame(case.X).select_dtypes("category"))
    yield "CatBoost", estimator(**options, loss_function=loss, cat_features=categories)


def held_out_loss(task, model, X, y):
    if task == "outputs":
        return 1 - metrics.r2_score(y, model.predict(X))
    if task == "quantiles":
        pairs = zip(model.predict(X).T, _QUANTILES, strict=True)
        return np.mean([metrics.mean_pinball_loss(y, column, alpha=q) for column, q in pairs])
    chances = model.predict_proba(X)
    if task == "classes":
        return -np.log(chances[np.arange(len(y)), y].clip(1e-15)).mean()
    if isinstance(chances, list):
        chances = np.column_stack([of_label[:, 1] for of_label in chances])
    return metrics.log_loss(y.ravel(), chances.ravel())


def compare(case, libraries, rounds, threads):
    """One thread is timed by its processor time, which other work on the machine hardly changes."""
    X, y = case.X, case.y
    if isinstance(X, pd.DataFrame):  # CatBoost takes no missing category
        X = X.apply(
            lambda column: (
                column.cat.codes.astype("category") if column.dtype == "category" else column
            )
        )
    X, X_test, y, y_test = train_test_split(X, y, random_state=0)
    clock, own_seconds = time.process_time if threads == 1 else time.perf_counter, None
    # To load the kernels. Only a long fit of labels makes the trial of strategies.
    for _, model in ours(case, rounds if case.task == "labels" else 10, threads):
        model.fit(X, y).predict(X_test)
    for library in libraries:
        for name, model in library(case, rounds, threads):
            start = clock()
            model.fit(X, y)
            seconds = clock() - start
            own_seconds, loss = (
                own_seconds or seconds,
                held_out_loss(case.task, model, X_test, y_test),
            )
            cells = f"{loss:.4g}", duration(seconds), f"{seconds / own_seconds:.1f}x"
            print_row(f"{case.task} of {case.name}", f"{len(y):,}", name, *cells)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.outputs", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of Parquet tables")
    parser.add_argument("--rows", type=int, default=8000, help="the most that a table gives")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--only", default="", help='part of a name, such as "quantiles"')
    parser.add_argument("--peers", nargs="*", default=["xgboost", "lightgbm", "catboost"])
    options = parser.parse_args()
    peers = {peer.__name__: peer for peer in (xgboost, lightgbm, catboost)}
    libraries = [ours, *(peers[name] for name in options.peers if importlib.util.find_spec(name))]
    print_header("Task", "Rows", "Library", "Loss", "Fit", "Against gputrees")
    for case in cases(options.data, options.rows):
        if options.only in f"{case.task} of {case.name}":
            compare(case, libraries, options.rounds, options.threads)


if __name__ == "__main__":
    main()
