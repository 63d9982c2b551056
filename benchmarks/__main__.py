"""Fit forests or boosters with each backend and peer, on the same data and threads."""

import argparse
import sys
from pathlib import Path

from benchmarks.cases import boosting_cases, cpu_cases, feature_cases
from benchmarks.peers import ALL
from gputrees.bench import page, report
from gputrees.bench.measure import TimingConfig, measure
from gputrees.bench.study import new_report
from gputrees.kernels.host.threads import thread_count


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, help="a folder of Parquet or CSV tables, each with its target last")
    add("--fashion", type=Path, help="the folder of Fashion-MNIST's four .gz files")
    add("--keep-missing", action="store_true", help="leave NaN in the tables; oneDAL drops out")
    add("--features", action="store_true", help="weights, categories, sparse input and so on")
    add("--boosting", action="store_true", help="boosters, whose score is the held-out loss")
    add("--cases", nargs="+", help="run only the cases whose names start so")
    add("--contenders", nargs="+", choices=ALL)
    add("--threads", type=int, default=thread_count(None))
    add("--trees", type=int, default=100)
    add("--cells", type=float, default=1e8, help="limits trees x rows x drawn features")
    add("--seconds", type=float, default=4, help="repeat fits, 200 at most, for this long")
    add("--timeout", type=float, default=300, help="give up on a contender after this long")
    add("--output", type=Path, default=Path("results/benchmark.json"))
    options = parser.parse_args()

    protocol = TimingConfig(
        options.threads, options.trees, options.cells, options.seconds, timeout=options.timeout
    )
    cases = cpu_cases(options.data, options.fashion, options.keep_missing)
    peers = ["onedal", "scikit-learn", "cuml"]
    if options.features:
        cases = feature_cases(options.data)
    if options.boosting:
        cases, peers = boosting_cases(options.data), ["lightgbm", "xgboost", "xgboost-cuda"]
    results = new_report(protocol)
    options.output.parent.mkdir(parents=True, exist_ok=True)
    for case in cases:
        if any(case.name.startswith(name) for name in options.cases or [""]):
            print(case.name, file=sys.stderr)
            names = options.contenders or ["gputrees-cpu", "gputrees-cuda", *peers, *case.peers]
            results["results"] += [measure(case, ALL[name], protocol) for name in names]
            options.output.write_text(report.to_json(results))
    options.output.with_suffix(".html").write_text(page.to_html(results), "utf-8")
    print(report.to_markdown(results))


if __name__ == "__main__":
    main()
