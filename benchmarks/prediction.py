"""Prediction, from raw rows to output, beside the fastest runtimes on models of equal size."""

import argparse
import importlib.util
from functools import partial

import numpy as np

import gputrees
from benchmarks.timing import duration, median_seconds, print_header, print_row
from gputrees import explain
from gputrees.bench.cases import generate
from gputrees.kernels.host.threads import thread_count


def in_onnx_runtime(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count(None)
    session = onnxruntime.InferenceSession(
        gputrees.export.to_onnx(model).SerializeToString(), options
    )
    output = [session.get_outputs()[-1].name]
    return lambda X: session.run(output, {"X": X.astype(np.float64, copy=False)})


def forests(data, kind, n_trees):
    import sklearnex.ensemble

    settings = {
        "n_estimators": n_trees,
        "max_features": "sqrt",
        "n_jobs": thread_count(None),
        "random_state": 0,
    }
    ours, onedal = (
        getattr(module, f"RandomForest{kind}")(**settings).fit(data.X, data.y)
        for module in (gputrees, sklearnex.ensemble)
    )
    method = "predict" if kind == "Regressor" else "predict_proba"
    print(
        f"\n{ours.get_n_leaves()[0]:,} leaves in our first tree, "
        f"{onedal.estimators_[0].get_n_leaves():,} in oneDAL's."
    )
    return {
        "gputrees": getattr(ours, method),
        "oneDAL": getattr(onedal, method),
        "ONNX Runtime": in_onnx_runtime(ours),
    }


def boosters(data, kind):
    """One XGBoost model in every runtime."""
    import daal4py
    import xgboost

    source = getattr(xgboost, f"XGB{kind}")(n_estimators=100, max_depth=6, learning_rate=0.1).fit(
        data.X, data.y
    )
    ours = gputrees.import_model(source)
    method = "predict" if kind == "Regressor" else "predict_proba"
    return {
        "gputrees": getattr(ours, method),
        "daal4py": getattr(daal4py.mb.convert_model(source.get_booster()), method),
        "XGBoost": source.get_booster().inplace_predict,
        "ONNX Runtime": in_onnx_runtime(ours),
    }


def compare(title, runtimes, table, sizes):
    """Small batches take turns through the table, so that no path stays in cache."""
    print_header(title, *runtimes, "Lead")
    runtimes["gputrees"](table[:400_000])  # it converts more of its trees as rows come
    for size in sizes:
        batches = [
            table[start : start + size] for start in range(0, min(len(table), 200 * size), size)
        ]
        times = []
        for predict in runtimes.values():
            turns = iter(batches * 10_000)
            is_hopeless = (
                len(times) > 1 and size >= 1_000_000 and "Runtime" in list(runtimes)[len(times)]
            )
            budget = 0.1 if size == 1 else 0.5
            times.append(
                np.inf
                if is_hopeless
                else median_seconds(
                    partial(_next_batch, predict, turns), budget, 1 + 2 * (size < 1e6)
                )
            )
        print_row(
            f"{size:,} rows",
            *(duration(elapsed) if elapsed < np.inf else "" for elapsed in times),
            f"{min(times[1:]) / times[0]:.1f}x",
        )


def _next_batch(predict, turns):
    return predict(next(turns))


def one_named_row():
    import pandas as pd
    import polars as pl

    data = generate(20_000, 12, 2)
    frame = pd.DataFrame(data.X, columns=list("abcdefghijkl")).astype({"a": float})
    frame = frame.assign(
        k=(frame.k > 0).map({True: "yes", False: "no"}),
        l=frame.l.round().astype(int).astype(str).astype("category"),
    )
    row = frame.iloc[0].to_dict()
    forms = {"dict": row, "pandas": frame[:1], "Polars": pl.DataFrame([row])}
    print_header("One row of 12 columns, 2 of them text", *forms)
    for model in (
        gputrees.RandomForestClassifier(),
        gputrees.HistGradientBoostingClassifier(early_stopping=False),
    ):
        model.fit(frame, data.y)
        print_row(
            type(model).__name__,
            *(
                duration(median_seconds(partial(model.predict_proba, form), 0.2))
                for form in forms.values()
            ),
        )


def on_gpu(scale):
    import cupy

    data = generate(int(1e6 * scale), 28, 2)
    host = np.tile(data.X, (10, 1))
    model = gputrees.HistGradientBoostingClassifier(
        max_iter=max(int(100 * scale), 2),
        max_depth=8,
        max_leaf_nodes=None,
        early_stopping=False,
        device="cuda",
    )
    runtimes = {"gputrees": model.fit(data.X, data.y).decision_function}
    xgboost = importlib.util.find_spec("xgboost") and importlib.import_module("xgboost")
    if xgboost and not xgboost.build_info()["USE_CUDA"]:
        print("This build of XGBoost has no GPU support.")
    elif xgboost:
        source = xgboost.XGBClassifier(n_estimators=model.max_iter, max_depth=8, device="cuda").fit(
            data.X, data.y
        )
        runtimes["XGBoost"] = partial(source.get_booster().inplace_predict, predict_type="margin")
        if importlib.util.find_spec("treelite"):
            model = gputrees.import_model(source).set_params(device="cuda")
            runtimes["gputrees"] = model.decision_function
        else:
            print("Treelite is not installed, so each library predicts its own model of this size.")
    if importlib.util.find_spec("nvforest"):
        import nvforest

        runtimes["nvForest"] = nvforest.load_from_treelite_model(
            gputrees.export.to_treelite(model), device="gpu"
        ).predict_proba

    def finished(predict, table):
        predict(table)
        cupy.cuda.Device().synchronize()

    print_header("Depth 8, millions of rows a second", *runtimes)
    for place, table in (("on the GPU", cupy.asarray(host)), ("on the host", host)):
        rates = (
            len(host) / median_seconds(partial(finished, runtime, table)) / 1e6
            for runtime in runtimes.values()
        )
        print_row(f"{len(host):,} rows {place}", *(f"{rate:.3g}" for rate in rates))

    explainers = {"gputrees": partial(explain.shap_values, model)}
    if "XGBoost" in runtimes:
        booster = source.get_booster()
        explainers["XGBoost"] = lambda rows: booster.predict(
            xgboost.DMatrix(rows), pred_contribs=True
        )
    print_header("SHAP values, depth 8", *explainers)
    for rows in (data.X[: len(data.X) // 1000 + 1], data.X[: len(data.X) // 10]):
        times = (
            median_seconds(partial(function, rows), 0.5, 1) for function in explainers.values()
        )
        print_row(f"{len(rows):,} rows on the host", *map(duration, times))


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.prediction", description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="time the CUDA backend instead")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes")
    parser.add_argument("--only", choices=["boosters", "forests", "rows"])
    options = parser.parse_args()
    if options.gpu:
        return on_gpu(options.scale)
    table = np.random.default_rng(1).standard_normal((int(1e6 * options.scale), 28), np.float32)
    sizes = [size for size in (1, 1000, 30_000, 1_000_000) if size <= len(table)]
    for kind, n_classes in (("Classifier", 2), ("Regressor", 0)):
        data = generate(100_000, 28, n_classes)
        if options.only in (None, "boosters"):
            compare(f"{kind}: 100 boosted trees of depth 6", boosters(data, kind), table, sizes)
        if options.only in (None, "forests"):
            compare(f"{kind}: 50 full trees", forests(data, kind, 50), table, sizes)
    return one_named_row() if options.only in (None, "rows") else None


if __name__ == "__main__":
    main()
