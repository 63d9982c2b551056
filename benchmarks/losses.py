"""Compare the boosters' held-out loss over the folds of each table, to tell a gap from noise."""

import argparse
from pathlib import Path

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold

from benchmarks.cases import boosting_cases
from gputrees.bench.cases import Case, TrainTest, is_regression
from gputrees.bench.libraries import LIBRARIES
from gputrees.bench.measure import held_out_score

_LIBRARIES = ("gputrees-cpu", "lightgbm", "xgboost")


def fold_losses(case: Case, n_folds: int) -> np.ndarray:
    """[library, fold]"""
    X, y = case.load()[:2]
    folds = (KFold if is_regression(y) else StratifiedKFold)(n_folds)
    rows, losses = getattr(X, "iloc", X), []
    for train, test in folds.split(X, y):
        data = TrainTest(rows[train], y[train], rows[test], y[test])
        parameters = {"n_estimators": case.rounds, "max_depth": case.max_depth}
        models = (LIBRARIES[name].build(data, case, parameters) for name in _LIBRARIES)
        losses.append([held_out_score(model.fit(data.X, data.y), data, case) for model in models])
    return np.transpose(losses)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.losses", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of Parquet or CSV tables")
    parser.add_argument("--folds", type=int, default=5)
    options = parser.parse_args()
    print("| Table | gputrees | LightGBM | XGBoost | Against the better |\n|---|--:|--:|--:|--:|")
    for case in boosting_cases(options.data):
        if case.max_leaves and not case.name.startswith("generated"):
            losses = fold_losses(case, options.folds)
            better = losses[1 + losses[1:].mean(axis=1).argmin()]
            excess = 100 * (losses[0] - better) / better.mean()
            error = excess.std(ddof=1) / np.sqrt(options.folds)
            means = " | ".join(f"{loss:.5g}" for loss in losses.mean(axis=1))
            name = case.name.partition(",")[0]
            print(f"| {name} | {means} | {excess.mean():+.2f}% ± {error:.2f} |", flush=True)


if __name__ == "__main__":
    main()
