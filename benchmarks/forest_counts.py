"""What the CUDA kernels execute to grow forests, counted by the emulator. No figure is a time.

tools/softgpu/run --profile -m benchmarks.forest_counts
"""

import argparse
from typing import Any, NamedTuple

import numpy as np
import softgpu

import gputrees
from gputrees.bench.cases import generate

N_TREES = 2


class Case(NamedTuple):
    """A forest, its table, and the most warp instructions a row and tree that it should take."""

    forest: Any
    X: np.ndarray
    y: np.ndarray
    target: int | None = None


def cases() -> dict[str, Case]:
    """Three common forests, and a smaller one for each other way through the kernels."""
    classifier, regressor = gputrees.RandomForestClassifier, gputrees.RandomForestRegressor
    X, y = generate(12_000, 12, 0)[:2]
    labels = y > np.median(y)
    with_categories = np.c_[np.floor(X[:, :4] * 5) % 23, X[:, 4:]]
    with_missing = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    return {
        "two-classes": Case(classifier(), *generate(100_000, 28, 2)[:2], 300),
        "one-hot": Case(classifier(max_depth=30), *generate(50_000, 54, 7, 44)[:2], 750),
        "regression": Case(regressor(), *generate(20_000, 28, 0)[:2], 2200),
        "entropy": Case(classifier(criterion="entropy"), X, labels),
        "extra-trees": Case(gputrees.ExtraTreesClassifier(), X, labels),
        "missing": Case(regressor(min_samples_leaf=5), with_missing, y),
        "wide-bins": Case(classifier(max_bins=4000), X, labels),
        "40-classes": Case(classifier(), *generate(6000, 12, 40)[:2]),
        "200-features": Case(classifier(), *generate(12_000, 200, 2)[:2]),
        "categories": Case(classifier(categorical_features=[0, 1, 2, 3]), with_categories, labels),
        "monotonic": Case(regressor(max_features=4, monotonic_cst=np.arange(12) == 3), X, y),
        "three-outputs": Case(regressor(max_features=4), X[:3000], np.c_[y, X[:, :2]][:3000]),
    }


def count(case: Case) -> dict[str, dict[str, int]]:
    """The counters of each kernel that grew the forest."""
    softgpu.reset_counters()
    case.forest.set_params(n_estimators=N_TREES, random_state=0, device="cuda").fit(case.X, case.y)
    kernels = softgpu.counters()["kernels"]
    softgpu.reset_counters()  # or the emulator would print them again at exit
    return {name: row for name, row in kernels.items() if not name.startswith("binning.")}


def describe(name: str, kernels: list[dict[str, int]], n_samples: int, target: int | None) -> str:
    """A line of the report, for kernels that took `n_samples` rows x trees."""

    def total(counter: str) -> int:
        return sum(kernel[counter] for kernel in kernels)

    def most(counter: str) -> int:
        return max(kernel[counter] for kernel in kernels)

    return (
        f"{name:22}{total('warp_instructions') / n_samples:13.0f}{target or '':>8}"
        f"{total('thread_instructions') / total('warp_instructions'):7.1f}"
        f"{total('sectors_loaded') / n_samples:9.0f}{total('shared_passes') / n_samples:8.0f}"
        f"{total('weighted_warps') / total('thread_instructions'):7.1f}"
        f"{most('registers'):11}{most('spill_bytes'):8}{total('launches'):10}"
    )


def main() -> None:
    """Print a line for each case."""
    known = cases()
    parser = argparse.ArgumentParser("benchmarks.forest_counts", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"some of {', '.join(known)}; all by default")
    parser.add_argument("--kernels", action="store_true", help="add a line for each kernel")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(known):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    print("Warp instructions, loaded sectors and shared-memory passes are for one row and tree.")
    print(
        f"{'':23}instructions  target  lanes  sectors  passes  warps  registers  spills  launches"
    )
    for name in options.cases or known:
        case = known[name]
        kernels, n_samples = count(case), N_TREES * len(case.X)
        if not any(kernel["warp_instructions"] for kernel in kernels.values()):
            parser.error("the emulator counts warp instructions only under --profile")
        print(describe(name, list(kernels.values()), n_samples, case.target), flush=True)
        if options.kernels:
            for kernel, row in kernels.items():
                print(describe(f"  {kernel.rpartition('.')[2]}", [row], n_samples, None))


if __name__ == "__main__":
    main()
