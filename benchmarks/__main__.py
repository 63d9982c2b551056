"""Fit forests or boosters with each backend and peer, on the same data and threads."""

import argparse
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.cases import boosting_cases, cpu_cases, feature_cases
from benchmarks.contenders import CONTENDERS
from benchmarks.measure import Protocol, measure
from gputrees.kernels.cpu.threads import thread_count
from gputrees.kernels.cuda.probe import has_card


def main() -> None:
    usable = ["gputrees-cpu", *["gputrees-cuda"] * has_card(), "onedal", "scikit-learn"]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, help="a folder of Parquet or CSV tables, each with its target last")
    add("--fashion", type=Path, help="the folder of Fashion-MNIST's four .gz files")
    add("--keep-missing", action="store_true", help="leave NaN in the tables; oneDAL drops out")
    add("--features", action="store_true", help="weights, categories, sparse input and so on")
    add("--boosting", action="store_true", help="boosters, whose score is the held-out loss")
    add("--cases", nargs="+", help="run only the cases with these names")
    add("--contenders", nargs="+", choices=CONTENDERS)
    add("--threads", type=int, default=thread_count(None))
    add("--trees", type=int, default=100)
    add("--cells", type=float, default=1e8, help="limits trees x rows x drawn features")
    add("--seconds", type=float, default=4, help="repeat fits, 200 at most, for this long")
    add("--timeout", type=float, default=300, help="give up on a contender after this long")
    add("--output", type=Path, default=Path("results/benchmark.json"))
    options = parser.parse_args()

    protocol = Protocol(options.threads, options.trees, options.cells, options.seconds, 200)
    results = []
    cases = cpu_cases(options.data, options.fashion, options.keep_missing)
    if options.features:
        cases = feature_cases(options.data)
    if options.boosting:
        cases, usable = boosting_cases(options.data), [*usable[:-2], "lightgbm", "xgboost"]
    for case in cases:
        if case.name in (options.cases or [case.name]):
            print(case.name, file=sys.stderr)
            names = options.contenders or [*usable, *case.peers]
            results += [measure(case, name, protocol, options.timeout) for name in names]
            report.write_json(options.output, protocol, results)
    print(report.table(results))


if __name__ == "__main__":
    main()
