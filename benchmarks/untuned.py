"""Compare the automatic boosters with CatBoost's defaults: held-out loss, and the time of a fit.

The loss is the log loss, or the root mean squared error.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import datasets, metrics

import gputrees
from benchmarks.cases import read_frame, read_table
from benchmarks.hard_tables import HARD_TABLES
from benchmarks.timing import duration, print_header, print_row
from gputrees.bench.cases import TrainTest, generate, hold_out, is_regression

Tables = dict[str, Callable[[], TrainTest]]

_TEST_ROWS, _WARM_UP_ROWS = 20_000, 10_000
# Training rows of the tables in a data folder. Those of `_FRAMES` keep their categories.
_ARRAYS = {
    "adult": [1000],
    "ames": [500],
    "beijing_pm25": [2000, 100_000],
    "california_housing": [500, 3000, 16_000],
    "covertype": [1000, 10_000],
    "diamonds": [1000, 40_000],
    "flights": [3000, 50_000],
    "letter": [3000],
    "shuttle": [5000],
    "soybean": [500],
    "spambase": [500, 3600],
}
_FRAMES = {
    "adult": [8000],
    "ames": [2000],
    "diamonds": [5000],
    "flights": [10_000],
    "titanic": [700],
}


def _resplit(load: Callable[[], TrainTest], n_rows: int) -> TrainTest:
    """The first training rows. Some of the others join the test rows, to lessen the noise."""
    data = load()
    rows, spare = getattr(data.X, "iloc", data.X), slice(n_rows, n_rows + _TEST_ROWS)
    if len(data.y[spare]) > len(data.y_test):
        return TrainTest(rows[:n_rows], data.y[:n_rows], rows[spare], data.y[spare])
    return data._replace(X=rows[:n_rows], y=data.y[:n_rows])


def _made(make: Callable, n_rows: int, **options) -> TrainTest:
    X, y = make(n_samples=n_rows + _TEST_ROWS, random_state=0, **options)
    y = y.astype(int) if len(np.unique(y)) == 2 else y
    return TrainTest(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])


def _bundled(load: Callable) -> TrainTest:
    return hold_out(*load(return_X_y=True))


def _hard(name: str, n_rows: int) -> TrainTest:
    return _resplit(lambda: hold_out(*HARD_TABLES[name](np.random.default_rng(0))), n_rows)


def generated_tables() -> Tables:
    clusters = partial(_made, datasets.make_classification, n_informative=8)
    makers = {
        "friedman1": (partial(_made, datasets.make_friedman1, noise=1), [500, 5000]),
        "friedman2": (partial(_made, datasets.make_friedman2, noise=100), [1000]),
        "friedman3": (partial(_made, datasets.make_friedman3, noise=0.1), [2000]),
        "linear": (partial(_made, datasets.make_regression, n_features=20, noise=30), [1000]),
        "hastie": (partial(_made, datasets.make_hastie_10_2), [2000]),
        "moons": (partial(_made, datasets.make_moons, noise=0.3), [1000]),
        "clusters": (clusters, [1000, 10_000]),
        "4 clusters": (partial(clusters, n_features=12, n_classes=4), [2000]),
        "interactions": (partial(generate, n_features=28, n_classes=2), [20_000, 300_000]),
        "interactions, numbers": (partial(generate, n_features=12, n_classes=0), [50_000]),
        "smooth": (partial(_hard, "smooth"), [2000]),
        "claims": (partial(_hard, "claims"), [8000]),
        "rare class": (partial(_hard, "rare class"), [10_000]),
        "noisy shops": (partial(_hard, "noisy shops"), [8000]),
        "400 days": (partial(_hard, "400 days"), [8000]),
        "30 towns": (partial(_hard, "30 towns"), [5000]),
        "shops' slopes": (partial(_hard, "shops' slopes"), [5000]),
        "rings": (partial(_made, datasets.make_gaussian_quantiles, n_features=6), [1500]),
        "imbalanced": (partial(clusters, n_features=15, weights=[0.95], flip_y=0.02), [4000]),
        "friedman1, 5 columns": (
            partial(_made, datasets.make_friedman1, n_features=5, noise=0.5),
            [1000, 1_000_000],
        ),
    }
    tables = {
        f"{name} {n_rows:,}": partial(make, n_rows)
        for name, (make, sizes) in makers.items()
        for n_rows in sizes
    }
    for name in ("breast_cancer", "diabetes", "digits"):
        tables[name] = partial(_bundled, getattr(datasets, f"load_{name}"))
    return tables


def real_tables(folder: Path) -> Tables:
    tables = {}
    for path in sorted([*folder.glob("*.parquet"), *folder.glob("*.csv")]):
        for n_rows in _ARRAYS.get(path.stem, ()):
            load = partial(read_table, path, keep_missing=True)
            tables[f"{path.stem} {n_rows:,}"] = partial(_resplit, load, n_rows)
        for n_rows in _FRAMES.get(path.stem, ()):
            load = partial(read_frame, path)
            tables[f"{path.stem} frame {n_rows:,}"] = partial(_resplit, load, n_rows)
    return tables


def loss_and_seconds(model, data: TrainTest, clock: Callable[[], float]) -> tuple[float, float]:
    start = clock()
    model.fit(data.X, data.y)
    seconds = clock() - start
    if is_regression(data.y):
        return metrics.root_mean_squared_error(data.y_test, model.predict(data.X_test)), seconds
    is_known = np.isin(data.y_test, model.classes_)
    probabilities = model.predict_proba(data.X_test)[is_known]
    return metrics.log_loss(data.y_test[is_known], probabilities, labels=model.classes_), seconds


def run_gputrees(data: TrainTest, n_jobs: int, clock: Callable[[], float]) -> tuple[float, float]:
    kind = "Regressor" if is_regression(data.y) else "Classifier"
    model = getattr(gputrees, f"AutoBoosting{kind}")(n_jobs=n_jobs, device="cpu", random_state=0)
    return loss_and_seconds(model, data, clock)


def run_catboost(data: TrainTest, n_jobs: int, clock: Callable[[], float]) -> tuple[float, float]:
    import catboost

    names = list(data.X.select_dtypes("category")) if hasattr(data.X, "iloc") else []
    if names:  # it takes no missing categories
        X, X_test = (
            frame.assign(**{name: frame[name].cat.codes for name in names})
            for frame in (data.X, data.X_test)
        )
        data = data._replace(X=X, X_test=X_test)
    kind = catboost.CatBoostRegressor if is_regression(data.y) else catboost.CatBoostClassifier
    model = kind(cat_features=names, thread_count=n_jobs, allow_writing_files=False, verbose=False)
    return loss_and_seconds(model, data, clock)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.untuned", description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of Parquet or CSV tables")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the tables' names")
    parser.add_argument("--jobs", type=int, default=1, help="with 1, times are processor time")
    parser.add_argument("--saved", type=Path, help="a JSON file that keeps CatBoost's results")
    options = parser.parse_args()
    tables = generated_tables() | (real_tables(options.data) if options.data else {})
    clock = time.process_time if options.jobs == 1 else time.perf_counter
    saved = (
        json.loads(options.saved.read_text()) if options.saved and options.saved.exists() else {}
    )
    print_header("Table", "Loss", "CatBoost's", "Difference", "Time", "CatBoost's", "Ratio")
    ratios = []
    for name in [name for name in tables if any(part in name for part in options.only)]:
        data, key = tables[name](), f"{name}, {options.jobs} threads"
        if key not in saved:
            saved[key] = run_catboost(data, options.jobs, clock)
            if options.saved:
                options.saved.write_text(json.dumps(saved, indent=1))
        few = getattr(data.X, "iloc", data.X)[:_WARM_UP_ROWS], data.y[:_WARM_UP_ROWS]
        run_gputrees(TrainTest(*few, *few), options.jobs, clock)  # so that no compiling is timed
        (loss, seconds), theirs = run_gputrees(data, options.jobs, clock), saved[key]
        ratios.append([loss / theirs[0], seconds / theirs[1]])
        losses = f"{loss:.4g}", f"{theirs[0]:.4g}", f"{ratios[-1][0] - 1:+.1%}"
        print_row(name, *losses, duration(seconds), duration(theirs[1]), f"{ratios[-1][1]:.2f}")
    summaries = {"Geometric mean": np.exp(np.log(ratios).mean(axis=0)), "Worst": np.max(ratios, 0)}
    for name, (loss, seconds) in summaries.items():
        print_row(name, "", "", f"{loss - 1:+.1%}", "", "", f"{seconds:.2f}")


if __name__ == "__main__":
    main()
