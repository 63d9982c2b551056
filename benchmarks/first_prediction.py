"""The first `predict` of a new model on held-out rows, beside each peer's usual time.

Kernels are loaded beforehand. Each library fits its own model at equal settings; daal4py runs
XGBoost's and LightGBM's. A frame has categories: oneDAL gets their codes, and daal4py cannot enter.
"""

import argparse
import copy
import statistics
import time
import warnings
from functools import partial
from pathlib import Path

import daal4py
import numpy as np

from benchmarks.cases import read_frame, read_table
from benchmarks.timing import duration, print_header, print_row
from gputrees.bench.cases import Case, generate
from gputrees.bench.libraries import LIBRARIES
from gputrees.kernels.host.threads import thread_count

GENERATED = {  # rows, columns, classes
    "generated": (280_000, 28, 2),
    "generated regression": (40_000, 12, 0),
    "generated wide": (8000, 500, 2),
    "generated 40 classes": (20_000, 20, 40),
}
_FRAMES = ("adult", "ames", "flights")
_CALLS = 5


def tables(folder):
    """For each name, what loads it as an array and, if it is to be one, as a frame."""
    for name, shape in GENERATED.items():
        yield name, partial(generate, *shape), None
    for path in sorted(folder.glob("*.parquet")) if folder else ():
        as_array = partial(read_table, path, keep_missing=False)
        yield path.stem, as_array, None
        if path.stem in _FRAMES:
            yield f"{path.stem} frame", as_array, partial(read_frame, path)


def fitted(library, data, is_booster, options):
    case = Case("", data, rounds=options.trees, max_leaves=31) if is_booster else Case("", data)
    settings = {"n_estimators": options.trees, "n_jobs": thread_count(None)}
    model = LIBRARIES[library].build(data, case, settings)
    return model.fit(data.X[: options.rows], data.y[: options.rows])


def peers(array, frame, is_booster, options):
    """Each one's prediction of the held-out rows."""
    if not is_booster:
        return {"oneDAL": partial(fitted("onedal", array, False, options).predict, array.X_test)}
    data, calls = frame or array, {}
    for name in ("XGBoost", "LightGBM"):
        model = fitted(name.lower(), data, True, options)
        calls[name] = partial(model.predict, data.X_test)
        if frame is None:
            converted = daal4py.mb.convert_model(model)
            calls[f"daal4py, {name}'s"] = partial(converted.predict, data.X_test)
    return calls


def compare(array, frame, is_booster, options):
    """The seconds of our first call and of our second, and of the fastest peer, with its name."""
    data = frame or array
    ours, calls = (
        fitted("gputrees-cpu", data, is_booster, options),
        peers(array, frame, is_booster, options),
    )
    clock = time.process_time if thread_count(None) == 1 else time.perf_counter
    times = {name: [] for name in ("first", "second", *calls)}
    copy.deepcopy(ours).predict(data.X_test)  # loads the kernels
    for _ in range(_CALLS):
        new = partial(copy.deepcopy(ours).predict, data.X_test)
        for name, call in {"first": new, "second": new, **calls}.items():
            start = clock()
            call()
            times[name].append(clock() - start)
        time.sleep(0.05)  # for the peers' threads to stop spinning
    medians = {name: statistics.median(runs) for name, runs in times.items()}
    peer = min(calls, key=medians.get)
    return medians["first"], medians["second"], medians[peer], peer


def report(is_booster, options):
    title = f"{options.trees} rounds of 31 leaves" if is_booster else f"{options.trees} full trees"
    print_header(title, "Rows", "First call", "Second", "Fastest peer", "", "Lead")
    speedups = []
    for name, load_array, load_frame in tables(options.data):
        if options.tables and name not in options.tables:
            continue
        array, frame = load_array(), load_frame and load_frame()
        array = array._replace(
            X=array.X.astype(options.dtype), X_test=array.X_test.astype(options.dtype)
        )
        *seconds, peer = compare(array, frame, is_booster, options)
        speedups.append(seconds[2] / seconds[0])
        cells = f"{len(array.y_test):,}", *map(duration, seconds), peer, f"{speedups[-1]:.1f}x"
        print_row(name, *cells)
    print(
        f"\nGeometric mean {statistics.geometric_mean(speedups):.1f}x, least {min(speedups):.1f}x."
    )


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.first_prediction", description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="a folder of Parquet files")
    parser.add_argument("--tables", nargs="+", help="only those of these names")
    parser.add_argument("--only", choices=["forests", "boosters"])
    parser.add_argument("--trees", type=int, default=100, help="or rounds of boosting")
    parser.add_argument("--rows", type=int, help="fit no more than these")
    parser.add_argument("--dtype", type=np.dtype, default=np.float32, help="of the arrays")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    daal4py.daalinit(thread_count(None))
    for kind in [options.only] if options.only else ["forests", "boosters"]:
        report(kind == "boosters", options)


if __name__ == "__main__":
    main()
