"""SHAP values, permutation importance and exports, beside what people would otherwise use.

Arguments choose among the parts: shap, permutation and exports.
"""

import sys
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
    seconds, others = median_seconds(ours), [median_seconds(peer, 1, 1) for peer in peers]
    print_row(
        title,
        duration(seconds),
        *(f"{duration(other)} ({other / seconds:.1f}x)" for other in others),
    )


def shap_values(data):
    """On one thread, which is all that the shap package uses."""
    background, cases = data.X[:100], {}

    def add(kind, title, ours, peer):
        cases.setdefault(kind, []).append((title, ours, peer))

    def add_against_background(title, model, source, X, output):
        explainer = shap.TreeExplainer(source, background, model_output=output)
        add(
            f"Against 100 background rows, {output} output; the shap package",
            f"{title}, {len(X):,} rows",
            partial(explain.shap_values, model, X, background=background, output=output),
            partial(explainer.shap_values, X, check_additivity=False),
        )

    for depth, n_rows in ((3, 10_000), (6, 2000), (10, 200)):
        source = xgboost.XGBClassifier(n_estimators=100, max_depth=depth, learning_rate=0.1)
        booster = source.fit(data.X, data.y).set_params(n_jobs=1).get_booster()
        model = gputrees.import_model(source).set_params(n_jobs=1)
        title = f"100 boosted trees of depth {depth}"
        for kind, ours, option, X in (
            ("SHAP values", explain.shap_values, "pred_contribs", data.X_test[:n_rows]),
            (
                "Interaction values",
                explain.shap_interaction_values,
                "pred_interactions",
                data.X_test[: n_rows // 2],
            ),
        ):
            peer = partial(booster.predict, xgboost.DMatrix(X), **{option: True})
            add(kind, f"{title}, {len(X):,} rows; XGBoost", partial(ours, model, X), peer)
        for output in ("raw", "probability"):
            add_against_background(title, model, source, data.X_test[: 10 + n_rows // 20], output)

    forest = gputrees.RandomForestClassifier(2, random_state=0).fit(data.X, data.y)
    explainer = shap.TreeExplainer(forest.set_params(n_jobs=1))
    title = f"2 full trees of depth {forest.get_depth().max()}"
    for kind, name, n_rows in (
        ("SHAP values", "shap_values", 100),
        ("Interaction values", "shap_interaction_values", 2),
    ):
        X = data.X_test[:n_rows]
        ours, peer = (
            partial(getattr(explain, name), forest, X),
            partial(getattr(explainer, name), X),
        )
        add(kind, f"{title}, {n_rows} rows; the shap package", ours, peer)
    add_against_background(title, forest, forest, data.X_test[:100], "raw")

    for kind, rows in cases.items():
        print_header(kind, "gputrees", "Peer")
        for row in rows:
            compare(*row)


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
                partial(inspection.permutation_importance, estimator, *rows)
                for estimator in (model, source)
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
            convert.__name__: partial(convert, forest)
            for convert in (export.to_onnx, export.to_treelite, export.to_sklearn)
        }
        steps |= {"save": partial(forest.save, path), "load": partial(gputrees.load, path)}
        steps["import_model"] = partial(gputrees.import_model, export.to_sklearn(forest))
        for name, step in steps.items():
            compare(name, step)


if __name__ == "__main__":
    table = generate(100_000, 28, 2)
    parts = {
        "shap": partial(shap_values, table),
        "permutation": permutation_importance,
        "exports": partial(exports, table),
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
