"""What the CUDA kernels execute to predict and explain, counted by the emulator. None is a time.

tools/softgpu/run --profile -m benchmarks.prediction_counts
"""

from collections.abc import Callable
from functools import partial

import softgpu

import gputrees
from benchmarks.timing import print_header, print_row
from gputrees.bench.cases import generate
from gputrees.explain import shap_values


def print_counts(title: str, run: Callable[[], object], n_rows: int, n_trees: int) -> None:
    """For the busiest kernel of a second call, when the model is already on the GPU."""
    run()
    softgpu.reset_counters()
    run()
    kernel = max(softgpu.counters()["kernels"].values(), key=lambda row: row["warp_instructions"])
    softgpu.reset_counters()  # or the emulator would print them again at exit
    if not kernel["warp_instructions"]:
        raise SystemExit("The emulator counts warp instructions only under --profile.")
    counts = (kernel[name] for name in ("warp_instructions", "sectors_loaded", "sectors_stored"))
    print_row(
        title,
        *(f"{count / (n_rows * n_trees):,.1f}" for count in counts),
        kernel["registers"],
        kernel["spill_bytes"],
        round(kernel["weighted_warps"] / kernel["thread_instructions"]),
    )


def main() -> None:
    """Print a line for each kernel's usual case."""
    X, y = generate(20_000, 28, 2)[:2]
    booster = gputrees.HistGradientBoostingClassifier(
        max_iter=20, max_depth=6, max_leaf_nodes=None, early_stopping=False
    )
    forest, tree = gputrees.RandomForestClassifier(10), gputrees.RandomForestClassifier(1)
    for model in (booster, forest, tree):
        model.set_params(random_state=0, device="cpu").fit(X, y).set_params(device="cuda")

    names = ("Warp instructions", "Sectors loaded", "Stored", "Registers", "Spills", "Warps")
    print_header("For a row and tree", *names)
    rows = X[:2048]
    print_counts("Predict, depth 6", partial(booster.predict, rows), 2048, 20)
    print_counts("Predict, full depth", partial(forest.predict, rows), 2048, 10)
    print_counts("The same, float64", partial(forest.predict, rows.astype(float)), 2048, 10)
    print_counts("SHAP, depth 6", partial(shap_values, booster, rows[:256]), 256, 20)
    print_counts("SHAP, full depth", partial(shap_values, tree, rows[:256]), 256, 1)


if __name__ == "__main__":
    main()
