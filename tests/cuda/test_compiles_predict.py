"""The binning and prediction kernels compile to PTX. This needs no GPU."""

import pytest

pytest.importorskip("numba_cuda")

from gputrees.kernels.cuda.predict.shallow_trees import SharedMemoryTrees
from gputrees.kernels.layout.bins import BinEdges, BinnedMatrix
from gputrees.kernels.layout.trees import LEAF_VALUE, SPLIT, Trees
from gputrees.kernels.rules.tree_shap import STEP, ShapPlan, ShapScratch
from tests.support.ptx import array, assert_compiles_with_nothing_to_fuse, kernels_in

KERNELS = kernels_in("binning", "predict")


def example_arguments():
    """By parameter name, or by kernel and parameter name."""
    bin_edges = BinEdges(array("f8"), array("f8"), array("i8"))
    binned = BinnedMatrix(array("u2", 2), array("u2", 2), ())
    splits, leaf_values = array(SPLIT), array(LEAF_VALUE)
    return {
        "plan": ShapPlan(array(STEP), array("i8"), array("i8", 2), array("f8", 2)),
        "stacks": ShapScratch(array("f8", 2), array("f8", 3), array("f8", 3)),
        ("explain", "out"): array("f8", 3),
        "raw": array("f8", 2),
        "small": SharedMemoryTrees(array("i8"), array("f8"), *[array("i8")] * 4),
        "narrow_values": array("f4", 2),
        "bin_edges": bin_edges,
        "binned": binned.by_row,
        "bounds": array("f8", 3),
        "totals": array("f8", 2),
        "hard_vote": False,
        "leaves": array("i8", 2),
        "trees": Trees(splits, leaf_values, array("i8"), array("i8", 2)),
        "out": Trees(splits, leaf_values, array("i8"), array("i8", 2)),
        "values": array("f8", 2),
        "columns": array("f8", 2),
        "skip": array("u4", 2),
        "ranks": array("i4", 2),
        "changes": array("i4", 2),
        "max_bins": array("i8"),
    }


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_compiles_with_nothing_to_fuse(name):
    assert_compiles_with_nothing_to_fuse(name, KERNELS[name], example_arguments())
