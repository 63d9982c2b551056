"""SHAP values, permutation importance and exports, beside what people would otherwise use."""

import tempfile
from functools import partial
from pathlib import Path

import shap
import sklearn.ensemble
import xgboost
from sklearn import inspection

import gputrees
from benchmarks.timing import duration, median_seconds, print_header, print_row
from gputrees import explain, export
from gputrees.bench.cases import generate


def compare(title, ours, *peers):
    own, *others = (median_seconds(function, 1, 1) for function in (ours, *peers))
    print_row(
        title, duration(own), *(f"{duration(other)} ({other / own:.1f}x)" for other in others)
    )


def shap_values(data):
    print_header("SHAP values", "gputrees", "Peer")
    for depth, n_rows in ((3, 20_000), (6, 5000), (10, 500)):
        source = xgboost.XGBClassifier(n_estimators=100, max_depth=depth, learning_rate=0.1).fit(
            data.X, data.y
        )
        X, booster = data.X_test[:n_rows], source.get_booster()
        compare(
            f"100 boosted trees of depth {depth}, {n_rows:,} rows; XGBoost",
            partial(explain.shap_values, gputrees.import_model(source), X),
            partial(booster.predict, xgboost.DMatrix(X), pred_contribs=True),
        )
    forest = gputrees.RandomForestClassifier(10, random_state=0).fit(data.X, data.y)
    X = data.X_test[:100]
    title = (
        f"10 full trees of depth {forest.get_depth().max()}, 100 rows; shap, which has one thread"
    )
    compare(
        title,
        partial(explain.shap_values, forest.set_params(n_jobs=1), X),
        partial(shap.TreeExplainer(forest).shap_values, X),
    )


def permutation_importance():
    print_header(
        "Permutation importance, 5,000 rows",
        "gputrees",
        "scikit-learn's function",
        "and its own runtime",
    )
    for n_features in (10, 28, 100):
        data = generate(30_000, n_features, 2)
        rows = (data.X_test[:5000], data.y_test[:5000])
        sources = {
            "50 full trees": sklearn.ensemble.RandomForestClassifier(50, n_jobs=-1),
            "100 boosted trees": sklearn.ensemble.HistGradientBoostingClassifier(
                early_stopping=False
            ),
        }
        for name, source in sources.items():
            model = gputrees.import_model(source.fit(data.X, data.y))
            peers = (
                partial(inspection.permutation_importance, own, *rows) for own in (model, source)
            )
            compare(
                f"{name}, {n_features} columns",
                partial(explain.permutation_importance, model, *rows),
                *peers,
            )


def exports(data):
    forest = gputrees.RandomForestClassifier(38, random_state=0).fit(data.X, data.y)
    print_header(f"{(2 * forest.get_n_leaves() - 1).sum():,} nodes", "Time")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        steps = {
            own.__name__: partial(own, forest)
            for own in (export.to_onnx, export.to_treelite, export.to_sklearn)
        }
        steps |= {"save": partial(forest.save, path), "load": partial(gputrees.load, path)}
        steps["import_model"] = partial(gputrees.import_model, export.to_sklearn(forest))
        for name, step in steps.items():
            compare(name, step)


if __name__ == "__main__":
    table = generate(100_000, 28, 2)
    shap_values(table)
    permutation_importance()
    exports(table)
