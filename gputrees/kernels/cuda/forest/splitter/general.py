"""What the kernel that serves any task adds to `medium`: it ranks levels, adds up the scores of
several outputs, and knows Poisson deviance, monotonic bounds, gain ratio and multiway splits.

Each function that takes a `room` of None does what the plain kernels need.
"""

from typing import NamedTuple

from numba import int64, uint64

from gputrees.kernels.cuda.compiler import cuda, device_function
from gputrees.kernels.cuda.forest.partition import code_at, summarise
from gputrees.kernels.cuda.forest.splitter.bin_windows import (
    Source,
    Window,
    fill_tile,
    first_tile,
    next_tile,
)
from gputrees.kernels.cuda.forest.splitter.categorical import (
    Ranked,
    clear_tallies,
    rank_levels,
    tally_row,
)
from gputrees.kernels.cuda.forest.splitter.histogram import (
    Planes,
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
from gputrees.kernels.cuda.forest.splitter.multiway import extreme_codes, try_multiway
from gputrees.kernels.cuda.warp import ALL_LANES, LANES, block_sum, lane_id, warp_id, warp_max
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_CODE, MISSING, Levels
from gputrees.kernels.layout.forest import POISSON, Arena, Node, Settings, Summary, Task
from gputrees.kernels.layout.trees import MULTIWAY
from gputrees.kernels.rules.categorical import MAX_RANK, may_rank, ordering_output
from gputrees.kernels.rules.criteria import FORBIDDEN, node_scale, poisson_score, quantise
from gputrees.kernels.rules.forest_nodes import next_tried, row_in, weight_in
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
from gputrees.kernels.rules.primitives import multiply, narrow, widen
from gputrees.kernels.rules.random import feature_at
from gputrees.kernels.rules.split_key import (
    MISSING_RIGHT,
    NO_SPLIT,
    Cut,
    key_of,
    sides_allowed,
    tag_of,
)


class Room(NamedTuple):
    """A task's optional parts, empty where it has none, and each block's working memory."""

    levels: Levels
    outputs: Array  # [row, output], even if there is one
    directions: Array
    extremes: Array  # [block, output, low or high]
    merits: Array  # [block, drawn feature]: for `choose_by_ratio`
    scores: Array  # [block, warp, side of the missing rows, candidate]
    tallies: Array  # [block, warp, code]
    ranks: Array  # [block, warp, code]


@device_function
def summarise_outputs(room: Room | None, arena: Arena, node: Node) -> Summary:
    """Several outputs are summarised as one of their widest range."""
    if room is None:
        return summarise(arena, node, node.start, node.stop, None)
    summary, widest = Summary(0, 0.0, 0.0), 0.0
    for output in range(room.outputs.shape[1]):
        summary = summarise(arena, node, node.start, node.stop, room.outputs[:, output])
        widest = max(widest, summary.high - summary.low)
        if cuda.threadIdx.x == 0:
            extremes = room.extremes[cuda.blockIdx.x, output]
            extremes[0], extremes[1] = summary.low, summary.high
    cuda.syncthreads()
    return summary if room.outputs.shape[1] == 1 else Summary(summary.weight, 0.0, widest)


@device_function
def _one_output(room: Room, summary: Summary, output: int) -> Summary:
    extremes = room.extremes[cuda.blockIdx.x, output]
    return Summary(summary.weight, extremes[0], extremes[1])


@device_function
def _is_multiway(room: Room, settings: Settings, feature: int) -> bool:
    return settings.multiway and room.levels.counts[feature] > 0


@device_function
def continue_multiway(room: Room | None, task: Task, arena: Arena, node: Node) -> int:
    """The key of a forced split, if the node still holds several branches of a multiway one."""
    if room is None:
        return NO_SPLIT
    feature = continued_feature(arena, node)
    if feature == NO_FEATURE:
        return NO_SPLIT
    return forced_key(task, node, feature, extreme_codes(task, arena, node, feature))


@device_function
def _rank(room: Room, task: Task, arena: Arena, node: Node, summary: Summary, feature: int) -> int:
    """A warp fills its own ranks, if the feature can be ranked, and returns their number."""
    settings, levels = task.settings, room.levels
    if not may_rank(levels, node, feature):
        return 0
    tallies, output = room.tallies[cuda.blockIdx.x, warp_id()], ordering_output(settings, node)
    own = _one_output(room, summary, output)
    clear_tallies(tallies, range(lane_id(), levels.counts[feature] + 1, LANES))
    cuda.syncwarp(ALL_LANES)
    for slot in range(node.start + lane_id(), node.stop, LANES):
        sample = arena.samples[node.depth & 1, slot]
        row = (sample, room.outputs[row_in(sample), output], code_at(task, sample, feature))
        tally_row(settings, node, own, row, tallies)
    cuda.syncwarp(ALL_LANES)
    return rank_levels(
        settings, levels, node, feature, tallies, room.ranks[cuda.blockIdx.x, warp_id()]
    )


@device_function
def search_generally(
    room: Room,
    task: Task,
    arena: Arena,
    drawn: tuple[Node, Summary, int],
    stride: int,
    cells: Array,
) -> int:
    """A warp finds the best key of the feature in a slot of a node, and notes its merit."""
    (node, summary, slot), settings = drawn, task.settings
    feature = feature_at(task, node, slot)
    n_ranks = _rank(room, task, arena, node, summary, feature)
    ranked = Ranked(room.levels, room.ranks[cuda.blockIdx.x, warp_id(), :n_ranks])
    source = Source(feature, ranked, room.outputs[:, 0])
    if _is_multiway(room, settings, feature):
        planes = plan_output(settings, node, summary, summary, stride)
        best, information = try_multiway(task, arena, node, (slot, source), planes, cells)
    else:
        best, left_weight = NO_SPLIT, 0
        n_codes = task.bins.offsets[feature + 1] - task.bins.offsets[feature]
        n_codes = MAX_RANK + 1 if n_ranks else n_codes
        first_code, tile = first_tile(task, arena, node, source, stride)
        while first_code < n_codes:
            window = (min(n_codes - first_code + 1, tile), first_code - 1)
            key, weight, beyond = _search_tile(
                room, task, arena, drawn, source, (window, stride), cells
            )
            best, left_weight = (key, weight) if key > best else (best, left_weight)
            first_code = next_tile(task, window, n_codes, beyond)
        best, left_weight = warp_max(best), warp_max(left_weight * (best == warp_max(best)))
        information = 0
        if settings.by_ratio:
            information = split_information(
                left_weight, summary.weight, node_scale(settings, summary)
            )
    if lane_id() == 0:
        merit = room.merits[cuda.blockIdx.x, slot - node.tried]
        merit[0], merit[1] = best, information
    return best


@device_function
def _search_tile(
    room: Room,
    task: Task,
    arena: Arena,
    drawn: tuple[Node, Summary, int],
    source: Source,
    tile: tuple[Window, int],
    cells: Array,
) -> tuple[int, int, int]:
    """This lane's best key, the weight on its left, and what `fill_tile` returns.

    The tile is filled for each output and, under monotonic bounds, once more for the values.
    """
    (node, summary, slot), (window, stride), settings = drawn, tile, task.settings
    n_rows, scores = node.stop - node.start, room.scores[cuda.blockIdx.x, warp_id()]
    # A node with fewer rows than cells lists them, in a spare plane, and tries only those.
    listed = cells[cells.size - stride :][: n_rows if n_rows < window[0] else 0]
    candidates = range(lane_id(), listed.size if listed.size else window[0] - 1, LANES)
    for index in candidates:
        scores[0, index] = scores[1, index] = 0.0
    planes, beyond = plan_values(settings, node, summary, stride), 0
    is_bound = arena.bounds.size > 0 and room.directions[source.feature] != 0
    for output in range(settings.n_outputs + is_bound):
        for_bounds = output == settings.n_outputs
        own = summary if for_bounds else _one_output(room, summary, output)
        if own.low == own.high:
            continue
        planes = plan_output(settings, node, summary, own, stride)
        planes = plan_values(settings, node, summary, stride) if for_bounds else planes
        column = Source(source.feature, source.ranked, room.outputs[:, 0 if for_bounds else output])
        cuda.syncwarp(ALL_LANES)
        beyond = fill_tile(task, arena, node, column, planes, window, (cells, listed))
        accumulate(cells, planes, window[0])
        whole = (window[0] - 1, node_total(settings, cells, planes, window[0] - 1))
        n_sides = 2 if weight_left_of(cells, planes, MISSING, 0) else 1
        for index in candidates:
            cell = int64(listed[uint64(index)]) if listed.size else index
            for side in range(n_sides):
                if not for_bounds:
                    scores[side, index] += _score(settings, cells, planes, (cell, side), whole)
                elif not _in_order(
                    room,
                    arena,
                    (node, summary, source.feature),
                    cells,
                    planes,
                    (cell, side, whole[1]),
                ):
                    scores[side, index] = FORBIDDEN

    best, best_weight, missing_weight = NO_SPLIT, 0, weight_left_of(cells, planes, MISSING, 0)
    for index in candidates:
        cell = int64(listed[uint64(index)]) if listed.size else index
        weight = weight_left_of(cells, planes, cell, 0)
        # A cut at a value must leave values on both sides.
        if weight == summary.weight or (cell != MISSING and weight == missing_weight):
            continue
        for side in range(2 if missing_weight else 1):
            n_left, left = rows_left_of(cells, planes, cell, side), weight - side * missing_weight
            allowed = sides_allowed(settings, n_left, n_rows, left, summary.weight)
            tag = tag_of(settings, slot, cell + window[1] if cell != MISSING else MISSING)
            score = scores[side, index]
            key = key_of(narrow(score), tag + side * MISSING_RIGHT, allowed & (score >= 0.0))
            best, best_weight = (key, left) if key > best else (best, best_weight)
    cuda.syncwarp(ALL_LANES)
    return best, best_weight, beyond


@device_function
def _score(
    settings: Settings, cells: Array, planes: Planes, cut: tuple[int, int], whole: tuple[int, int]
) -> float:
    if settings.criterion != POISSON:
        return widen(score_cut(settings.criterion, cells, planes, cut, whole)[0])
    weight = left_of(cells, planes, 0, cut[0], cut[1])
    left_sum = sum_left_of(cells, planes, cut[0], cut[1])
    floor = multiply(planes.low, planes.scale)
    return widen(poisson_score(weight, left_sum, planes.weight, whole[1], floor))


@device_function
def _in_order(
    room: Room,
    arena: Arena,
    tested: tuple[Node, Summary, int],
    cells: Array,
    planes: Planes,
    cut: tuple[int, int, int],
) -> bool:
    """`cut` is a cell, the side of the missing rows, and the node's sum."""
    (node, summary, feature), (cell, side, total) = tested, cut
    weight = weight_left_of(cells, planes, cell, side)
    left_sum = sum_left_of(cells, planes, cell, side)
    direction = direction_at(room.directions[feature], cell)
    return keeps_order(
        arena.bounds[node.start], direction, side_values(summary, weight, left_sum, total)
    )


@device_function
def conclude(room: Room | None, settings: Settings, node: Node, best: int) -> int:
    """The block's choice, once every warp has noted its features' merits."""
    if room is None:
        return best
    if settings.by_ratio:
        best = choose_by_ratio(
            room.merits[cuda.blockIdx.x, : next_tried(settings, node) - node.tried]
        )
        cuda.syncthreads()
    return best


@device_function
def ranks_to_cut(
    room: Room | None, task: Task, arena: Arena, node: Node, summary: Summary, cut: Cut
) -> Ranked | None:
    """The ranks that the cut was found in. Every warp makes its own copy."""
    if room is None:
        return None
    n_ranks = (
        0 if cut.last_left == MAX_CODE else _rank(room, task, arena, node, summary, cut.feature)
    )
    return Ranked(room.levels, room.ranks[cuda.blockIdx.x, warp_id(), :n_ranks])


@device_function
def note_split(
    room: Room | None,
    settings: Settings,
    arena: Arena,
    split: tuple[Node, Summary, Cut],
    n_left: int,
) -> None:
    """A block flags a multiway split, and hands bounds to the children."""
    if room is None:
        return
    node, summary, cut = split
    if cuda.threadIdx.x == 0 and _is_multiway(room, settings, cut.feature):
        arena.splits[node.start + n_left].test |= MULTIWAY
    if not arena.bounds.size:
        return
    samples, targets = arena.samples[~node.depth & 1], arena.targets[~node.depth & 1]
    scale, left_weight, left_sum, total = value_scale(summary), 0, 0, 0
    for slot in range(node.start + cuda.threadIdx.x, node.stop, cuda.blockDim.x):
        weight, is_left = weight_in(samples[slot]), slot < node.start + n_left
        amount = quantise(targets[slot], summary.low, scale) * weight
        left_weight = left_weight + weight * is_left
        left_sum = left_sum + amount * is_left
        total = total + amount
    values = side_values(summary, block_sum(left_weight), block_sum(left_sum), block_sum(total))
    if cuda.threadIdx.x == 0:
        record_bounds(arena.bounds, node, n_left, room.directions[cut.feature], values)
