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
from gputrees.kernels.cuda.forest.splitter.general import GeneralScratch
from gputrees.kernels.cuda.predict.shallow_trees import SharedMemoryTrees
from gputrees.kernels.layout.bins import BinEdges, BinnedMatrix, CategoricalInfo
from gputrees.kernels.layout.boosting import (
    BOOSTING_NODE,
    BoostingContext,
    LossInputs,
    NewtonParams,
)
from gputrees.kernels.layout.forest import (
    NODE,
    Arena,
    FeatureOrders,
    ForestContext,
    RowSampling,
    TreeParams,
)
from gputrees.kernels.layout.trees import LEAF_VALUE, SPLIT, Trees
from gputrees.kernels.rules.boosting.split_scan import BatchCategoryScratch, LevelState
from gputrees.kernels.rules.tree_shap import STEP, ShapPlan, ShapScratch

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


def example_arguments(bin_index, value):
    """By parameter name, or by kernel and parameter name."""
    bin_edges = BinEdges(array("f8"), array("f8"), array("i8"))
    params = TreeParams(*(kind() for kind in TreeParams.__annotations__.values()))
    categories = CategoricalInfo(array("i8"), array("i8"), 0)
    sampling = RowSampling(0, 0, 0, array("i8"))
    binned = BinnedMatrix(array(bin_index, 2), array(bin_index, 2), ())
    orders = FeatureOrders(array("u4"), 0)
    splits, leaf_values = array(SPLIT), array(LEAF_VALUE)
    queues = Queues(array(NODE), (0, 0, 0, 0), array("i4"), array("i4", 2), 0, 0)
    context = ForestContext(binned, bin_edges, array("f8"), orders, sampling, params, (), (), ())
    boosting = NewtonParams(*(kind() for kind in NewtonParams.__annotations__.values()))
    level = LevelState(
        array(BOOSTING_NODE), array("?", 2), array("i8", 2), array("i8", 2), array("i8", 2)
    )
    return {
        "boost": BoostingContext(
            context._replace(monotonic_cst=array("i8")), categories, boosting, array("i8", 2)
        ),
        "scores": LossInputs(
            array("f8"),
            array("f8"),
            array("f8", 2),
            array("f8"),
            array("f8", 3),
            array("f8"),
            array("i8"),
        ),
        "category_scratches": BatchCategoryScratch(
            array("i8", 2), array("i8", 3), array("u1", 2), array("i8", 3)
        ),
        "plan": ShapPlan(array(STEP), array("i8"), array("i8", 2), array("f8", 2)),
        "stacks": ShapScratch(array("f8", 2), array("f8", 3), array("f8", 3)),
        ("explain", "out"): array("f8", 3),
        "nodes": array(BOOSTING_NODE),
        "raw": array("f8", 2),
        "small": SharedMemoryTrees(array("i8"), array("f8"), *[array("i8")] * 4),
        "narrow_values": array("f4", 2),
        "gradient_bounds": array("f8", 2),
        "pairs": array("i8", 3),
        **{
            (name, "level"): level
            for name, kernel in KERNELS.items()
            if kernel.function.__module__.endswith(("boosting.histogram", "boosting.partition"))
        },
        **dict.fromkeys(["rows", "moved"], array("u4")),
        **dict.fromkeys(
            ["sums", "chunks", "groups", "before", "cursors", "links", "category_bitsets"],
            array("i8", 2),
        ),
        "context": context,
        "arena": Arena(
            array("i8", 2),
            array("f8", 2),
            splits,
            leaf_values,
            array("u1", 2),
            array("f8"),
            array("i8", 2),
            array("f8", 2),
        ),
        "summaries": Summaries(array("i4"), array("f8", 2)),
        "rankings": Rankings(categories, array("u1", 3), array("i4", 2)),
        "room": GeneralScratch(
            categories,
            array("f8", 2),
            array("i8"),
            array("f8", 3),
            array("i8", 3),
            array("f8", 4),
            array("i8", 4),
            array("u1", 3),
        ),
        "categories": categories,
        "tallies": array("i8", 4),
        "params": params,
        "sampling": sampling,
        "bin_edges": bin_edges,
        "binned": binned.by_row,
        "shape": (0, 0, 0, 0),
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
        **dict.fromkeys(["trees", "out"], Trees(splits, leaf_values, array("i8"), array("i8", 2))),
        **dict.fromkeys(["values", "columns"], array(value, 2)),
        **dict.fromkeys(["cells", "counts", "skip"], array("u4", 2)),
        **dict.fromkeys(["counters", "ranks", "changes"], array("i4", 2)),
        **dict.fromkeys(["first_tree", "rows_per_tree", "max_bins", "loss", "number", "round_"], 0),
    }


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize(
    ("cc", "bin_index", "value"), [((7, 5), "u2", "f8"), ((9, 0), "u1", "f4")], ids=str
)
def test_a_kernel_compiles_with_nothing_to_fuse(name, cc, bin_index, value, monkeypatch):
    device = SimpleNamespace(compute_capability=cc)
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
    function, examples = KERNELS[name].function, example_arguments(bin_index, value)
    parameters = function.__code__.co_varnames[: function.__code__.co_argcount]
    signature = tuple(numba.typeof(examples.get((name, p), examples[p])) for p in parameters)

    ptx, _ = cuda.compile_ptx(function, signature, cc=cc)

    assert re.search(rf"\.target sm_{cc[0]}{cc[1]}\b", ptx)
    assert ".entry" in ptx
    assert not re.search(r"\bfma\.|\.approx\.", ptx)  # either would differ from the CPU's bits
