"""The isolation forest beside scikit-learn's: its times, and how well it finds the rarest class."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn.ensemble
from sklearn.metrics import roc_auc_score

import gputrees
from benchmarks.cases import read_table
from benchmarks.timing import duration, median_seconds, print_header, print_row

_TABLES = ("spambase", "letter", "shuttle", "covertype")
_SHAPES = ((500, 5), (20_000, 200), (500_000, 28))
_SEEDS = 5


def generate(n_rows, n_features):
    X = np.random.default_rng(0).standard_normal((n_rows, n_features), np.float32)
    is_anomaly = np.arange(n_rows) % 100 == 0
    X[is_anomaly, : max(n_features // 4, 2)] *= 3
    return X, is_anomaly


def tables(folder):
    for n_rows, n_features in _SHAPES:
        yield "generated", *generate(n_rows, n_features)
    for path in (path for name in _TABLES for path in folder.glob(f"{name}.*")):
        data = read_table(path, keep_missing=False)
        classes, counts = np.unique(data.y, return_counts=True)
        is_anomaly = data.y == classes[counts.argmin()]
        yield path.stem, data.X, is_anomaly
        if path.stem == _TABLES[-1]:
            yield f"{path.stem} frame", pd.DataFrame(data.X).add_prefix("x"), is_anomaly


def measure(kind, X, is_anomaly):
    """The seconds to fit and to score the table, and the mean AUC on some of its rows."""
    model, rows = kind(n_jobs=-1, random_state=0), slice(0, 50_000)
    fit_seconds = median_seconds(partial(model.fit, X), 0.2)
    score_seconds = median_seconds(partial(model.score_samples, X), 0.2)
    fits = (kind(random_state=seed).fit(X) for seed in range(_SEEDS))
    aucs = [roc_auc_score(is_anomaly[rows], -fit.score_samples(X[rows])) for fit in fits]
    return fit_seconds, score_seconds, np.mean(aucs)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.anomalies", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of Parquet or CSV tables")
    folder = parser.parse_args().data
    print_header("Table", "Rows x columns", "`fit`", "`score_samples`", "AUC", "scikit-learn's AUC")
    for name, X, is_anomaly in tables(folder):
        kinds = gputrees.IsolationForest, sklearn.ensemble.IsolationForest
        ours, theirs = (measure(kind, X, is_anomaly) for kind in kinds)
        times = [f"{duration(ours[i])} ({theirs[i] / ours[i]:.1f}x)" for i in (0, 1)]
        print_row(name, f"{len(X):,} x {X.shape[1]}", *times, f"{ours[2]:.3f}", f"{theirs[2]:.3f}")


if __name__ == "__main__":
    main()
