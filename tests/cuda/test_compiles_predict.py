"""The binning and prediction kernels compile to PTX. This needs no GPU."""

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

from gputrees.kernels.cuda.predict.background_shap import WalkStacks
from gputrees.kernels.cuda.predict.packed_trees import PackedTrees
from gputrees.kernels.cuda.predict.shallow_trees import SharedMemoryTrees
from gputrees.kernels.cuda.predict.tree_shap import ShapStacks
from gputrees.kernels.layout.bins import BinEdges
from gputrees.kernels.layout.trees import LEAF_VALUE, SPLIT, Trees
from gputrees.kernels.rules.background_shap import BACKGROUND_STEP, BackgroundGroup
from gputrees.kernels.rules.tree_shap import STEP, ShapPlan
from tests.support.ptx import array, assert_compiles_with_nothing_to_fuse, kernels_in

KERNELS = kernels_in("binning", "predict")


def example_arguments():
    """By parameter name, or by kernel and parameter name."""
    splits, leaf_values, indices = array(SPLIT), array(LEAF_VALUE), array("i8")
    return {
        "bin_edges": BinEdges(array("f8"), array("f8"), indices),
        "binned": array("u2", 2),
        "first_feature": 0,
        ("restore_floats", "ordered_ints"): indices,
        "ranks": array("i4", 2),
        "trees": Trees(splits, leaf_values, indices, array("i8", 2)),
        "splits": splits,
        "packed": PackedTrees(indices, leaf_values, indices, array("i8", 2), np.uint32(0)),
        "shallow": SharedMemoryTrees(indices, array("f8"), indices, indices, indices),
        "float32_values": array("f4", 2),
        "skip": array("u4", 2),
        **dict.fromkeys(["float_bits", "ordered_ints", "leaves"], array("i8", 2)),
        "plan": ShapPlan(array(STEP), indices, array("i8", 2), array("f8", 2)),
        "stacks": ShapStacks(array("u1", 2), array("f8", 2), array("i4", 3), array("f8", 2)),
        "group": BackgroundGroup(array(BACKGROUND_STEP), -1, array("f8", 3)),
        "walks": WalkStacks(array("i8", 3), array("i8", 3), array("f8", 3)),
        "has_pairs": True,
        "n_points": 3,
        "rows_in_shared": True,
        **dict.fromkeys(["is_packed", "hard_vote"], False),
        **dict.fromkeys(["max_bins", "run_starts"], indices),
        **dict.fromkeys(["values", "columns", "totals"], array("f8", 2)),
        **dict.fromkeys(["bounds", "run_values", "scales"], array("f8", 3)),
    }


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_compiles_with_nothing_to_fuse(name):
    assert_compiles_with_nothing_to_fuse(name, KERNELS[name], example_arguments())
