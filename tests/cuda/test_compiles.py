"""Every kernel compiles to PTX for the oldest and the newest architectures. This needs no GPU."""

import importlib
import pkgutil
import re
from types import SimpleNamespace

import numba
import numpy as np
import pytest

pytest.importorskip("numba_cuda")

import gputrees.kernels.cuda
from gputrees.kernels.cuda.compiler import Kernel, cuda
from gputrees.kernels.cuda.forest.multi_block import Rankings, Summaries
from gputrees.kernels.cuda.forest.queues import Queues
from gputrees.kernels.cuda.forest.splitter.general import Room
from gputrees.kernels.cuda.predict.shallow_trees import SmallTrees
from gputrees.kernels.layout.bins import Bins, Codes, Levels
from gputrees.kernels.layout.boosting import BUD, Boosting, BoostTask, Scores
from gputrees.kernels.layout.forest import NODE, Arena, FeatureOrders, Sampling, Settings, Task
from gputrees.kernels.layout.trees import SHARE, SPLIT, Trees
from gputrees.kernels.rules.boosting.split_scan import Desks, Level
from gputrees.kernels.rules.tree_shap import STEP, Plan, Stacks

NEEDS_CUPY = {"backend", "builder", "memory", "predictor"}
KERNELS = {
    name: value
    for module in pkgutil.walk_packages(gputrees.kernels.cuda.__path__, "gputrees.kernels.cuda.")
    if module.name.rpartition(".")[2] not in NEEDS_CUPY
    for name, value in vars(importlib.import_module(module.name)).items()
    if isinstance(value, Kernel)
}


def array(dtype, n_dimensions=1):
    return np.empty((2,) * n_dimensions, dtype)


def example_arguments(code, value):
    """By parameter name, or by kernel and parameter name."""
    bins = Bins(array("f8"), array("f8"), array("i8"))
    settings = Settings(*(kind() for kind in Settings.__annotations__.values()))
    levels = Levels(array("i8"), array("i8"), 0)
    sampling = Sampling(0, 0, 0, array("i8"))
    codes = Codes(array(code, 2), array(code, 2), ())
    orders = FeatureOrders(array("u4"), 0)
    splits, shares = array(SPLIT), array(SHARE)
    queues = Queues(array(NODE), (0, 0, 0, 0), array("i4"), array("i4", 2), 0, 0)
    task = Task(codes, bins, array("f8"), orders, sampling, settings, (), (), ())
    boosting = Boosting(*(kind() for kind in Boosting.__annotations__.values()))
    level = Level(array(BUD), array("?", 2), array("i8", 2), array("i8", 2), array("i8", 2))
    return {
        "boost": BoostTask(task._replace(directions=array("i8")), levels, boosting, array("i8", 2)),
        "scores": Scores(
            array("f8"),
            array("f8"),
            array("f8", 2),
            array("f8"),
            array("f8", 3),
            array("f8"),
            array("i8"),
        ),
        "desks": Desks(array("i8", 2), array("i8", 3), array("u1", 2), array("i8", 3)),
        "plan": Plan(array(STEP), array("i8"), array("i8", 2), array("f8", 2)),
        "stacks": Stacks(array("f8", 2), array("f8", 3), array("f8", 3)),
        ("explain", "out"): array("f8", 3),
        "buds": array(BUD),
        "raw": array("f8", 2),
        "small": SmallTrees(array("i8"), array("f8"), *[array("i8")] * 4),
        "narrow_values": array("f4", 2),
        "extremes": array("f8", 2),
        "pairs": array("i8", 3),
        **{
            (name, "level"): level
            for name, kernel in KERNELS.items()
            if kernel.function.__module__.endswith(("boosting.histogram", "boosting.partition"))
        },
        **dict.fromkeys(["rows", "moved"], array("u4")),
        **dict.fromkeys(
            ["sums", "chunks", "groups", "before", "cursors", "links", "sets"], array("i8", 2)
        ),
        "task": task,
        "arena": Arena(
            array("i8", 2),
            array("f8", 2),
            splits,
            shares,
            array("u1", 2),
            array("f8"),
            array("i8", 2),
            array("f8", 2),
        ),
        "summaries": Summaries(array("i4"), array("f8", 2)),
        "rankings": Rankings(levels, array("u1", 3), array("i4", 2)),
        "room": Room(
            levels,
            array("f8", 2),
            array("i8"),
            array("f8", 3),
            array("i8", 3),
            array("f8", 4),
            array("i8", 4),
            array("u1", 3),
        ),
        "levels": levels,
        "tallies": array("i8", 4),
        "settings": settings,
        "sampling": sampling,
        "bins": bins,
        "codes": codes.by_row,
        "level": (0, 0, 0, 0),
        "grouping": (0, 0, 0),
        "histograms": array("u4", 3),
        "keys": array("i8"),
        "filled": array("i4"),
        "bounds": array("f8", 3),
        "totals": array("f8", 2),
        "hard_vote": False,
        "leaves": array("i8", 2),
        ("reopen", "leaves"): array(NODE),
        **dict.fromkeys(["queues", "opened"], queues),
        **dict.fromkeys(["trees", "out"], Trees(splits, shares, array("i8"), array("i8", 2))),
        **dict.fromkeys(["values", "columns"], array(value, 2)),
        **dict.fromkeys(["cells", "counts", "skip"], array("u4", 2)),
        **dict.fromkeys(["counters", "ranks", "changes"], array("i4", 2)),
        **dict.fromkeys(
            ["first_tree", "slots_per_tree", "max_bins", "loss", "number", "round_"], 0
        ),
    }


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize(
    ("cc", "code", "value"), [((7, 5), "u2", "f8"), ((9, 0), "u1", "f4")], ids=str
)
def test_a_kernel_compiles_with_nothing_to_fuse(name, cc, code, value, monkeypatch):
    device = SimpleNamespace(compute_capability=cc)
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
    function, examples = KERNELS[name].function, example_arguments(code, value)
    parameters = function.__code__.co_varnames[: function.__code__.co_argcount]
    signature = tuple(numba.typeof(examples.get((name, p), examples[p])) for p in parameters)

    ptx, _ = cuda.compile_ptx(function, signature, cc=cc)

    assert re.search(rf"\.target sm_{cc[0]}{cc[1]}\b", ptx)
    assert ".entry" in ptx
    assert not re.search(r"\bfma\.|\.approx\.", ptx)  # either would differ from the CPU's bits
