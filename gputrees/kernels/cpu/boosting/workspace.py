"""The memory in which a group of threads grows trees.

Every step of a tree is divided into *parts*, one for each thread. A part has some of the rows,
which it partitions and adds to histograms, and a range of the bundles, which it searches. The parts
take blocks of rows in turn, so that in a sorted table too each has rows of every node.
"""

from typing import NamedTuple

import numpy as np

from gputrees.kernels.cpu.boosting.barrier import Barrier, new_barrier
from gputrees.kernels.cpu.boosting.feature_bins import FeatureScratch, new_feature_scratch
from gputrees.kernels.cpu.boosting.feature_bundles import NARROW_BINS, FeatureBundles
from gputrees.kernels.cpu.boosting.packing import Packing, choose_packing
from gputrees.kernels.cpu.boosting.unsampled_rows import NO_VALUES, RawValues
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.layout.arrays import (
    BoolArray,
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
    LOSS_BLOCK,
    BoostingContext,
    GrowingTree,
    LossInputs,
    count_reachable_leaves,
    new_growing_tree,
)
from gputrees.kernels.layout.trees import SPLIT

# The steps.
SCORE_ROWS, COMPUTE_GRADIENTS, START_ROOT, PARTITION, FIND_SPLITS, UPDATE_SCORES = range(6)
NO_NODE = -1
SMALLER, LARGER = range(2)  # of two siblings

# What the leader asks of every part.
COMMAND = np.dtype(
    [
        ("step", "i8"),
        ("tree_number", "i8"),  # among all the trees of the model
        ("parent", "i8"),  # the node to partition; NO_NODE if only the root's histogram is due
        ("smaller", "i8"),  # its children, to search; or the root and NO_NODE
        ("larger", "i8"),
        ("builds_by_rows", "i8"),  # whether parts build from their rows, or for their bundles
        ("n_nodes", "i8"),
        ("scored_round", "i8"),  # its place in `loss_sums`; negative before the first
        ("scoring_task", "i8"),  # which of the `n_scoring` that divide the rows
        ("n_scoring", "i8"),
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

LEAST_PARALLEL_ROWS = 1500  # fewer do not repay waking the workers
_BUNDLE_OVERHEAD = 60  # searching a bundle costs as much as this many more bins
_LEAST_BLOCK_ROWS, _ENOUGH_BLOCKS = 1024, 16  # of a part


class Workspace(NamedTuple):
    """What the threads of one group share."""

    barrier: Barrier
    command: RecordArray  # [1] of COMMAND
    block_rows: int
    first_positions: Int64Array  # [part], and the total: where its rows start in `rows`
    least_rows_to_divide: int  # a smaller node's histogram is divided by bundles
    first_bundles: Int64Array  # [part], and the total
    search_order: Int64Array  # each part's bundles, from the most bins to the fewest
    may_bound: BoolArray  # [bundle]: whether `gain_bounds` can read it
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
    bounded: Int64Array  # [part, position]: the features of a node that have a bound
    gain_bounds: Float64Array  # [part, position]
    lane_starts: Int64Array  # [part, lane]: where the bins of a feature being bounded start
    lane_bins: Int64Array  # [part, lane]: and how many it has
    raw_splits: RecordArray  # [part, 0] of SPLIT: what the unsampled rows are being tested by
    scratch: FeatureScratch


class RoundContext(NamedTuple):
    """Everything that a step reads or writes."""

    boost: BoostingContext
    scores: LossInputs
    bundles: FeatureBundles
    packing: Packing
    workspace: Workspace
    tree: GrowingTree
    updates_scores: bool = False  # whether growth ends by adding the leaves to the raw scores
    values: RawValues = NO_VALUES  # for that, unless every row is in every tree
    loss_sums: Float64Array = np.empty((0, 0, 0))  # [round, block, lane], if they are wanted
    # [tree of the round, row]. If not empty, it gets the leaves' nodes, and no score changes.
    leaf_nodes: Int64Array = np.empty((0, 0), np.int64)


def new_round_context(
    boost: BoostingContext,
    scores: LossInputs,
    bundles: FeatureBundles,
    n_parts: int,
    stop: UInt8Array,
) -> RoundContext:
    """Allocate for the largest tree that the limits allow. Workers leave at `stop`."""
    params, n_rows = boost.forest.params, scores.n_rows
    packing = choose_packing(n_rows, boost.newton.hessian_bits)
    most_leaves = max(count_reachable_leaves(n_rows, params.min_samples_leaf, params.max_depth), 1)
    n_nodes = 2 * (params.max_leaves or most_leaves)
    tree = new_growing_tree(boost, n_nodes)
    # Without a limit on leaves the smaller child is split first, so few nodes wait.
    n_histograms = (params.max_leaves or n_rows.bit_length()) + 2
    histogram_shape = (packing.histogram_planes, 2 * int(bundles.first_bins[-1]))
    most_bins = _whole_lines(max(int(bundles.n_bins.max()), NARROW_BINS) + 2 * WIDTH)
    pairs = new_pairs(packing, n_rows)
    block_rows, first_positions = _divide_rows(n_rows, n_parts)
    first_bundles = _balance_bundles(bundles, n_parts)
    part_of_bundle = np.arange(n_parts).repeat(np.diff(first_bundles))
    may_bound = _may_bound(boost, bundles, packing)
    bounded_shape = (n_parts, _whole_lines(int(may_bound.sum())))
    workspace = Workspace(
        barrier=new_barrier(n_parts, stop),
        command=aligned(1, COMMAND),
        block_rows=block_rows,
        first_positions=first_positions,
        least_rows_to_divide=_least_rows_to_divide(bundles, n_rows),
        first_bundles=first_bundles,
        search_order=np.lexsort([-bundles.n_bins, part_of_bundle]),
        may_bound=may_bound,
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
        best_bitsets=aligned((n_parts, 8, tree.category_bitsets.shape[1]), np.int64),
        bounded=aligned(bounded_shape, np.int64),
        gain_bounds=aligned(bounded_shape, np.float64),
        lane_starts=aligned((n_parts, WIDTH), np.int64),
        lane_bins=aligned((n_parts, WIDTH), np.int64),
        raw_splits=aligned((n_parts, 8), SPLIT),
        scratch=new_feature_scratch(n_parts, packing.histogram_planes, most_bins),
    )
    return RoundContext(boost, scores, bundles, packing, workspace, tree)


def new_pairs(packing: Packing, n_rows: int, *leading: int) -> Int64Array:
    """Room for the rows' gradient pairs, [..., plane, 2 * row], padded to whole vectors."""
    return aligned((*leading, packing.row_planes, 2 * (n_rows + WIDTH)), np.int64)


def _whole_lines(count: int) -> int:
    """At least `count`: so many elements of any size fill whole cache lines."""
    return 64 * ceil_div(count, 64)


def _divide_rows(n_rows: int, n_parts: int) -> tuple[int, Int64Array]:
    """The rows of a block, and how many rows the earlier parts have at each part."""
    n_turns = min(max(n_rows // (n_parts * _LEAST_BLOCK_ROWS), 1), _ENOUGH_BLOCKS)
    block_rows = min(WIDTH * ceil_div(n_rows, WIDTH * n_parts * n_turns), LOSS_BLOCK)
    n_whole_turns, n_left_over = divmod(n_rows, n_parts * block_rows)
    starts = np.arange(n_parts + 1) * block_rows
    return block_rows, starts * n_whole_turns + np.minimum(starts, n_left_over)


def _least_rows_to_divide(bundles: FeatureBundles, n_rows: int) -> int:
    """Dividing by rows costs every part a whole histogram; by bundles, a visit to every row."""
    visits_per_row = max(len(bundles.sparse_bins.entries) // n_rows, 1)
    n_bins = int(bundles.n_bins[: bundles.first_rare].sum())
    return max(n_bins // (2 * visits_per_row), LEAST_PARALLEL_ROWS)


def _may_bound(boost: BoostingContext, bundles: FeatureBundles, packing: Packing) -> BoolArray:
    """Those that are one feature of few bins, which are split in their own order."""
    is_single = np.diff(bundles.first_features) == 1
    is_ordered = boost.categories.counts[bundles.features[bundles.first_features[:-1]]] <= 2
    sizes = np.diff(bundles.first_bins)
    is_narrow = (sizes > 0) & (sizes <= NARROW_BINS)  # a rare feature has no bins in a histogram
    # `bound_gains` may read NARROW_BINS of any feature, which must not pass the histogram's end.
    has_room = bundles.first_bins[:-1] + NARROW_BINS <= bundles.first_bins[-1]
    return is_single & is_ordered & is_narrow & has_room & (packing.histogram_planes == 1)


def _balance_bundles(bundles: FeatureBundles, n_parts: int) -> Int64Array:
    """Where each part's bundles start, so that all take about as long to search."""
    costs = (bundles.n_bins + _BUNDLE_OVERHEAD) * (1 + np.diff(bundles.first_features))
    running = np.cumsum(np.append(0, costs))
    return abs(running - np.linspace(0, running[-1], n_parts + 1)[:, None]).argmin(axis=1)
