"""All that needs a GPU, within a time limit: tests, a table of kernel times, and benchmarks.

It runs from a checkout that is not installed, uses no network, and carries on past a failure.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.cases import gpu_cases
from benchmarks.peers import ALL
from gputrees.bench import report
from gputrees.bench.measure import TimingConfig, measure
from gputrees.bench.study import new_report
from gputrees.kernels.host.threads import thread_count

_ROOT = Path(__file__).parent.parent
_CONTENDERS = (
    "gputrees-cuda",
    "xgboost-cuda",
    "cuml",
    "gputrees-cpu",
)  # the last go if time is short


def run_module(arguments: list[str], log: Path, timeout: float) -> bool:
    with log.open("w") as output:
        try:
            command = [sys.executable, "-m", *arguments]
            status = subprocess.run(
                command, stdout=output, stderr=output, cwd=_ROOT, timeout=timeout
            )
        except subprocess.TimeoutExpired:
            output.write(f"\nStopped after {timeout:.0f} s.\n")
            return False
    return status.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("results"), help="a folder")
    parser.add_argument("--seconds", type=float, default=460, help="the limit for everything")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument(
        "--only", choices=["tests", "kernels", "prediction", "times"], help="run one stage"
    )
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + options.seconds

    size = [f"--scale={options.scale}", f"--trees={options.trees}"]
    stages = [
        ("tests", ["pytest", "-q", "--tb=short", "-m", "gpu", "--require-gpu"], 0.4, 12),
        ("kernels", ["benchmarks.kernel_times", *size], 0.15, 45),
        ("prediction", ["benchmarks.prediction", "--gpu", size[0]], 0.12, 20),
    ]
    passed = True
    for name, arguments, share, n_lines in stages:
        if options.only in (None, name):
            log = options.output / f"{name}.txt"
            passed &= run_module(arguments, log, options.seconds * (1 if options.only else share))
            print(*log.read_text().splitlines()[-n_lines:], "", sep="\n", flush=True)
    if options.only not in (None, "times"):
        return 0 if passed else 1

    protocol = TimingConfig(thread_count(None), options.trees, seconds=3, most_fits=5)
    cases, study = gpu_cases(options.scale), new_report(protocol)
    results = study["results"]
    for contender in map(ALL.get, _CONTENDERS):
        for case in filter(contender.enters, cases):
            if (left := deadline - time.monotonic()) > 5:
                limited = protocol._replace(timeout=min(left, options.seconds / 6))
                results.append(measure(case, contender, limited))
                (options.output / "gpu.json").write_text(report.to_json(study))
    print(report.to_markdown(study))
    timed = [run for run in results if run["contender"] == _CONTENDERS[0] and "skipped" not in run]
    return 0 if passed and len(timed) == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
