"""Timing one library on one case, in a process of its own."""

import contextlib
import ctypes
import hashlib
import math
import multiprocessing
import os
import re
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics
from threadpoolctl import threadpool_limits

from gputrees.bench.cases import Case, TrainTest, is_regression
from gputrees.bench.forests import features_drawn
from gputrees.bench.libraries import Library
from gputrees.kernels.jit import tiers

Run = dict[str, Any]

_WARM_UP_ROWS = 20_000


class TimingConfig(NamedTuple):
    """How large the models are, and how long their fits are repeated."""

    threads: int
    trees: int = 100
    cells: float = math.inf  # a forest has fewer trees if trees x rows x drawn features pass this
    seconds: float = 2  # fits are repeated, with new seeds, until they have taken this long
    min_fits: int = 1
    max_fits: int = 200
    timeout: float | None = 300


def measure(case: Case, library: Library, config: TimingConfig) -> Run:
    """A failure is a result too, so that the other runs go on."""
    run = {"case": case.name, "contender": library.name, "is_ours": library.is_ours}
    if absence := library.absence():
        return run | {"skipped": absence}
    return run | isolated(partial(_measure, case, library, config), config.timeout)


def isolated(work: Callable[[], Run], timeout: float | None) -> Run:
    """Run `work` in a new process."""
    # Not a Pool: its workers are daemons, in which joblib would hold scikit-learn to one thread.
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_send_result, args=(sender, work))
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(timeout) else {"skipped": "ran out of time"}
    except EOFError:
        return {"skipped": "its process died"}
    finally:
        process.kill()
        process.join()


def _send_result(sender: Any, work: Callable[[], Run]) -> None:
    os.environ.setdefault(tiers.SETTING, "always")  # so that a small fit warms up a large one
    try:
        sender.send(work())
    except Exception as error:
        sender.send({"skipped": f"{type(error).__name__}: {' '.join(str(error).split())}"[:200]})


def _measure(case: Case, library: Library, config: TimingConfig) -> Run:
    data = case.load()
    if objection := library.objection(data, case):
        return {"skipped": objection}
    n_rows, n_features = data.X.shape
    n_trees = int(min(config.trees, max(config.cells / (n_rows * features_drawn(data)), 10)))
    n_trees = 1 if case.single_tree else case.rounds or n_trees

    def build(**parameters: int) -> Any:
        return library.build(
            data, case, {"n_estimators": n_trees, "n_jobs": config.threads} | parameters
        )

    model = build(n_estimators=2 + n_trees % 2)
    threadpool_limits(config.threads)
    rows = np.union1d(np.arange(0, n_rows, -(-n_rows // _WARM_UP_ROWS)), _one_of_each_class(data))
    model.fit(getattr(data.X, "iloc", data.X)[rows], data.y[rows])
    model.predict(data.X_test)
    if library.fell_back(model):
        return {"skipped": "falls back to the CPU"}
    return {
        "rows": n_rows,
        "features": n_features,
        "trees": n_trees,
        "threads": config.threads,
    } | _repeat(build, data, case, config)


def _one_of_each_class(data: TrainTest) -> np.ndarray:
    return (
        np.zeros(1, int)
        if is_regression(data.y)
        else np.unique(data.y, return_index=True, axis=0)[1]
    )


def _repeat(build: Callable[..., Any], data: TrainTest, case: Case, config: TimingConfig) -> Run:
    run: Run = {"fits": [], "predictions": [], "scores": [], "metric": _metric(data, case)}
    fits, weights = run["fits"], {} if data.weights is None else {"sample_weight": data.weights}
    while len(fits) < config.min_fits or (
        len(fits) < config.max_fits and sum(fits) < config.seconds
    ):
        model, before = build(random_state=len(fits)), None if fits else reset_peak_memory()
        fits.append(seconds(partial(model.fit, data.X, data.y, **weights)))
        if len(fits) == 1:
            run["peak_bytes"], run["digest"] = before and peak_memory() - before, _digest(model)
        run["predictions"].append(seconds(partial(model.predict, data.X_test)))
        run["scores"].append(held_out_score(model, data, case))
        del model
    medians = {
        "fit_seconds": statistics.median(fits),
        "predict_seconds": statistics.median(run["predictions"]),
    }
    return run | medians | {"score": statistics.mean(run["scores"])}


def _digest(model: Any) -> str | None:
    """Of every field of every node, for our own models."""
    if not hasattr(model, "_forest"):
        return None
    digest = hashlib.sha256()
    for array in model._forest.trees:
        digest.update(array.view(np.uint8).data)
    return digest.hexdigest()[:16]


def _metric(data: TrainTest, case: Case) -> str:
    if is_regression(data.y):
        return "RMSE" if case.rounds else "R²"
    return "log loss" if case.rounds else "accuracy"


def held_out_score(model: Any, data: TrainTest, case: Case) -> float:
    """Accuracy or R² for a forest; log loss or RMSE for a booster."""
    metric = _metric(data, case)
    if metric == "log loss":
        probabilities = model.predict_proba(data.X_test).astype(float)
        is_truth = data.y_test[:, None] == model.classes_  # a rare class may not have been fitted
        of_truth = (probabilities * is_truth).sum(axis=1) / probabilities.sum(axis=1)
        return float(-np.log(of_truth.clip(1e-15)).mean())
    predicted = np.asarray(model.predict(data.X_test))
    if metric == "accuracy":
        return float(np.mean(predicted.ravel() == data.y_test.ravel()))
    score = metrics.r2_score if metric == "R²" else metrics.root_mean_squared_error
    return float(score(data.y_test, predicted))


def seconds(function: Callable[[], object]) -> float:
    """The wall time of one call."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def reset_peak_memory() -> int | None:
    """The resident bytes, from which the peak now counts; None except on Linux."""
    with contextlib.suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)  # or a fit could reuse freed pages, and seem to need none
        Path("/proc/self/clear_refs").write_text("5")
        return peak_memory()
    return None


def peak_memory() -> int:
    """The most bytes in use since `reset_peak_memory`. Linux only."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
