"""What a round of boosting on CUDA costs, in the emulator's counts. None of them is a time.

    tools/softgpu/run --profile -m benchmarks.boosting_counts [--rounds 16] [--kernels] [CASE ...]

A call is anything that Python asks of the device: a launch, a graph, a copy or a CuPy operation.
"""

import argparse
from collections import Counter
from typing import Any, NamedTuple
from unittest import mock

import softgpu

from gputrees import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from gputrees.bench.cases import generate
from gputrees.kernels.cuda.boosting.builder import CudaBoostingBuilder

KERNEL_COUNTS = ("warp_instructions", "shared_passes", "sectors_loaded", "global_atomics")


class Case(NamedTuple):
    """A generated table, and the parameters that differ from the benchmark's."""

    n_rows: int
    n_features: int
    n_classes: int
    params: dict[str, Any]
    n_flags: int = 0


CASES = {
    "depth-10": Case(100_000, 28, 2, {"max_depth": 10}),
    "depth-6": Case(30_000, 28, 2, {"max_depth": 6}),
    "31-leaves": Case(30_000, 28, 2, {"max_leaf_nodes": 31}),
    "255-leaves": Case(30_000, 28, 0, {"max_leaf_nodes": 255}),
    "early-stopping": Case(
        30_000, 28, 2, {"max_depth": 6, "subsample": 0.5, "early_stopping": True}
    ),
    "7-classes": Case(10_000, 54, 7, {"max_depth": 6}, n_flags=44),
    "wide": Case(10_000, 200, 0, {"max_depth": 6}),
    "fine-bins": Case(30_000, 28, 2, {"max_depth": 6, "max_bins": 1023}),
}


def count_rounds(case: Case, n_rounds: int) -> tuple[Counter[str], dict[str, Counter[str]]]:
    """The totals and each kernel's counts, over the rounds alone."""
    data = generate(case.n_rows, case.n_features, case.n_classes, case.n_flags)
    estimator = HistGradientBoostingClassifier if case.n_classes else HistGradientBoostingRegressor
    params = {"max_leaf_nodes": None, "early_stopping": False, **case.params}
    totals: Counter[str] = Counter()
    kernels: dict[str, Counter[str]] = {}
    grow_rounds = CudaBoostingBuilder.grow_rounds

    def counted(*arguments: Any) -> Any:
        softgpu.reset_counters()
        grown, counts = grow_rounds(*arguments), softgpu.counters()
        direct_launches = counts["launches"] - counts["launches_in_graphs"]
        others = ("graph_launches", "h2d_copies", "d2h_copies", "cupy_ops")
        totals["calls"] += direct_launches + sum(counts[name] for name in others)
        totals["waits"] += counts["implicit_syncs"] + counts["explicit_syncs"]
        totals["kernels"] += counts["launches"]
        for name, row in counts["kernels"].items():
            kernels.setdefault(name.rpartition(".")[2], Counter()).update(row)
        return grown

    with mock.patch.object(CudaBoostingBuilder, "grow_rounds", counted):
        estimator(max_iter=n_rounds, random_state=0, device="cuda", **params).fit(data.X, data.y)
    softgpu.reset_counters()
    return totals, kernels


def _millions(counts: Counter[str], n_rounds: int) -> str:
    return "".join(f"{counts[name] / n_rounds / 1e6:18.2f}M" for name in KERNEL_COUNTS)


def main() -> None:
    """Print a line for each case: the host's part of a round, and then the histogram kernel's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=CudaBoostingBuilder.rounds_per_call)
    parser.add_argument("--kernels", action="store_true", help="list every kernel's counts too")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    headings = "".join(f"{name.replace('_', ' '):>19}" for name in KERNEL_COUNTS)
    print(f"{'A round of':16}  calls  waits  kernels{headings}")
    for name in options.cases:
        totals, kernels = count_rounds(CASES[name], options.rounds)
        calls, waits, launched = (
            totals[key] / options.rounds for key in ("calls", "waits", "kernels")
        )
        if not kernels["build_histograms"]["warp_instructions"]:
            parser.error("the emulator counts warp instructions only under --profile")
        histograms = _millions(kernels["build_histograms"], options.rounds)
        print(f"{name:16}{calls:7.2f}{waits:7.2f}{launched:9.0f}{histograms}", flush=True)
        if options.kernels:
            for kernel, counts in kernels.items():
                print(f"  {kernel:37}{_millions(counts, options.rounds)}")


if __name__ == "__main__":
    main()
