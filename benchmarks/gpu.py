"""All that needs a GPU, within a time limit: tests, a table of kernel times, and benchmarks.

It runs from a checkout that is not installed, uses no network, and carries on past a failure.
"""

import argparse
import importlib.util
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.cases import gpu_cases
from benchmarks.peers import ALL
from gputrees.bench import report
from gputrees.bench.measure import TimingConfig, measure
from gputrees.bench.study import new_report
from gputrees.kernels.host.threads import thread_count

_ROOT = Path(__file__).parent.parent
_LIBRARIES = ("gputrees-cuda", "xgboost-cuda", "cuml", "gputrees-cpu")  # the last may get no time
_MOST_TEST_PROCESSES = 12  # each takes some of the card's memory


class Stage(NamedTuple):
    """A module to run in a process of its own."""

    arguments: list[str]
    time_fraction: float  # of the whole limit; what it leaves goes to the timing of fits
    n_shown_lines: int  # from the end of its log


def list_stages(options: argparse.Namespace) -> dict[str, Stage]:
    """The tests come first and on many processes, so that they compile the kernels for the rest."""
    pytest = ["pytest", "-q", "--tb=short", "-m", "gpu", "--require-gpu"]
    if importlib.util.find_spec("xdist") and thread_count(None) > 1:
        pytest += ["--dist=worksteal", "-n", str(min(thread_count(None), _MOST_TEST_PROCESSES))]
    scale = f"--scale={options.scale}"
    stages = {"tests": Stage([*pytest, *options.tests], 0.4, 12)}
    if options.data:
        tables = ["tests/cuda/test_public_tables.py", "--slow", f"--data={options.data.resolve()}"]
        rows = [f"--rows={int(1e6 * options.scale)}"]
        stages["tables"] = Stage([*pytest, *tables, *rows], 0.1, 12)
    stages["kernels"] = Stage(
        ["benchmarks.kernel_times", scale, f"--trees={options.trees}"], 0.1, 45
    )
    stages["prediction"] = Stage(["benchmarks.prediction", "--gpu", scale], 0.1, 20)
    return stages


def run_stage(stage: Stage, log: Path, seconds: float) -> bool:
    """Whether it passed. When time is up it is interrupted, so that pytest still sums up."""
    command = [sys.executable, "-m", *stage.arguments]
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, cwd=_ROOT) as process,
    ):
        try:
            return process.wait(seconds) == 0
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT if os.name == "posix" else signal.SIGTERM)
        try:
            process.wait(5)
        except subprocess.TimeoutExpired:
            process.kill()
        output.write(f"\nStopped after {seconds:.0f} s.\n")
    return False


def time_fits(options: argparse.Namespace, deadline: float) -> bool:
    """Print the table of fits. Whether gputrees finished every case on the GPU."""
    config = TimingConfig(thread_count(None), options.trees, seconds=3, max_fits=5)
    cases, study = gpu_cases(options.scale), new_report(config)
    results = study["results"]
    for library in map(ALL.get, _LIBRARIES):
        for case in filter(library.enters, cases):
            if (seconds_left := deadline - time.monotonic()) > 5:
                limited = config._replace(timeout=min(seconds_left, options.seconds / 6))
                results.append(measure(case, library, limited))
                (options.output / "gpu.json").write_text(report.to_json(study))
    print(report.to_markdown(study))
    timed = [run for run in results if run["contender"] == _LIBRARIES[0] and "skipped" not in run]
    return len(timed) == len(cases)


def parse_options() -> argparse.Namespace:
    """Of the command line."""
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("results"), help="a folder")
    parser.add_argument("--seconds", type=float, default=540, help="the limit for everything")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--data", type=Path, help="a folder of public tables to check too")
    parser.add_argument("--tests", nargs="+", default=[], help="run only these files of tests")
    parser.add_argument(
        "--only",
        choices=["tests", "tables", "kernels", "prediction", "times"],
        help="give one stage all the time",
    )
    options = parser.parse_args()
    if options.only == "tables" and not options.data:
        parser.error("--only tables needs --data")
    return options


def main() -> int:
    """0 if every stage passed."""
    options = parse_options()
    options.output.mkdir(parents=True, exist_ok=True)
    deadline, passed = time.monotonic() + options.seconds, True
    for name, stage in list_stages(options).items():
        if options.only in (None, name):
            log = options.output / f"{name}.txt"
            fraction = 1 if options.only else stage.time_fraction
            passed &= run_stage(stage, log, options.seconds * fraction)
            print(*log.read_text().splitlines()[-stage.n_shown_lines :], "", sep="\n", flush=True)
    if options.only in (None, "times"):
        passed &= time_fits(options, deadline)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
