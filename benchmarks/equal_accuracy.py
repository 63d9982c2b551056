"""Time to a held-out score, for libraries whose settings cannot be made equal.

The goal is the score of our own model of 32 trees, or of 64 rounds, less 1% of its error. Each
library doubles its trees until it gets there.
"""

import argparse
from functools import partial
from pathlib import Path

from benchmarks.cases import read_table
from benchmarks.peers import ALL
from benchmarks.timing import duration, print_header, print_row
from gputrees.bench.cases import Case, generate
from gputrees.bench.measure import TimingConfig, held_out_score, isolated, seconds
from gputrees.kernels.host.threads import thread_count

_FAMILIES = {
    "Forests": (32, ["gputrees-cpu", "fastforest", "onedal", "ydf"]),
    "Boosting": (64, ["gputrees-cpu", "catboost", "lightgbm", "xgboost"]),
}


def fit_once(case, library, data, n_trees):
    model = library.build(data, case, {"n_estimators": n_trees, "n_jobs": thread_count(None)})
    taken, score = seconds(partial(model.fit, data.X, data.y)), held_out_score(model, data, case)
    return {"trees": n_trees, "seconds": taken, "error": score if case.rounds else 1 - score}


def climb(case, library, n_trees, goal, most_seconds):
    data = case.load()
    fit_once(case, library, data, 2)
    run = fit_once(case, library, data, n_trees)
    while run["error"] > goal and run["trees"] < 1024 and run["seconds"] < most_seconds:
        run = fit_once(case, library, data, 2 * run["trees"])
    return run


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.equal_accuracy", description=__doc__)
    parser.add_argument("tables", type=Path, nargs="*", help="Parquet or CSV, with the target last")
    parser.add_argument("--seconds", type=float, default=5, help="stop doubling past this")
    options = parser.parse_args()
    loads = {"generated": partial(generate, 100_000, 28, 2)}
    loads |= {path.stem: partial(read_table, path, keep_missing=False) for path in options.tables}
    for family, (size, names) in _FAMILIES.items():
        print_header(family, *names)
        for table, load in loads.items():
            case = (
                Case(table, load, rounds=size, max_leaves=31)
                if family == "Boosting"
                else Case(table, load)
            )
            goal, cells = 1.01 * fit_once(case, ALL[names[0]], load(), size)["error"], []
            for library in map(ALL.get, names):
                work = partial(climb, case, library, size // 4, goal, options.seconds)
                run = (
                    {"skipped": library.absence()}
                    if library.absence()
                    else isolated(work, TimingConfig(0).timeout)
                )
                text = run.get("skipped") or f"{duration(run['seconds'])}, {run['trees']} trees"
                cells.append(f"not in {text}" if run.get("error", 0) > goal else text)
            print_row(table, *cells)


if __name__ == "__main__":
    main()
