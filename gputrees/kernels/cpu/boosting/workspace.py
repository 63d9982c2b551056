"""The memory in which a group of threads grows trees.

Every step of a tree is divided into *parts*, one for each thread. A part has a range of the rows,
which it partitions and adds to histograms, and a range of the bundles, which it searches.
"""

from typing import NamedTuple

import numpy as np

from gputrees.kernels.cpu.boosting.barrier import Barrier, new_barrier
from gputrees.kernels.cpu.boosting.feature_bundles import NARROW_BINS, FeatureBundles
from gputrees.kernels.cpu.boosting.packing import Packing, choose_packing
from gputrees.kernels.cpu.boosting.split_search import SearchScratch, new_search_scratch
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.layout.arrays import (
    Float64Array,
    Histogram,
    Int64Array,
    RecordArray,
    RowIndices,
    UInt8Array,
    ceil_div,
)
from gputrees.kernels.layout.boosting import (
    BOOSTING_NODE,
    BoostingContext,
    GrowingTree,
    LossInputs,
    new_growing_tree,
)

COMPUTE_GRADIENTS, START_ROOT, PARTITION, FIND_SPLITS, UPDATE_SCORES = range(5)  # the steps
NO_NODE = -1
SMALLER, LARGER = range(2)  # of two siblings
START, STOP = range(2)  # of a range of rows

# What the leader asks of every part.
COMMAND = np.dtype(
    [
        ("step", "i8"),
        ("tree_number", "i8"),  # among all the trees of the model
        ("parent", "i8"),  # the node to partition
        ("smaller", "i8"),  # its children, to search; or the root and NO_NODE
        ("larger", "i8"),
        ("builds_by_rows", "i8"),  # whether parts build from their rows, or for their bundles
        ("n_nodes", "i8"),
    ]
)

# What a part found in its rows. The padding gives each part a cache line.
PART_TOTALS = np.dtype(
    [
        ("largest_gradient", "f8"),
        ("largest_hessian", "f8"),
        ("gradient", "i8"),
        ("hessian", "i8"),
        ("count", "i8"),
        ("padding", "i8", 3),
    ]
)

_BUNDLE_OVERHEAD = 60  # searching a bundle costs as much as this many more bins


class Workspace(NamedTuple):
    """What the threads of one group share."""

    barrier: Barrier
    command: RecordArray  # [1] of COMMAND
    first_rows: Int64Array  # [part], and the total
    first_bundles: Int64Array  # [part], and the total
    totals: RecordArray  # [part] of PART_TOTALS
    pairs: Int64Array  # [plane, 2 * row]: quantized gradients and hessians
    derivatives: Float64Array  # the same before quantizing, in the memory of the first plane
    rows: RowIndices  # [position]: partitioning moves a node's rows from one half to the other
    row_ranges: Int64Array  # [part, node, START or STOP]: positions in `rows`
    goes_left: UInt8Array  # [bin]: of the bundle that the parent is split on
    histograms: Histogram  # [histogram id, plane, 2 * bin]
    histogram_ids: Int64Array  # [node]
    free_histogram_ids: Int64Array  # a stack
    part_histograms: Histogram  # [part - 1, plane, 2 * bin]: the first part uses the node's
    splittable_nodes: Int64Array  # the leaves that have a split
    best_splits: RecordArray  # [part, SMALLER or LARGER] of BOOSTING_NODE: among the part's bundles
    best_bitsets: Int64Array  # [part, SMALLER or LARGER, word]
    scratch: SearchScratch


class RoundContext(NamedTuple):
    """Everything that a step reads or writes."""

    boost: BoostingContext
    scores: LossInputs
    bundles: FeatureBundles
    packing: Packing
    workspace: Workspace
    tree: GrowingTree
    updates_scores: bool  # whether growth ends by adding the leaves to the raw scores


def new_round_context(
    boost: BoostingContext,
    scores: LossInputs,
    bundles: FeatureBundles,
    updates_scores: bool,
    n_parts: int,
    stop: UInt8Array,
) -> RoundContext:
    """Allocate for the largest tree that the limits allow. Idle workers watch `stop`."""
    params, n_rows = boost.forest.params, scores.n_rows
    packing = choose_packing(n_rows, boost.newton.hessian_bits)
    most_leaves = max(min(n_rows // params.min_samples_leaf, 1 << min(params.max_depth, 31)), 1)
    n_nodes = 2 * (params.max_leaves or most_leaves)
    tree = new_growing_tree(boost, n_nodes)
    # Without a limit on leaves the smaller child is split first, so few nodes wait.
    n_histograms = (params.max_leaves or n_rows.bit_length()) + 2
    histogram_shape = (packing.histogram_planes, 2 * int(bundles.first_bins[-1]))
    most_bins = max(int(bundles.n_bins.max()), NARROW_BINS) + 2 * WIDTH
    pairs = new_pairs(packing, n_rows)
    rows_per_part = WIDTH * ceil_div(n_rows, WIDTH * n_parts)
    workspace = Workspace(
        barrier=new_barrier(n_parts, stop),
        command=aligned(1, COMMAND),
        first_rows=np.minimum(np.arange(n_parts + 1) * rows_per_part, n_rows),
        first_bundles=_balance_bundles(bundles, n_parts),
        totals=aligned(n_parts, PART_TOTALS, zeroed=True),
        pairs=pairs,
        derivatives=pairs[0].view(np.float64),
        rows=aligned(2 * n_rows, np.uint32),
        row_ranges=aligned((n_parts, n_nodes, 2), np.int64),
        goes_left=aligned(most_bins, np.uint8),
        histograms=aligned((n_histograms, *histogram_shape), np.int64),
        histogram_ids=np.empty(n_nodes, np.int64),
        free_histogram_ids=np.empty(n_histograms, np.int64),
        part_histograms=aligned((n_parts - 1, *histogram_shape), np.int64),
        splittable_nodes=np.empty(n_histograms, np.int64),
        best_splits=aligned((n_parts, 8), BOOSTING_NODE),  # eight fill whole cache lines
        best_bitsets=aligned((n_parts, 2, tree.category_bitsets.shape[1]), np.int64),
        scratch=new_search_scratch(n_parts, packing.histogram_planes, most_bins),
    )
    return RoundContext(boost, scores, bundles, packing, workspace, tree, updates_scores)


def new_pairs(packing: Packing, n_rows: int, *leading: int) -> Int64Array:
    """Room for the rows' gradient pairs, [..., plane, 2 * row], padded to whole vectors."""
    return aligned((*leading, packing.row_planes, 2 * (n_rows + WIDTH)), np.int64)


def _balance_bundles(bundles: FeatureBundles, n_parts: int) -> Int64Array:
    """Where each part's bundles start, so that all take about as long to search."""
    costs = (bundles.n_bins + _BUNDLE_OVERHEAD) * (1 + np.diff(bundles.first_features))
    running = np.cumsum(np.append(0, costs))
    return abs(running - np.linspace(0, running[-1], n_parts + 1)[:, None]).argmin(axis=1)
