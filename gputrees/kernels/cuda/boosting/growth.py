"""Creating nodes: the roots of a batch, and in each step the children of splittable nodes."""

import numpy as np
from numba import int32, int64

from gputrees.kernels.cuda.boosting.partition import pack_split
from gputrees.kernels.cuda.boosting.state import (
    FROM_ROWS,
    MAX_STEP_SPLITS,
    NOT_LISTED,
    NOT_NEEDED,
    STARTING,
    Nodes,
    RowState,
    Splits,
    SplitSearch,
    count_new_nodes,
    is_in_phase,
    items_of_warp,
    tree_of_block,
)
from gputrees.kernels.cuda.compiler import THREADS, Kernel, cuda, device_function, kernel
from gputrees.kernels.cuda.warp import (
    LANES,
    ballot,
    count_lanes,
    count_lower_lanes,
    lane_id,
    warp_id,
    warp_sum,
)
from gputrees.kernels.layout.arrays import Int32Array, RecordArray
from gputrees.kernels.layout.boosting import (
    CATEGORICAL_GAP,
    COUNT,
    GRADIENT,
    HESSIAN,
    BoostingContext,
    GradientSums,
)
from gputrees.kernels.rules.boosting.best_first import (
    count_earlier_splits,
    is_within_limit,
    start_order,
)
from gputrees.kernels.rules.boosting.nodes import (
    create_children,
    create_root,
    feature_of_rank,
    may_use_feature,
    node_may_split,
    quantized_params_of,
    sample_tree_features,
    smaller_side,
)
from gputrees.kernels.rules.split_key import NO_SPLIT


@Kernel
def create_roots(
    progress: RecordArray,
    boost: BoostingContext,
    rows: RowState,
    nodes: Nodes,
    splits: Splits,
    search: SplitSearch,
) -> None:
    """A block makes the root of a tree from `rows.root_sums[tree]`, and samples its features."""
    tree, n_columns = tree_of_block(), boost.newton.n_trees
    if not is_in_phase(progress[0], STARTING, tree, n_columns):
        return
    root = nodes.records[tree, 0]
    if cuda.threadIdx.x == 0:
        quantized = quantized_params_of(boost, rows.gradient_bounds, tree)
        sums = rows.root_sums[tree]
        number = progress[0].round * n_columns + progress[0].first_column + tree
        root_sums = GradientSums(sums[GRADIENT], sums[HESSIAN], sums[COUNT])
        create_root(boost, quantized, root, nodes.interaction_groups[tree, 0], number, root_sums)
        splits.packed[tree, 0], search.keys[tree, 0] = 0, NO_SPLIT
        start_order(nodes.orders[tree, 0], 0)
        if node_may_split(boost.forest.params, root):
            search.sources[tree, 0] = FROM_ROWS
        else:
            search.sources[tree, 0], rows.cursors[tree, 0] = NOT_NEEDED, NOT_LISTED
    cuda.syncthreads()
    ranks = range(cuda.threadIdx.x, boost.forest.params.n_features, THREADS)
    sample_tree_features(boost, root, ranks, search.in_tree[tree])


@Kernel
def sample_node_features(
    boost: BoostingContext, states: RecordArray, nodes: Nodes, search: SplitSearch
) -> None:
    """A warp sets `search.sampled[tree, new_node]`: the first features that the node may use."""
    tree, params = tree_of_block(), boost.forest.params
    for new_node in items_of_warp(count_new_nodes(states[tree])):
        if search.sources[tree, new_node] == NOT_NEEDED:
            continue
        index, n_allowed = states[tree].first_new + new_node, 0
        node, groups = nodes.records[tree, index], nodes.interaction_groups[tree, index]
        for first_rank in range(0, params.n_features, LANES):
            rank, feature, allowed = first_rank + lane_id(), 0, False
            if rank < params.n_features:
                feature = feature_of_rank(boost, node, rank)
                allowed = may_use_feature(boost, search.in_tree[tree], groups, feature)
            lanes = ballot(allowed)
            if rank < params.n_features:
                is_early = n_allowed + count_lower_lanes(lanes) < params.max_features
                search.sampled[tree, new_node, feature] = allowed and is_early
            n_allowed += count_lanes(lanes)


@Kernel
def rank_splits(max_leaves: int, states: RecordArray, nodes: Nodes) -> None:
    """A warp brings the rank in `nodes.orders[tree, node]` up to date with the new nodes."""
    tree = tree_of_block()
    state, records, orders = states[tree], nodes.records[tree], nodes.orders[tree]
    if count_new_nodes(state) == 0:
        return
    for index in items_of_warp(state.n_nodes):
        if is_within_limit(max_leaves, records[index], orders[index]):
            first_other = state.first_new if index < state.first_new else 0
            others = range(first_other + lane_id(), state.n_nodes, LANES)
            n_earlier = warp_sum(count_earlier_splits(records, orders, index, others))
            if lane_id() == 0:
                orders[index].rank += n_earlier


@device_function
def _count_lower_threads(condition: bool, warp_counts: Int32Array) -> int:
    """For how many of the block's threads before this one the condition holds."""
    lanes = ballot(condition)
    warp_counts[warp_id()] = count_lanes(lanes)
    cuda.syncthreads()
    in_lower_warps = warp_sum(int64(warp_counts[lane_id()]) if lane_id() < warp_id() else 0)
    return in_lower_warps + count_lower_lanes(lanes)


@kernel(threads=MAX_STEP_SPLITS, resident_blocks=1)
def split_nodes(
    boost: BoostingContext,
    rows: RowState,
    nodes: Nodes,
    splits: Splits,
    search: SplitSearch,
    n_histograms: int,
) -> None:
    """A block splits a tree's splittable nodes, as far as their children have room.

    It writes the children's `search.sources` and `rows.cursors`. `n_histograms` is half the pool.
    """
    tree, params = tree_of_block(), boost.forest.params
    state, records, orders = rows.states[tree], nodes.records[tree], nodes.orders[tree]
    n_nodes, first_new, last_half = state.n_nodes, state.first_new, state.first_histogram
    if not state.is_growing:
        state.first_new = n_nodes
        return
    warp_counts, stop = cuda.shared.array(LANES, np.int32), cuda.shared.array(1, np.int32)
    stop[0] = min(state.first_splittable + MAX_STEP_SPLITS, n_nodes)
    index = state.first_splittable + cuda.threadIdx.x
    is_splittable = index < n_nodes and is_within_limit(
        params.max_leaves, records[index], orders[index]
    )
    new_node = 2 * _count_lower_threads(is_splittable, warp_counts)
    if is_splittable:
        lacks_histograms = new_node >= n_histograms and records[index].depth + 1 < params.max_depth
        if lacks_histograms or n_nodes + new_node + 2 > records.size:
            cuda.atomic.min(stop, 0, index)
    cuda.syncthreads()

    is_split, is_searched = is_splittable and index < stop[0], False
    if is_split:
        parent, left = records[index], n_nodes + new_node
        quantized = quantized_params_of(boost, rows.gradient_bounds, tree)
        create_children(boost, quantized, records, nodes.interaction_groups[tree], index, left)
        splits.packed[tree, index] = pack_split(
            left, int64(parent.gap == CATEGORICAL_GAP), parent.key
        )
        larger = 1 - smaller_side(parent)
        # The pool has the parent's histogram only if the last step searched it.
        subtracts = index >= first_new and node_may_split(params, records[left + larger])
        for side in range(2):
            child, source, cursor = records[left + side], NOT_NEEDED, NOT_LISTED
            if subtracts and side == larger:
                source = last_half + index - first_new
            elif subtracts or node_may_split(params, child):
                source, cursor = FROM_ROWS, child.count
            is_searched = is_searched or source != NOT_NEEDED
            search.sources[tree, new_node + side] = source
            search.keys[tree, new_node + side] = NO_SPLIT
            rows.cursors[tree, new_node + side] = cursor
            splits.packed[tree, left + side] = 0
            start_order(orders[left + side], index)
    n_splits = cuda.syncthreads_count(int32(is_split))
    has_searches = cuda.syncthreads_or(int32(is_searched))
    if cuda.threadIdx.x == 0:
        state.n_nodes, state.first_new = n_nodes + 2 * n_splits, n_nodes
        state.is_growing = has_searches or stop[0] < n_nodes
        state.first_splittable, state.first_histogram = stop[0], n_histograms - last_half
