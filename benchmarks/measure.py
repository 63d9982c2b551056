"""Timing one contender on one case, in a process of its own."""

import contextlib
import hashlib
import multiprocessing
import re
import statistics
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.boosters import held_out_loss
from benchmarks.cases import Case, is_regression
from benchmarks.contenders import CONTENDERS, score

_WARM_UP_ROWS = 20_000


class Protocol(NamedTuple):
    threads: int
    trees: int
    cells: float  # fewer trees are grown where trees x rows x drawn features would pass this
    seconds: float  # fits are repeated, with new seeds, until they have taken this long
    most_fits: int


def measure(case: Case, contender: str, protocol: Protocol, timeout: float | None = None) -> dict:
    """A failure is a result too, so that the other runs go on."""
    # Not a Pool: its workers are daemons, in which joblib would hold scikit-learn to one thread.
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_send_result, args=(sender, case, contender, protocol))
    process.start()
    sender.close()
    try:
        result = receiver.recv() if receiver.poll(timeout) else {"skipped": "ran out of time"}
    except EOFError:
        result = {"skipped": "its process died"}
    process.kill()
    process.join()
    return {"case": case.name, "contender": contender, **result}


def _send_result(sender: Any, case: Case, name: str, protocol: Protocol) -> None:
    try:
        sender.send(_measure(case, name, protocol))
    except Exception as error:
        sender.send({"skipped": f"{type(error).__name__}: {error}"[:200]})


def _measure(case: Case, name: str, protocol: Protocol) -> dict:
    data, contender = case.load(), CONTENDERS[name]
    if objection := contender.objection(data, case):
        return {"skipped": objection}
    n_rows, n_features = data.X.shape
    drawn = n_features if is_regression(data.y) else int(n_features**0.5)
    n_trees = int(min(protocol.trees, max(protocol.cells / (n_rows * drawn), 10)))
    n_trees = 1 if case.single_tree else case.rounds or n_trees
    parameters = {"n_estimators": n_trees, "n_jobs": protocol.threads, "max_depth": case.max_depth}
    rows = slice(None, None, -(-n_rows // _WARM_UP_ROWS))
    weights = {} if data.weights is None else {"sample_weight": data.weights}
    warm_up = contender.build(data, case, {**parameters, "n_estimators": 2 + n_trees % 2})
    warm_up.fit(data.X[rows].copy(), data.y[rows].copy()).predict(data.X_test[:10])
    if contender.fell_back(warm_up):
        return {"skipped": "found no GPU"}

    result: dict[str, Any] = {"rows": n_rows, "features": n_features, "trees": n_trees}
    fits, predictions, scores = [], [], []
    while len(fits) < protocol.most_fits and (not fits or sum(fits) < protocol.seconds):
        model = contender.build(data, case, {**parameters, "random_state": len(fits)})
        before = _reset_peak_memory()
        fits.append(_seconds(partial(model.fit, **weights), data.X, data.y))
        if len(fits) == 1:
            result["peak_bytes"] = before and _peak_memory() - before
            result["digest"] = hashlib.sha256(model.predict(data.X_test).tobytes()).hexdigest()[:16]
        predictions.append(_seconds(model.predict, data.X_test))
        scores.append(
            held_out_loss(model, data)
            if case.rounds
            else score(data.y_test, model.predict(data.X_test))
        )
        del model
    return result | {
        "fit_seconds": statistics.median(fits),
        "predict_seconds": statistics.median(predictions),
        "score": statistics.mean(scores),
        "fits": fits,
        "scores": scores,
    }


def _seconds(function: Any, *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def _reset_peak_memory() -> int | None:
    """The resident bytes, from which the peak now counts; None except on Linux."""
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
        return _peak_memory()
    return None


def _peak_memory() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
