"""The boosting kernels compile to PTX. This needs no GPU."""

import pytest

pytest.importorskip("numba_cuda")

from gputrees.kernels.cuda.boosting.feature_groups import WINDOW, FeatureGroups, PackedBins
from gputrees.kernels.cuda.boosting.finish import Predictions
from gputrees.kernels.cuda.boosting.histogram import PlaneLayout
from gputrees.kernels.cuda.boosting.partition import StridedBins
from gputrees.kernels.cuda.boosting.ranking import Ranked
from gputrees.kernels.cuda.boosting.split_search import Histograms, Rankings
from gputrees.kernels.cuda.boosting.state import (
    CHUNK,
    PROGRESS,
    TREE_STATE,
    Nodes,
    RowState,
    Splits,
    SplitSearch,
)
from gputrees.kernels.layout.bins import BinEdges, CategoricalInfo
from gputrees.kernels.layout.boosting import (
    BOOSTING_NODE,
    BoostingContext,
    Derivatives,
    LossInputs,
    NewtonParams,
)
from gputrees.kernels.layout.forest import FeatureOrders, ForestContext, RowSampling, TreeParams
from gputrees.kernels.layout.level_wise import SPLIT_ORDER, FinishedTrees
from gputrees.kernels.layout.ranking import Queries
from gputrees.kernels.layout.trees import SPLIT
from tests.support.ptx import array, assert_compiles_with_nothing_to_fuse, kernels_in

KERNELS = kernels_in("boosting")


def example_arguments():
    """By parameter name, or by kernel and parameter name."""
    ints, floats = array("i8"), array("f8")
    params = TreeParams(*(kind() for kind in TreeParams.__annotations__.values()))
    newton = NewtonParams(*(kind() for kind in NewtonParams.__annotations__.values()))
    context = ForestContext(
        binned=(),
        bin_edges=BinEdges(floats, floats, ints),
        targets=(),
        feature_orders=FeatureOrders(array("u4"), 0),
        sampling=RowSampling(0, 0, 0, ints),
        params=params,
        categories=(),
        outputs=(),
        monotonic_cst=ints,
    )
    rows = RowState(
        states=array(TREE_STATE),
        gradient_bounds=array("f8", 2),
        root_sums=array("i8", 2),
        pairs=array("i8", 3),
        nodes=array("u4", 2),
        listed=array("u4", 2),
        cursors=array("i4", 2),
        chunks=array(CHUNK, 2),
    )
    groups, pool = FeatureGroups(array("i4", 2), ints, ints, ints), array("i8", 4)
    rankings = Rankings(ints, ints, ints, array("?", 3), array("i8", 4), array("u1", 3), pool)
    return {
        "boost": BoostingContext(
            context, CategoricalInfo(ints, ints, 0), newton, array("i8", 2), ints
        ),
        "params": params,
        "newton": newton,
        "scores": LossInputs(
            1, array("f8", 2), floats, array("f8", 2), floats, array("f8", 3), floats, floats, ints
        ),
        "progress": array(PROGRESS),
        "ended_round": ints,
        "rows": rows,
        "states": rows.states,
        "gradient_bounds": rows.gradient_bounds,
        "row_nodes": rows.nodes,
        "table": StridedBins(array("u2"), 0, 0),
        "packed": PackedBins(array("u4"), array(WINDOW), 0),
        "layout": PlaneLayout(11, 2, 1000),
        "flat_pool": array("i8", 3),
        "pool": pool,
        "histograms": Histograms(pool, groups, rankings),
        "nodes": Nodes(array(BOOSTING_NODE, 2), array(SPLIT_ORDER, 2), array("i8", 3)),
        "splits": Splits(array("i8", 2), array("i8", 3)),
        "search": SplitSearch(array("i4", 2), array("i8", 2), array("?", 2), array("?", 3)),
        "sources": array("i4", 2),
        "predictions": Predictions(ints, array(SPLIT, 2), array("i8", 2), array("f8", 2)),
        "finished": FinishedTrees(
            array("i8", 2), array("f8", 2), array(BOOSTING_NODE), array("i8", 2)
        ),
        "queries": Queries(ints, ints, floats, floats, 0),
        "ranked": Ranked(floats, ints, floats, floats, floats),
        "features": array("f4", 2),
        "sums": array("f8", 3),
        "for_leaves": Derivatives(array("f8"), array("f8"), array("f8")),
        "projections": array("f8", 3),
        "leaf_sums": array("i8", 3),
        "weights": floats,
        **dict.fromkeys(["leaf_nodes", "classes"], ints),
        **dict.fromkeys(["probabilities", "factors"], array("f8", 2)),
        "limit": 0.0,
        **dict.fromkeys(["out", "values", "raw", "directions", "scales"], array("f8", 2)),
        **dict.fromkeys(["only_count", "is_training"], False),
        **dict.fromkeys(["loss", "tree_number", "n_columns", "n_histograms", "n_wanted"], 0),
        **dict.fromkeys(["max_leaves", "max_nodes", "max_rows", "unit_hessian"], 0),
    }


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_compiles_with_nothing_to_fuse(name):
    assert_compiles_with_nothing_to_fuse(name, KERNELS[name], example_arguments())
