"""The boosting kernels compile to PTX. This needs no GPU."""

import pytest

pytest.importorskip("numba_cuda")

from gputrees.kernels.layout.bins import BinEdges, BinnedMatrix, CategoricalInfo
from gputrees.kernels.layout.boosting import (
    BOOSTING_NODE,
    BoostingContext,
    LossInputs,
    NewtonParams,
)
from gputrees.kernels.layout.forest import (
    FeatureOrders,
    ForestContext,
    RowSampling,
    TreeParams,
)
from gputrees.kernels.rules.boosting.split_scan import BatchCategoryScratch, LevelState
from tests.support.ptx import array, assert_compiles_with_nothing_to_fuse, kernels_in

KERNELS = kernels_in("boosting")


def example_arguments():
    """By parameter name, or by kernel and parameter name."""
    bin_edges = BinEdges(array("f8"), array("f8"), array("i8"))
    params = TreeParams(*(kind() for kind in TreeParams.__annotations__.values()))
    categories = CategoricalInfo(array("i8"), array("i8"), 0)
    sampling = RowSampling(0, 0, 0, array("i8"))
    binned = BinnedMatrix(array("u2", 2), array("u2", 2), ())
    orders = FeatureOrders(array("u4"), 0)
    context = ForestContext(binned, bin_edges, array("f8"), orders, sampling, params, (), (), ())
    boosting = NewtonParams(*(kind() for kind in NewtonParams.__annotations__.values()))
    level = LevelState(
        array(BOOSTING_NODE), array("?", 2), array("i8", 2), array("i8", 2), array("i8", 2)
    )
    return {
        "boost": BoostingContext(
            context._replace(monotonic_cst=array("i8")),
            categories,
            boosting,
            array("i8", 2),
            array("i8"),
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
        "nodes": array(BOOSTING_NODE),
        "gradient_bounds": array("f8", 2),
        "pairs": array("i8", 3),
        "level": level,
        "rows": array("u4"),
        "moved": array("u4"),
        "sums": array("i8", 2),
        "chunks": array("i8", 2),
        "groups": array("i8", 2),
        "before": array("i8", 2),
        "cursors": array("i8", 2),
        "links": array("i8", 2),
        "category_bitsets": array("i8", 2),
        "keys": array("i8"),
        "totals": array("f8", 2),
        "loss": 0,
        "number": 0,
        "round_": 0,
    }


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_compiles_with_nothing_to_fuse(name):
    assert_compiles_with_nothing_to_fuse(name, KERNELS[name], example_arguments())
