"""The forests' kernels compile to PTX. This needs no GPU."""

import pytest

pytest.importorskip("numba_cuda")

from gputrees.kernels.cuda.forest.multi_block import Rankings, Summaries
from gputrees.kernels.cuda.forest.queues import Queues
from gputrees.kernels.cuda.forest.splitter.general import GeneralScratch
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
    queues = Queues(array(NODE), (0, 0, 0, 0), array("i4"), array("i4", 2), 0, 0)
    context = ForestContext(binned, bin_edges, array("f8"), orders, sampling, params, (), (), ())
    return {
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
        "shape": (0, 0, 0, 0),
        "grouping": (0, 0, 0),
        "histograms": array("u4", 3),
        "keys": array("i8"),
        "filled": array("i4"),
        "leaves": array("i8", 2),
        ("reopen", "leaves"): array(NODE),
        "queues": queues,
        "opened": queues,
        "out": Trees(splits, leaf_values, array("i8"), array("i8", 2)),
        "cells": array("u4", 2),
        "counts": array("u4", 2),
        "counters": array("i4", 2),
        "ranks": array("i4", 2),
        "first_tree": 0,
        "rows_per_tree": 0,
    }


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_compiles_with_nothing_to_fuse(name):
    assert_compiles_with_nothing_to_fuse(name, KERNELS[name], example_arguments())
