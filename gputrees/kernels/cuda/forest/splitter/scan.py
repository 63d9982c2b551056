"""A warp finds the best split in a complete histogram."""

from typing import NamedTuple

from numba import float32, int32, int64, uint32, uint64

from gputrees.kernels.cuda.compiler import cuda, device_function
from gputrees.kernels.cuda.forest.node_stats import OpenNode, output_stats
from gputrees.kernels.cuda.forest.queues import Queues
from gputrees.kernels.cuda.forest.splitter.histogram import bin_of
from gputrees.kernels.cuda.forest.splitter.histogram_layout import (
    RUN,
    BlockHistogram,
    Memory,
    PlaneCounts,
    counts_rows,
)
from gputrees.kernels.cuda.forest.splitter.scoring import (
    SplitSums,
    has_class_terms,
    is_allowed,
    key_of,
    score_of,
    sums_without_terms,
)
from gputrees.kernels.cuda.warp import (
    ALL_LANES,
    LANES,
    from_lane,
    inclusive_sum,
    lane_id,
    warp_max,
    warp_min,
    warp_sum,
)
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN
from gputrees.kernels.layout.forest import Arena, ForestContext, TreeParams
from gputrees.kernels.rules.criteria import FORBIDDEN, class_term, entropy_of, node_scale
from gputrees.kernels.rules.multiway import Branches, add_branch, multiway_key, split_information
from gputrees.kernels.rules.primitives import to_float32, to_float64

_BEFORE_ALL = -1  # in place of a cell


class Scan(NamedTuple):
    """One of a node's features, with its histogram."""

    parent: OpenNode
    feature_rank: int
    feature: int
    planes: PlaneCounts
    histogram: BlockHistogram
    memory: Memory


@device_function
def best_split(context: ForestContext, arena: Arena, queues: Queues, scan: Scan) -> tuple[int, int]:
    """This lane's best key and, for gain ratio, its information. It overwrites the histogram."""
    params, planes, histogram = context.params, scan.planes, scan.histogram
    _accumulate(scan.memory.words, histogram.weights, planes.n_weights * histogram.n_cells)
    if not params.n_classes:
        _accumulate(scan.memory.wide_words, histogram.sums, planes.n_sums * histogram.n_cells)
    cuda.syncwarp(ALL_LANES)
    scale = node_scale(params, scan.parent.stats)
    missing = _split_sums(params, scan, scale, 0, _BEFORE_ALL, MISSING_BIN)
    if params.multiway and context.categories.counts[scan.feature]:
        return _try_multiway(params, scan, scale, missing.node_terms)
    key, left_weight = _try_thresholds(context, arena, queues, scan, missing, False)
    if missing.left_weight:
        other_key, other_weight = _try_thresholds(context, arena, queues, scan, missing, True)
        if other_key > key:
            key, left_weight = other_key, other_weight
    if not params.use_gain_ratio:
        return key, 0
    return key, split_information(left_weight, scan.parent.stats.weight, scale)


@device_function
def _accumulate(values: Array, start: int, length: int) -> None:
    """Turn all the planes into one running sum, which may wrap round. Only differences are used."""
    number, stop = values.dtype.type, int32(start + length)
    before, run = number(0), cuda.local.array(RUN, values.dtype)
    while start < stop:
        first, total = uint32(start + lane_id() * RUN), number(0)
        if first < uint32(stop):
            for step in range(RUN):
                run[step] = total = number(total + values[first + step])
        after = number(before + inclusive_sum(total))
        if first < uint32(stop):
            for step in range(RUN):
                values[first + step] = number(after - total) + run[step]
        start, before = int32(start + LANES * RUN), from_lane(after, LANES - 1)


@device_function
def _between(values: Array, plane: int, after: int, cell: int) -> int:
    """The sum of the cells above `after` and up to `cell`, in the plane that starts at `plane`."""
    return values[uint64(plane + cell)] - values[uint64(plane + after)]


@device_function
def _split_sums(
    params: TreeParams, scan: Scan, scale: float, output: int, after: int, cell: int
) -> SplitSums:
    """The sums for a left side of the cells above `after` and up to `cell`."""
    (words, wide_words), planes, histogram = scan.memory, scan.planes, scan.histogram
    n_cells, n_left = histogram.n_cells, 0
    if counts_rows(params):
        plane = histogram.weights + (planes.n_weights - 1) * n_cells
        n_left = int64(uint32(_between(words, plane, after, cell)))
    if not params.n_classes:
        left_weight = int64(uint32(_between(words, histogram.weights, after, cell)))
        plane = histogram.sums + output * n_cells
        total = _between(wide_words, plane, _BEFORE_ALL, n_cells - 1)
        return sums_without_terms(
            n_left, left_weight, _between(wide_words, plane, after, cell), total
        )
    plane = int32(histogram.weights + output * planes.n_classes * n_cells)
    if not has_class_terms(params):
        left = int64(uint32(_between(words, plane + n_cells, after, cell)))
        total = int64(uint32(_between(words, plane + n_cells, _BEFORE_ALL, n_cells - 1)))
        left_weight = int64(uint32(_between(words, plane, after, cell) + left))
        return sums_without_terms(n_left, left_weight, left, total)
    remaining, before = int32(planes.n_classes), words[uint32(plane - 1)]
    left_weight = left = total = left_terms = right_terms = node_terms = 0
    while remaining:
        next_plane = int32(plane + n_cells)
        through = words[uint32(next_plane - 1)]
        left = int64(uint32(words[uint32(plane + cell)] - words[uint32(plane + after)]))
        total = int64(uint32(through - before))
        left_terms += class_term(params.criterion, left, scale)
        right_terms += class_term(params.criterion, int64(uint32(total - left)), scale)
        node_terms += class_term(params.criterion, total, scale)
        left_weight, remaining = int64(uint32(left_weight + left)), int32(remaining - 1)
        plane, before = next_plane, through
    return SplitSums(n_left, left_weight, left, total, left_terms, right_terms, node_terms)


@device_function
def _try_thresholds(
    context: ForestContext,
    arena: Arena,
    queues: Queues,
    scan: Scan,
    missing: SplitSums,
    missing_right: bool,
) -> tuple[int, int]:
    """This lane's best key with the missing values on one side, and the weight on its left.

    Of equal scores a lane keeps its first, whose key is the greatest. An empty cell repeats an
    earlier split, and so loses the tie.
    """
    params, parent, histogram = context.params, scan.parent, scan.histogram
    scale, after = node_scale(params, parent.stats), MISSING_BIN if missing_right else _BEFORE_ALL
    cell, best_cell, best_score, best_weight = int32(lane_id()), int32(0), float32(FORBIDDEN), 0
    while cell < int32(histogram.n_cells - 1):
        sums = _split_sums(params, scan, scale, 0, after, cell)
        if params.n_outputs == 1:
            score = score_of(params, parent.stats, scale, sums, missing.node_terms)
        else:
            score = _score_outputs(params, queues, scan, scale, after, cell)
        allowed = is_allowed(context, arena, parent, scan.feature, cell, sums)
        # Only the split after cell 0 may set the missing values apart. Others that do so could
        # win by rounding, or meet a constraint that it does not.
        if missing_right:
            allowed &= sums.left_weight + missing.left_weight != parent.stats.weight
        elif context.monotonic_cst.size and cell != MISSING_BIN:
            allowed &= sums.left_weight != missing.left_weight
        if allowed & (score > best_score):
            best_cell, best_score, best_weight = cell, score, sums.left_weight
        cell = int32(cell + LANES)
    threshold = bin_of(params, histogram, scan.memory.words, best_cell)
    return key_of(params, best_score, scan.feature_rank, threshold, missing_right), best_weight


@device_function
def _score_outputs(
    params: TreeParams, queues: Queues, scan: Scan, scale: float, after: int, cell: int
) -> float:
    """The sum of the scores of the outputs that vary, in their order."""
    total = 0.0
    for output in range(params.n_outputs):
        stats = output_stats(queues, scan.parent.entry, output)
        if stats.low < stats.high:
            sums = _split_sums(params, scan, scale, output, after, cell)
            total += to_float64(score_of(params, stats, scale, sums, sums.node_terms))
    return to_float32(total)


@device_function
def _try_multiway(params: TreeParams, scan: Scan, scale: float, node_terms: int) -> tuple[int, int]:
    """The key and the information of a split with a branch for each occupied cell."""
    branches, low_bin, high_bin = Branches(0, 0, 0), MAX_BIN, MISSING_BIN
    for cell in range(lane_id(), scan.histogram.n_cells, LANES):
        sums = _split_sums(params, scan, scale, 0, cell - 1, cell)
        if sums.n_left:
            weight, terms = sums.left_weight, sums.left_terms
            branches = add_branch(params, branches, sums.n_left, weight, terms, scale)
            bin_index = bin_of(params, scan.histogram, scan.memory.words, cell)
            low_bin, high_bin = min(low_bin, bin_index), max(high_bin, bin_index)
    branches = Branches(
        warp_sum(branches.entropy), warp_sum(branches.terms), warp_sum(branches.n_large)
    )
    low_bin, high_bin, weight = warp_min(low_bin), warp_max(high_bin), scan.parent.stats.weight
    entropy = entropy_of(weight, node_terms, scale)
    key = multiway_key(params, scan.feature_rank, low_bin, high_bin, entropy, branches)
    return key, entropy_of(weight, branches.terms, scale)
