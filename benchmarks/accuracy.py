"""Held-out scores of the defaults, beside the peers', on hard generated tables and real ones.

A regression is scored by R², and a classifier by the R² of its probabilities (one less the Brier
score over that of the classes' frequencies). Each figure is the mean over the seeds.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import ensemble
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

import gputrees
from benchmarks.cases import read_frame
from benchmarks.hard_tables import HARD_TABLES, Table
from benchmarks.timing import print_header, print_row
from gputrees.bench.cases import is_regression

# Ours first, then the library that it replaces, then any other peers.
FAMILIES = {
    "RandomForest": ("gputrees", "scikit-learn"),
    "ExtraTrees": ("gputrees", "scikit-learn"),
    "GradientBoosting": ("gputrees", "scikit-learn"),
    "HistGradientBoosting": ("gputrees", "scikit-learn", "LightGBM", "XGBoost", "CatBoost"),
}
_MOST_NATIVE_CATEGORIES = 255  # of scikit-learn's HistGradientBoosting
_CLEARLY_WORSE = 0.02


def fit_and_predict(family: str, library: str, table: Table, seed: int, trees: int):
    """Fit on four fifths of the rows; return the rest's values or probabilities."""
    (X, y), n_train = table, len(table[1]) * 4 // 5
    kind = "Regressor" if is_regression(y) else "Classifier"
    categorical = list(X.select_dtypes("category"))
    options = {"random_state": seed}
    if family in ("RandomForest", "ExtraTrees"):
        options |= {"n_estimators": trees, "n_jobs": -1}
    if library == "gputrees":
        model = getattr(gputrees, family + kind)(**options)
    elif library == "LightGBM":
        import lightgbm

        model = getattr(lightgbm, "LGBM" + kind)(verbose=-1, **options)
    elif library == "XGBoost":
        import xgboost

        model = getattr(xgboost, "XGB" + kind)(enable_categorical=True, **options)
    elif library == "CatBoost":
        import catboost

        X = X.assign(**{name: X[name].cat.codes for name in categorical})
        options |= {"verbose": 0, "allow_writing_files": False, "cat_features": categorical}
        model = getattr(catboost, "CatBoost" + kind)(**options)
    else:
        model = getattr(ensemble, family + kind)(**options)
        if family == "GradientBoosting":  # it takes no missing values
            X = X.fillna(X.median(numeric_only=True))
        most = max((len(X[name].cat.categories) for name in categorical), default=0)
        if most > (_MOST_NATIVE_CATEGORIES if family == "HistGradientBoosting" else 0):
            encoder = TargetEncoder(target_type="continuous" if kind == "Regressor" else "auto")
            columns = make_column_selector(dtype_include="category")
            encode = make_column_transformer((encoder, columns), remainder="passthrough")
            model = make_pipeline(encode, model)
    model.fit(X[:n_train], y[:n_train])
    return (model.predict if kind == "Regressor" else model.predict_proba)(X[n_train:])


def held_out_r2(predictions: np.ndarray, y: np.ndarray) -> float:
    truth = y[-len(predictions) :]
    if predictions.ndim == 2:
        truth = np.eye(predictions.shape[1])[truth]
    return r2_score(truth, predictions, multioutput="variance_weighted")


def shuffled_table(path: Path, most_rows: int, rng: np.random.Generator) -> Table:
    X, y = read_frame(path)[:2]
    rows = rng.permutation(len(y))[:most_rows]
    y = y[rows]
    return X.iloc[rows], y if is_regression(y) else np.unique_inverse(y).inverse_indices


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of Parquet tables")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--trees", type=int, default=100, help="of each forest")
    parser.add_argument("--rows", type=int, default=100_000, help="the most of a real table")
    parser.add_argument("--family", action="append", choices=FAMILIES)
    parser.add_argument("--table", action="append", help="only those whose names contain this")
    parser.add_argument("--without", action="append", default=[], help="a library to leave out")
    options = parser.parse_args()
    tables: dict[str, Callable[[np.random.Generator], Table]] = dict(HARD_TABLES)
    for path in sorted(options.data.glob("*.parquet")) if options.data else ():
        tables[path.stem] = partial(shuffled_table, path, options.rows)
    warnings.simplefilter("ignore")
    for family in options.family or FAMILIES:
        libraries = [name for name in FAMILIES[family] if name not in options.without]
        print_header(family, *libraries, "Against the best")
        for name, make in tables.items():
            if not any(part in name for part in options.table or [""]):
                continue
            scores = np.zeros(len(libraries))
            for seed in range(options.seeds):
                table = make(np.random.default_rng(seed))
                for index, library in enumerate(libraries):
                    predictions = fit_and_predict(family, library, table, seed, options.trees)
                    scores[index] += held_out_r2(predictions, table[1]) / options.seeds
            gap = scores[0] - max(scores[1:], default=scores[0])
            verdict = f"**{gap:+.3f}**" if gap < -_CLEARLY_WORSE else f"{gap:+.3f}"
            print_row(name, *(f"{score:.3f}" for score in scores), verdict)


if __name__ == "__main__":
    main()
