"""What the kernel that serves any task adds to `medium`: it ranks categories, adds up the scores of
several outputs, and knows Poisson deviance, monotonic bounds, gain ratio and multiway splits.

Each function that takes a `room` of None does what the plain kernels need.
"""

from typing import NamedTuple

from numba import int64, uint64

from gputrees.kernels.cuda.compiler import cuda, device_function
from gputrees.kernels.cuda.forest.partition import bin_at, node_stats
from gputrees.kernels.cuda.forest.splitter.bin_windows import (
    FeatureReader,
    Window,
    fill_tile,
    first_tile,
    next_tile,
)
from gputrees.kernels.cuda.forest.splitter.categorical import (
    Ranked,
    clear_tallies,
    rank_categories,
    tally_row,
)
from gputrees.kernels.cuda.forest.splitter.histogram import (
    HistogramLayout,
    accumulate,
    left_of,
    node_total,
    plan_output,
    plan_values,
    rows_left_of,
    score_cut,
    sum_left_of,
    weight_left_of,
)
from gputrees.kernels.cuda.forest.splitter.multiway import extreme_bins, try_multiway
from gputrees.kernels.cuda.warp import ALL_LANES, LANES, block_sum, lane_id, warp_id, warp_max
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN, CategoricalInfo
from gputrees.kernels.layout.forest import (
    POISSON,
    Arena,
    ForestContext,
    Node,
    NodeStats,
    TreeParams,
)
from gputrees.kernels.layout.trees import MULTIWAY
from gputrees.kernels.rules.categorical import MAX_RANK, may_rank, ordering_output
from gputrees.kernels.rules.criteria import FORBIDDEN, node_scale, poisson_score, quantize
from gputrees.kernels.rules.forest_nodes import row_in, search_stop, weight_in
from gputrees.kernels.rules.monotonic import (
    direction_at,
    keeps_order,
    record_bounds,
    side_values,
    value_scale,
)
from gputrees.kernels.rules.multiway import (
    NO_FEATURE,
    choose_by_ratio,
    continued_feature,
    forced_key,
    split_information,
)
from gputrees.kernels.rules.primitives import multiply_unfused, to_float32, to_float64
from gputrees.kernels.rules.random import feature_at
from gputrees.kernels.rules.split_key import (
    MISSING_RIGHT,
    NO_SPLIT,
    BinSplit,
    candidate_id,
    sides_allowed,
    split_key,
)


class GeneralScratch(NamedTuple):
    """A task's optional parts, empty where it has none, and each block's working memory."""

    categories: CategoricalInfo
    outputs: Array  # [row, output], even if there is one
    monotonic_cst: Array
    extremes: Array  # [block, output, low or high]
    feature_gains: Array  # [block, drawn feature]: for `choose_by_ratio`
    scores: Array  # [block, warp, side of the missing rows, candidate]
    tallies: Array  # [block, warp, code]
    ranks: Array  # [block, warp, code]


@device_function
def node_stats_of_outputs(room: GeneralScratch | None, arena: Arena, node: Node) -> NodeStats:
    """Several outputs are summarised as one of their widest range."""
    if room is None:
        return node_stats(arena, node, node.start, node.stop, None)
    stats, widest = NodeStats(0, 0.0, 0.0), 0.0
    for output in range(room.outputs.shape[1]):
        stats = node_stats(arena, node, node.start, node.stop, room.outputs[:, output])
        widest = max(widest, stats.high - stats.low)
        if cuda.threadIdx.x == 0:
            extremes = room.extremes[cuda.blockIdx.x, output]
            extremes[0], extremes[1] = stats.low, stats.high
    cuda.syncthreads()
    return stats if room.outputs.shape[1] == 1 else NodeStats(stats.weight, 0.0, widest)


@device_function
def _one_output(room: GeneralScratch, stats: NodeStats, output: int) -> NodeStats:
    extremes = room.extremes[cuda.blockIdx.x, output]
    return NodeStats(stats.weight, extremes[0], extremes[1])


@device_function
def _is_multiway(room: GeneralScratch, params: TreeParams, feature: int) -> bool:
    return params.multiway and room.categories.counts[feature] > 0


@device_function
def continue_multiway(
    room: GeneralScratch | None, context: ForestContext, arena: Arena, node: Node
) -> int:
    """The key of a forced split, if the node still holds several branches of a multiway one."""
    if room is None:
        return NO_SPLIT
    feature = continued_feature(arena, node)
    if feature == NO_FEATURE:
        return NO_SPLIT
    low_bin, high_bin = extreme_bins(context, arena, node, feature)
    return forced_key(context, node, feature, low_bin, high_bin)


@device_function
def _rank(
    room: GeneralScratch,
    context: ForestContext,
    arena: Arena,
    node: Node,
    stats: NodeStats,
    feature: int,
) -> int:
    """A warp fills its own ranks, if the feature can be ranked, and returns their number."""
    params, categories = context.params, room.categories
    if not may_rank(categories, node, feature):
        return 0
    tallies, output = room.tallies[cuda.blockIdx.x, warp_id()], ordering_output(params, node)
    own = _one_output(room, stats, output)
    clear_tallies(tallies, range(lane_id(), categories.counts[feature] + 1, LANES))
    cuda.syncwarp(ALL_LANES)
    for slot in range(node.start + lane_id(), node.stop, LANES):
        sample = arena.samples[node.depth & 1, slot]
        row = (sample, room.outputs[row_in(sample), output], bin_at(context, sample, feature))
        tally_row(params, node, own, row, tallies)
    cuda.syncwarp(ALL_LANES)
    return rank_categories(
        params, categories, node, feature, tallies, room.ranks[cuda.blockIdx.x, warp_id()]
    )


@device_function
def find_split_general(
    room: GeneralScratch,
    context: ForestContext,
    arena: Arena,
    drawn: tuple[Node, NodeStats, int],
    stride: int,
    cells: Array,
) -> int:
    """A warp finds the best key of the feature in a slot of a node, and notes its merit."""
    (node, stats, slot), params = drawn, context.params
    feature = feature_at(context, node, slot)
    n_ranks = _rank(room, context, arena, node, stats, feature)
    ranked = Ranked(room.categories, room.ranks[cuda.blockIdx.x, warp_id(), :n_ranks])
    source = FeatureReader(feature, ranked, room.outputs[:, 0])
    if _is_multiway(room, params, feature):
        planes = plan_output(params, node, stats, stats, stride)
        best, information = try_multiway(context, arena, node, (slot, source), planes, cells)
    else:
        best, left_weight = NO_SPLIT, 0
        n_bins = context.bin_edges.offsets[feature + 1] - context.bin_edges.offsets[feature]
        n_bins = MAX_RANK + 1 if n_ranks else n_bins
        first_bin, tile = first_tile(context, arena, node, source, stride)
        while first_bin < n_bins:
            window = (min(n_bins - first_bin + 1, tile), first_bin - 1)
            key, weight, beyond = _search_tile(
                room, context, arena, drawn, source, (window, stride), cells
            )
            best, left_weight = (key, weight) if key > best else (best, left_weight)
            first_bin = next_tile(context, window, n_bins, beyond)
        best, left_weight = warp_max(best), warp_max(left_weight * (best == warp_max(best)))
        information = 0
        if params.use_gain_ratio:
            information = split_information(left_weight, stats.weight, node_scale(params, stats))
    if lane_id() == 0:
        merit = room.feature_gains[cuda.blockIdx.x, slot - node.n_features_tried]
        merit[0], merit[1] = best, information
    return best


@device_function
def _search_tile(
    room: GeneralScratch,
    context: ForestContext,
    arena: Arena,
    drawn: tuple[Node, NodeStats, int],
    source: FeatureReader,
    tile: tuple[Window, int],
    cells: Array,
) -> tuple[int, int, int]:
    """This lane's best key, the weight on its left, and what `fill_tile` returns.

    The tile is filled for each output and, under monotonic bounds, once more for the values.
    """
    (node, stats, slot), (window, stride), params = drawn, tile, context.params
    n_rows, scores = node.stop - node.start, room.scores[cuda.blockIdx.x, warp_id()]
    # A node with fewer rows than cells lists them, in a spare plane, and tries only those.
    listed = cells[cells.size - stride :][: n_rows if n_rows < window[0] else 0]
    candidates = range(lane_id(), listed.size if listed.size else window[0] - 1, LANES)
    for index in candidates:
        scores[0, index] = scores[1, index] = 0.0
    planes, beyond = plan_values(params, node, stats, stride), 0
    is_bound = arena.bounds.size > 0 and room.monotonic_cst[source.feature] != 0
    for output in range(params.n_outputs + is_bound):
        for_bounds = output == params.n_outputs
        own = stats if for_bounds else _one_output(room, stats, output)
        if own.low == own.high:
            continue
        planes = plan_output(params, node, stats, own, stride)
        planes = plan_values(params, node, stats, stride) if for_bounds else planes
        column = FeatureReader(
            source.feature, source.ranked, room.outputs[:, 0 if for_bounds else output]
        )
        cuda.syncwarp(ALL_LANES)
        beyond = fill_tile(context, arena, node, column, planes, window, (cells, listed))
        accumulate(cells, planes, window[0])
        whole = (window[0] - 1, node_total(params, cells, planes, window[0] - 1))
        n_sides = 2 if weight_left_of(cells, planes, MISSING_BIN, 0) else 1
        for index in candidates:
            cell = int64(listed[uint64(index)]) if listed.size else index
            for side in range(n_sides):
                if not for_bounds:
                    scores[side, index] += _score(params, cells, planes, (cell, side), whole)
                elif not _in_order(
                    room,
                    arena,
                    (node, stats, source.feature),
                    cells,
                    planes,
                    (cell, side, whole[1]),
                ):
                    scores[side, index] = FORBIDDEN

    best, best_weight, missing_weight = NO_SPLIT, 0, weight_left_of(cells, planes, MISSING_BIN, 0)
    for index in candidates:
        cell = int64(listed[uint64(index)]) if listed.size else index
        weight = weight_left_of(cells, planes, cell, 0)
        # A cut at a value must leave values on both sides.
        if weight == stats.weight or (cell != MISSING_BIN and weight == missing_weight):
            continue
        for side in range(2 if missing_weight else 1):
            n_left, left = rows_left_of(cells, planes, cell, side), weight - side * missing_weight
            allowed = sides_allowed(params, n_left, n_rows, left, stats.weight)
            tag = candidate_id(
                params, slot, cell + window[1] if cell != MISSING_BIN else MISSING_BIN
            )
            score = scores[side, index]
            key = split_key(to_float32(score), tag + side * MISSING_RIGHT, allowed & (score >= 0.0))
            best, best_weight = (key, left) if key > best else (best, best_weight)
    cuda.syncwarp(ALL_LANES)
    return best, best_weight, beyond


@device_function
def _score(
    params: TreeParams,
    cells: Array,
    planes: HistogramLayout,
    bin_split: tuple[int, int],
    whole: tuple[int, int],
) -> float:
    if params.criterion != POISSON:
        return to_float64(score_cut(params.criterion, cells, planes, bin_split, whole)[0])
    weight = left_of(cells, planes, 0, bin_split[0], bin_split[1])
    left_sum = sum_left_of(cells, planes, bin_split[0], bin_split[1])
    floor = multiply_unfused(planes.low, planes.scale)
    return to_float64(poisson_score(weight, left_sum, planes.weight, whole[1], floor))


@device_function
def _in_order(
    room: GeneralScratch,
    arena: Arena,
    tested: tuple[Node, NodeStats, int],
    cells: Array,
    planes: HistogramLayout,
    bin_split: tuple[int, int, int],
) -> bool:
    """`bin_split` is a cell, the side of the missing rows, and the node's sum."""
    (node, stats, feature), (cell, side, total) = tested, bin_split
    weight = weight_left_of(cells, planes, cell, side)
    left_sum = sum_left_of(cells, planes, cell, side)
    direction = direction_at(room.monotonic_cst[feature], cell)
    return keeps_order(
        arena.bounds[node.start], direction, side_values(stats, weight, left_sum, total)
    )


@device_function
def conclude(room: GeneralScratch | None, params: TreeParams, node: Node, best: int) -> int:
    """The block's choice, once every warp has noted its features' merits."""
    if room is None:
        return best
    if params.use_gain_ratio:
        best = choose_by_ratio(
            room.feature_gains[cuda.blockIdx.x, : search_stop(params, node) - node.n_features_tried]
        )
        cuda.syncthreads()
    return best


@device_function
def ranks_to_cut(
    room: GeneralScratch | None,
    context: ForestContext,
    arena: Arena,
    node: Node,
    stats: NodeStats,
    bin_split: BinSplit,
) -> Ranked | None:
    """The ranks that the cut was found in. Every warp makes its own copy."""
    if room is None:
        return None
    n_ranks = (
        0
        if bin_split.bin_threshold == MAX_BIN
        else _rank(room, context, arena, node, stats, bin_split.feature)
    )
    return Ranked(room.categories, room.ranks[cuda.blockIdx.x, warp_id(), :n_ranks])


@device_function
def update_constraints(
    room: GeneralScratch | None,
    params: TreeParams,
    arena: Arena,
    split: tuple[Node, NodeStats, BinSplit],
    n_left: int,
) -> None:
    """A block flags a multiway split, and hands bounds to the children."""
    if room is None:
        return
    node, stats, bin_split = split
    if cuda.threadIdx.x == 0 and _is_multiway(room, params, bin_split.feature):
        arena.splits[node.start + n_left].feature_flags |= MULTIWAY
    if not arena.bounds.size:
        return
    samples, targets = arena.samples[~node.depth & 1], arena.targets[~node.depth & 1]
    scale, left_weight, left_sum, total = value_scale(stats), 0, 0, 0
    for slot in range(node.start + cuda.threadIdx.x, node.stop, cuda.blockDim.x):
        weight, is_left = weight_in(samples[slot]), slot < node.start + n_left
        amount = quantize(targets[slot], stats.low, scale) * weight
        left_weight = left_weight + weight * is_left
        left_sum = left_sum + amount * is_left
        total = total + amount
    values = side_values(stats, block_sum(left_weight), block_sum(left_sum), block_sum(total))
    if cuda.threadIdx.x == 0:
        record_bounds(arena.bounds, node, n_left, room.monotonic_cst[bin_split.feature], values)
