"""The forests' kernels compile to PTX. This needs no GPU."""

import pytest

pytest.importorskip("numba_cuda")

from gputrees.kernels.cuda.forest.queues import BLOCK, N_QUEUES, WARP, Queues
from gputrees.kernels.cuda.forest.splitter.blocks import GlobalScratch
from gputrees.kernels.cuda.forest.splitter.histogram_layout import Memory
from gputrees.kernels.cuda.forest.splitter.variants import Variant
from gputrees.kernels.layout.bins import BinEdges, BinnedMatrix, CategoricalInfo
from gputrees.kernels.layout.forest import (
    NODE,
    Arena,
    FeatureOrders,
    ForestContext,
    RowSampling,
    TreeParams,
)
from gputrees.kernels.layout.trees import LEAF_VALUE, SPLIT, Trees
from tests.support.ptx import array, assert_compiles_with_nothing_to_fuse, kernels_in

KERNELS = kernels_in("forest")


def example_arguments():
    """By parameter name, or by kernel and parameter name."""
    bin_edges = BinEdges(array("f8"), array("f8"), array("i8"))
    params = TreeParams(*(kind() for kind in TreeParams.__annotations__.values()))
    categories = CategoricalInfo(array("i8"), array("i8"), 0)
    sampling = RowSampling(0, 0, 0, array("i8"))
    binned = BinnedMatrix(array("u2", 2), array("u2", 2), ())
    orders = FeatureOrders(array("u4"), 0)
    splits, leaf_values = array(SPLIT), array(LEAF_VALUE)
    counters, target_range, ranges = array("i8", 2), array("f8", 3), array("i4", 2)
    queues = Queues(array(NODE), counters, target_range, array("i4", 2), ranges, 0, 0)
    optional_parts = (categories, array("f8", 2), array("i8"))
    return {
        "context": ForestContext(
            binned, bin_edges, array("f8"), orders, sampling, params, *optional_parts
        ),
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
        "variant": Variant(is_classifier=False),  # the general one
        ("search_nodes", "variant"): Variant(is_classifier=True),
        "in_shared": True,
        "workspace": GlobalScratch(
            Memory(array("i4", 2), array("i8", 2)), array("i8", 3), 0, False
        ),
        "schedule": (0,) * (BLOCK + 1),
        ("record_nodes", "schedule"): (0,) * N_QUEUES,
        ("search_small_nodes", "schedule"): (0,) * WARP,
        "sampling": sampling,
        "queues": queues,
        "opened": queues,
        "leaves": array(NODE),
        "out": Trees(splits, leaf_values, (), ()),
        "counts": array("u4", 2),
        "n_placed": array("i4"),
        "n_used": array("i4", 2),
        "class_weights": array("i4", 2),
        "ranks": array("u1", 2),
        "category_stats": array("i8", 4),
        **dict.fromkeys(["first_tree", "rows_per_tree", "first_entry", "stop_entry"], 0),
        **dict.fromkeys(["finds_ranges", "are_counted"], False),
    }


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_compiles_with_nothing_to_fuse(name):
    assert_compiles_with_nothing_to_fuse(name, KERNELS[name], example_arguments())
