"""Every method, through each way in, on unusual shapes; the worst ratio first."""

import argparse
import itertools
import pickle
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import sklearn.ensemble
import sklearn.tree
import sklearnex.ensemble
import xgboost
from scipy import sparse
from sklearn.base import clone

import gputrees
from benchmarks.timing import duration, median_seconds, print_header, print_row
from gputrees.bench.measure import seconds

# Rows, columns, classes, and categories in the first column.
SHAPES = {
    "tiny": (60, 4, 2, 0),
    "tall": (200_000, 6, 2, 0),
    "wide": (300, 20_000, 2, 0),
    "many classes": (4000, 12, 150, 0),
    "many categories": (30_000, 8, 2, 5000),
    "mostly zero": (8000, 2000, 3, 0),
}
_SMALL = {"n_estimators": 20, "n_jobs": -1, "random_state": 0}
_BOOSTED = {"n_estimators": 10, "learning_rate": 0.1}
FAMILIES = {
    "tree": [gputrees.DecisionTreeClassifier(), sklearn.tree.DecisionTreeClassifier()],
    **{
        name: [
            getattr(module, kind)(**_SMALL)
            for module in (gputrees, sklearnex.ensemble, sklearn.ensemble)
        ]
        for name, kind in (
            ("forest", "RandomForestClassifier"),
            ("extra trees", "ExtraTreesClassifier"),
        )
    },
    "boosting": [
        gputrees.HistGradientBoostingClassifier(max_iter=10, early_stopping=False),
        lightgbm.LGBMClassifier(**_BOOSTED, min_data_in_bin=1, verbose=-1),
        xgboost.XGBClassifier(
            **_BOOSTED, max_leaves=31, max_depth=0, grow_policy="lossguide", enable_categorical=True
        ),
    ],
}


def make_table(shape, scale):
    n_rows, n_columns, n_classes, n_categories = SHAPES[shape]
    rng, n_rows = np.random.default_rng(7), int(n_rows * scale)
    X = rng.gamma(2, size=(n_rows, n_columns)).astype(np.float32)
    if shape == "mostly zero":
        X *= rng.random(X.shape, np.float32) < 0.01
    y = np.log1p(X[:, 1 : max(n_columns // 10, 4)]).sum(axis=1) + rng.normal(size=n_rows) / 3
    if n_categories:
        X[:, 0] = rng.zipf(1.2, n_rows) % n_categories
        y += rng.normal(size=n_categories)[X[:, 0].astype(int)]
    return X, y.argsort().argsort() * n_classes // n_rows


def ways_in(X, shape):
    """Ours, and what the peers get. Their forests cannot take so many categories, so they get
    codes.
    """
    frame = pd.DataFrame(X).add_prefix("c")
    if shape == "many categories":
        named = frame.astype({"c0": int}).astype({"c0": "str"}).astype({"c0": "category"})
        categories = pl.Enum(named.c0.cat.categories.tolist())
        in_polars = pl.from_pandas(named).cast({"c0": categories})
        return {"pandas": (named, frame), "Polars": (in_polars, pl.from_pandas(frame))}
    ways = {"array": X, "pandas": frame, "Polars": pl.from_pandas(frame)}
    if shape == "mostly zero":
        ways = {"array": X, "sparse": sparse.csr_matrix(X)}
    return {name: (table, table) for name, table in ways.items()}


def chosen_operations(model, X, y, is_first_way, methods):
    for name, call in operations(model, X, y, is_first_way):
        if methods is None or name in methods:
            yield name, call
        elif name == "fit":
            call()  # the others need a model


def operations(model, X, y, is_first_way):
    yield "fit", partial(model.fit, X, y)
    for method in (
        ("predict", "predict_proba", "apply", "decision_path") if is_first_way else ["predict"]
    ):
        if hasattr(model, method):
            yield method, partial(getattr(model, method), X)
    if is_first_way:
        yield "feature_importances_", lambda: model.feature_importances_
        yield "pickle", lambda: pickle.loads(pickle.dumps(model))


def quickly(function, warms_up=False):
    """A slow call is timed once, except that ours may have had to load its kernels."""
    if warms_up:
        function()
    first = seconds(function)
    return first if first > 1 else median_seconds(function, 0.1, 3)


def time_methods(shape, family, scale, methods):
    X, y = make_table(shape, scale)
    for number, (way, (our_table, theirs)) in enumerate(ways_in(X, shape).items()):
        ours, *peers = map(clone, FAMILIES[family])
        times = {
            name: quickly(call, warms_up=True)
            for name, call in chosen_operations(ours, our_table, y, not number, methods)
        }
        best = {}
        for peer in peers:
            table = our_table if family == "boosting" else theirs
            if (
                "lightgbm" in type(peer).__module__
                and way == "Polars"
                and shape == "many categories"
            ):
                continue  # it aborts the process
            for name, call in chosen_operations(peer, table, y, not number, methods):
                best[name] = min(
                    best.get(name, (np.inf,)),
                    (quickly(call), type(peer).__module__.partition(".")[0]),
                )
        for name in times.keys() & best.keys():
            yield f"{family}, {shape}, {way}: {name}", times[name], *best[name]


_SCRIPT = """
import sys, joblib, pandas, sklearn.ensemble
X = pandas.read_csv(sys.argv[1]); y = X.pop("y")
joblib.dump(sklearn.ensemble.RandomForestClassifier(20, n_jobs=-1).fit(X, y), sys.argv[2])
"""


def time_command(shape, scale):
    X, y = make_table(shape, scale)
    with tempfile.TemporaryDirectory() as folder:
        data, model = Path(folder, "data.csv"), Path(folder, "model")
        pl.DataFrame(X).with_columns(y=y).write_csv(data)
        ours = [
            "-m",
            "gputrees",
            "train",
            data,
            "--target=y",
            "--task=classification",
            "-o",
            model,
            "--set=n_estimators=20",
        ]
        times = [
            median_seconds(
                partial(
                    subprocess.run, [sys.executable, *command], check=True, capture_output=True
                ),
                0,
                1,
            )
            for command in (ours, ["-c", _SCRIPT, data, model])
        ]
    return f"command, {shape}: train", *times, "pandas and sklearn"


def time_dask(shape, scale):
    import dask.array as da
    from distributed import Client
    from xgboost.dask import DaskXGBClassifier

    import gputrees.dask

    X, y = make_table(shape, scale)
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
    ) as client:
        X, y = client.persist(
            [da.from_array(array, (len(y) // 4, -1)[: array.ndim]) for array in (X, y)]
        )
        ours, theirs = clone(FAMILIES["boosting"][0]), DaskXGBClassifier(**_BOOSTED, max_depth=5)
        fits = (
            partial(gputrees.dask.fit, ours.set_params(max_depth=5), X, y),
            partial(theirs.fit, X, y),
        )
        yield (
            f"Dask boosting, {shape}: fit",
            *(median_seconds(fit, 0, 3) for fit in fits),
            "xgboost",
        )
        lazy = (partial(gputrees.dask.predict, ours, X), partial(theirs.predict, X))
        yield (
            f"Dask boosting, {shape}: predict",
            *(median_seconds(lambda call=call: call().compute(), 0, 3) for call in lazy),
            "xgboost",
        )


def time_family(shape, family, options):
    if family == "command":
        return [time_command(shape, options.scale)]
    if family == "dask":
        return time_dask(shape, options.scale) if shape == "tall" else []
    return time_methods(shape, family, options.scale, options.methods)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    everything = [*FAMILIES, "command", "dask"]
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--families", nargs="+", choices=everything, default=everything)
    parser.add_argument("--methods", nargs="+", help="such as fit or predict; by default, all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    results = []
    for shape, family in itertools.product(options.shapes, options.families):
        for name, ours, theirs, peer in time_family(shape, family, options):
            row = (name, duration(ours), duration(theirs), peer, f"{theirs / ours:.2f}x")
            print(*row, sep="\t", file=sys.stderr)
            results.append((theirs / ours, row))
    print_header("Case", "gputrees", "Best peer", "", "Lead")
    for _, row in sorted(results):
        print_row(*row)


if __name__ == "__main__":
    main()
