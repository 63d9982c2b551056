"""The search that serves any tree: a sorted scan that adds up the scores of every output.

It takes what the packed searches cannot: Poisson and absolute error, monotonic constraints, gain
ratio, multiway splits, and several outputs of many classes.
"""

from numba import int64, uint64

from gputrees.kernels.cpu.forest.multioutput import one_output
from gputrees.kernels.cpu.forest.node_rows import NodeContext, NodeRows
from gputrees.kernels.cpu.forest.scratch import BINS, LEFT, Scratch
from gputrees.kernels.cpu.forest.splitter.absolute_error import (
    LEFT_SIDE,
    RIGHT_SIDE,
    measure_sides,
    sort_by_target,
)
from gputrees.kernels.cpu.forest.splitter.constraints import reject_nonmonotonic
from gputrees.kernels.cpu.forest.splitter.result import SearchResult, bit_if_constant
from gputrees.kernels.cpu.forest.splitter.sorted_scan import (
    SplitCandidates,
    add_class_scores,
    add_scores,
    best_split,
    count_missing_sides,
    list_candidates,
    rows_left,
    sort_rows,
    sum_targets,
)
from gputrees.kernels.cpu.forest.workspace import ForestWorkspace, GeneralScratch
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import Int64Array, UInt32Array
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN
from gputrees.kernels.layout.forest import (
    ABSOLUTE,
    ENTROPY,
    POISSON,
    VARIANCE,
    Arena,
    ForestContext,
    NodeStats,
    TreeParams,
)
from gputrees.kernels.rules.criteria import (
    class_term,
    entropy_of,
    node_scale,
    poisson_score,
    variance_score,
)
from gputrees.kernels.rules.forest_nodes import weight_in
from gputrees.kernels.rules.multiway import (
    BEST_KEY,
    SPLIT_INFORMATION,
    Branches,
    add_branch,
    multiway_key,
    split_information,
)
from gputrees.kernels.rules.primitives import to_float, to_float32, to_int64
from gputrees.kernels.rules.split_key import NO_SPLIT, BinSplit, decode_split


@inline_function
def prepare_general(
    params: TreeParams, scratch: Scratch, general: GeneralScratch, rows: NodeRows, stats: NodeStats
) -> None:
    """Do the work that all the features of a node have in common."""
    if params.use_gain_ratio:
        for index in range(params.max_features):
            general.feature_gains[index, BEST_KEY] = NO_SPLIT
    if params.criterion == ABSOLUTE:
        scale = node_scale(params, stats)
        for output in range(params.n_outputs):
            output_rows, output_stats = one_output(scratch.outputs, rows, stats, output)
            sort_by_target(output_rows, output_stats.low, scale, general.by_target[output])


@noinline_function
def find_split_general(
    context: ForestContext,
    arena: Arena,
    workspace: ForestWorkspace,
    current: NodeContext,
    feature_range: range,
) -> SearchResult:
    """The best split by gain among `scratch.features[feature_range]`. It fills `feature_gains`."""
    scratch, general = workspace.scratch, workspace.general
    best, constant_features = NO_SPLIT, 0
    for index in feature_range:
        if scratch.stop[0]:
            break
        feature, rank = scratch.features[index], scratch.feature_ranks[index]
        n_nonempty = sort_rows(context, workspace, current, index)
        constant_features |= bit_if_constant(feature, n_nonempty == 1)
        if n_nonempty == 1:
            continue
        if general.is_multiway[feature]:
            key, information = _try_multiway(context.params, scratch, current, rank, n_nonempty)
        else:
            key, information = _try_binary(context, arena, workspace, current, index, n_nonempty)
        gains = general.feature_gains[rank - current.node.n_features_tried]
        gains[BEST_KEY], gains[SPLIT_INFORMATION] = key, information
        best = max(best, key)
    return SearchResult(best, constant_features)


@inline_function
def _try_binary(
    context: ForestContext,
    arena: Arena,
    workspace: ForestWorkspace,
    current: NodeContext,
    index: int,
    n_nonempty: int,
) -> tuple[int, int]:
    """A sorted feature's best key and, for gain ratio, that split's information."""
    (node, rows, stats), params = current, context.params
    scratch, general = workspace.scratch, workspace.general
    feature, best, information = scratch.features[index], NO_SPLIT, 0
    for missing_right in range(count_missing_sides(scratch, n_nonempty)):
        candidates = list_candidates(scratch, rows, n_nonempty, missing_right)
        _score_outputs(params, scratch, general, current, candidates)
        if arena.bounds.size and context.monotonic_cst[feature]:
            bounds, direction = arena.bounds[node.start], context.monotonic_cst[feature]
            reject_nonmonotonic(params, scratch, general, current, candidates, bounds, direction)
        key = best_split(params, candidates, scratch.feature_ranks[index])
        if key > best and params.use_gain_ratio:
            left_weight = _left_weight(candidates, decode_split(context, node, key))
            information = split_information(left_weight, stats.weight, node_scale(params, stats))
        best = max(best, key)
    return best, information


@inline_function
def _score_outputs(
    params: TreeParams,
    scratch: Scratch,
    general: GeneralScratch,
    current: NodeContext,
    candidates: SplitCandidates,
) -> None:
    criterion, scale = params.criterion, node_scale(params, current.stats)
    for output in range(params.n_outputs):
        rows, stats = one_output(scratch.outputs, current.rows, current.stats, output)
        if stats.low == stats.high:
            continue
        if criterion == ABSOLUTE:
            _add_absolute_scores(candidates, output, general)
        elif criterion in (VARIANCE, POISSON):
            _add_mean_scores(criterion, scale, rows, stats, candidates, scratch.prefix_sums[LEFT])
        else:
            add_class_scores(criterion, scale, rows, candidates, scratch)


@inline_function
def _add_mean_scores(
    criterion: int,
    scale: float,
    rows: NodeRows,
    stats: NodeStats,
    candidates: SplitCandidates,
    left_sums: Int64Array,
) -> None:
    total = sum_targets(rows, candidates, stats.low, scale, left_sums)
    for start in range(0, candidates.n_candidates, WIDTH):
        n_left = rows_left(candidates, start)
        left_weight = vector.gather(candidates.left_weights, 0, n_left)
        left_sum = vector.gather(left_sums, 0, n_left)
        if criterion == POISSON:
            scores = poisson_score(left_weight, left_sum, stats.weight, total, stats.low * scale)
        else:
            scores = variance_score(left_weight, left_sum, stats.weight, total)
        add_scores(candidates, start, scores)


@inline_function
def _add_absolute_scores(candidates: SplitCandidates, output: int, general: GeneralScratch) -> None:
    n_rows = candidates.n_rows
    measure_sides(candidates.positions, n_rows, output, general)
    left, right = general.errors[LEFT_SIDE], general.errors[RIGHT_SIDE]
    for start in range(0, candidates.n_candidates, WIDTH):
        n_left = rows_left(candidates, start)
        after = vector.gather(left, 0, n_left) + vector.gather(right, 0, n_rows - n_left)
        add_scores(candidates, start, to_float32(to_float(left[n_rows] - after)))


@inline_function
def _left_weight(candidates: SplitCandidates, bin_split: BinSplit) -> int:
    """The weight on the left of a candidate, as it was scored."""
    threshold = MISSING_BIN if bin_split.bin_threshold == MAX_BIN else bin_split.bin_threshold
    index = 0
    while candidates.bin_thresholds[index] != threshold:
        index += 1
    return candidates.left_weights[candidates.ends[index] - candidates.n_missing_right]


@inline_function
def _try_multiway(
    params: TreeParams, scratch: Scratch, current: NodeContext, feature_rank: int, n_nonempty: int
) -> tuple[int, int]:
    """The key and the split information of a branch for each bin of a sorted feature."""
    (_, rows, stats), positions = current, scratch.sorted_positions
    scale, class_weights = node_scale(params, stats), scratch.class_weights
    branches, start = Branches(0, 0, 0), 0
    for index in range(n_nonempty):
        stop = int64(scratch.bin_ends[index])
        weight, terms = _entropy_terms(rows, positions[start:stop], scale, class_weights)
        branches, start = add_branch(params, branches, stop - start, weight, terms, scale), stop
    weight, terms = _entropy_terms(rows, positions[: rows.n_rows], scale, class_weights)
    bins, entropy = scratch.nonempty_bins[BINS], entropy_of(weight, terms, scale)
    low_bin, high_bin = int64(bins[0]), int64(bins[n_nonempty - 1])
    key = multiway_key(params, feature_rank, low_bin, high_bin, entropy, branches)
    return key, entropy_of(weight, branches.terms, scale)


@inline_function
def _entropy_terms(
    rows: NodeRows, positions: UInt32Array, scale: float, class_weights: Int64Array
) -> tuple[int, int]:
    """The weight of the rows at `positions`, and the sum of their classes' terms."""
    weight = terms = 0
    for position in positions:
        class_weights[to_int64(rows.targets[position])] += weight_in(rows.samples[position])
    for position in positions:
        label = uint64(to_int64(rows.targets[position]))
        if class_weights[label]:
            weight = weight + class_weights[label]
            terms = terms + class_term(ENTROPY, class_weights[label], scale)
            class_weights[label] = 0
    return weight, terms
