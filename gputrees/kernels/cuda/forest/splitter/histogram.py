"""One feature's histogram, as planes of 32-bit cells: the width at which atomics are native.

A classifier has a plane of weights for each class from the node's least to its greatest. A
regression has one of weights and two for the halves of the 64-bit sum of targets. A last plane
counts rows, where that is needed.
"""

from typing import NamedTuple

from numba import int32, int64, uint32, uint64

from gputrees.kernels.cuda.compiler import cuda, device_function
from gputrees.kernels.cuda.warp import ALL_LANES, LANES, lane_id, sum_of_lower_lanes, warp_max
from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MISSING_BIN
from gputrees.kernels.layout.forest import VARIANCE, Node, NodeStats, TreeParams
from gputrees.kernels.rules.criteria import (
    class_score,
    class_term,
    node_scale,
    quantize,
    variance_score,
)
from gputrees.kernels.rules.monotonic import value_scale
from gputrees.kernels.rules.primitives import to_int64
from gputrees.kernels.rules.split_key import (
    MISSING_RIGHT,
    NO_SPLIT,
    candidate_id,
    sides_allowed,
    split_key,
)

_WEIGHT, _SUM_LOW, _SUM_HIGH = range(3)
_REGRESSION_PLANES = 3
_RUN = 9  # cells that a lane adds up; odd, so that lanes use different banks


class HistogramLayout(NamedTuple):
    stride: int  # cells from one plane to the next
    counted: bool
    n_classes: int  # 0 for a regression
    n_planes: int
    n_rows: int
    weight: int
    low: float
    scale: float


@inline_function
def counts_rows(params: TreeParams) -> bool:
    return params.min_samples_leaf > 1 or params.random_splits or params.multiway


def most_planes(params: TreeParams) -> int:
    return (params.n_classes or _REGRESSION_PLANES) + counts_rows(params)


def most_general_planes(params: TreeParams) -> int:
    return max(params.n_classes, _REGRESSION_PLANES) + counts_rows(params)


@device_function
def _plan(
    params: TreeParams, node: Node, own: NodeStats, shape: tuple[int, int], scale: float
) -> HistogramLayout:
    (stride, n_classes), counted = shape, counts_rows(params)
    n_planes = (n_classes if n_classes else _REGRESSION_PLANES) + counted
    return HistogramLayout(
        stride, counted, n_classes, n_planes, node.stop - node.start, own.weight, own.low, scale
    )


@device_function
def plan_output(
    params: TreeParams, node: Node, stats: NodeStats, own: NodeStats, stride: int
) -> HistogramLayout:
    """For the output that `own` summarises; the scale is the whole node's."""
    n_classes = to_int64(own.high - own.low) + 1 if params.n_classes else 0
    return _plan(params, node, own, (stride, n_classes), node_scale(params, stats))


@device_function
def plan_planes(params: TreeParams, node: Node, stats: NodeStats, stride: int) -> HistogramLayout:
    return plan_output(params, node, stats, stats, stride)


@device_function
def plan_values(params: TreeParams, node: Node, stats: NodeStats, stride: int) -> HistogramLayout:
    """For `monotonic.side_values`, whatever the criterion."""
    return _plan(params, node, stats, (stride, 0), value_scale(stats))


@device_function
def payload_of(planes: HistogramLayout, target: float, weight: int) -> int:
    """What `add_row` needs of a target: the start of its class's plane, or its weighted value."""
    if planes.n_classes:
        return to_int64(target - planes.low) * planes.stride
    return quantize(target, planes.low, planes.scale) * weight


@device_function
def _add(cells: Array, index: int, amount: int) -> int:
    return int64(cuda.atomic.add(cells, uint64(index), uint32(amount)))


@device_function
def _add_with_carry(cells: Array, planes: HistogramLayout, index: int, amount: int) -> None:
    carry = (_add(cells, index, amount) + amount) >> 32
    if carry:
        _add(cells, index + planes.stride, carry)


@device_function
def add_row(cells: Array, planes: HistogramLayout, cell: int, weight: int, payload: int) -> None:
    if planes.n_classes:
        _add(cells, cell + payload, weight)
    else:
        _add(cells, cell, weight)
        _add_with_carry(cells, planes, cell + _SUM_LOW * planes.stride, payload)
    if planes.counted:
        _add(cells, cell + (planes.n_planes - 1) * planes.stride, 1)


@device_function
def merge_into(cells: Array, planes: HistogramLayout, part: Array) -> None:
    """A block adds one histogram to another."""
    for plane in range(planes.n_planes):
        for cell in range(cuda.threadIdx.x, planes.stride, cuda.blockDim.x):
            index = plane * planes.stride + cell
            amount = int64(part[uint64(index)])
            if amount and plane == _SUM_LOW and not planes.n_classes:
                _add_with_carry(cells, planes, index, amount)
            elif amount:
                _add(cells, index, amount)


@device_function
def cell_at(cells: Array, planes: HistogramLayout, plane: int, cell: int) -> int:
    return int64(cells[uint64(plane * planes.stride + cell)])


@device_function
def counted_rows(cells: Array, planes: HistogramLayout, cell: int) -> int:
    return cell_at(cells, planes, planes.n_planes - 1, cell)


@device_function
def accumulate(cells: Array, planes: HistogramLayout, n_cells: int) -> None:
    """Turn each plane into running totals. Each lane takes a run of cells."""
    cuda.syncwarp(ALL_LANES)
    for plane in range(planes.n_planes - 1, -1, -1):  # the high half first, to take the carries
        before, start = 0, 0
        while start < n_cells:
            first = start + lane_id() * _RUN
            index, n_own, own_total = plane * planes.stride + first, int32(n_cells - first), 0
            for step in range(_RUN):
                own_total += cells[uint64(index + step)] if step < n_own else 0
            running = before + sum_of_lower_lanes(own_total)
            before = cuda.shfl_sync(ALL_LANES, running + own_total, LANES - 1)
            for step in range(_RUN):
                if step < n_own:
                    running += cells[uint64(index + step)]
                    cells[uint64(index + step)] = running
                    if running >> 32:
                        cells[uint64(index + step + planes.stride)] += running >> 32
            start += LANES * _RUN
    cuda.syncwarp(ALL_LANES)


@device_function
def left_of(
    cells: Array, planes: HistogramLayout, plane: int, cell: int, missing_right: int
) -> int:
    left = cell_at(cells, planes, plane, cell)
    return left - cell_at(cells, planes, plane, MISSING_BIN) if missing_right else left


@device_function
def sum_left_of(cells: Array, planes: HistogramLayout, cell: int, missing_right: int) -> int:
    high = left_of(cells, planes, _SUM_HIGH, cell, missing_right)
    return (high << 32) + left_of(cells, planes, _SUM_LOW, cell, missing_right)


@device_function
def rows_left_of(cells: Array, planes: HistogramLayout, cell: int, missing_right: int) -> int:
    """0 if rows are not counted."""
    return left_of(cells, planes, planes.n_planes - 1, cell, missing_right) if planes.counted else 0


@device_function
def weight_left_of(cells: Array, planes: HistogramLayout, cell: int, missing_right: int) -> int:
    weight = 0
    for plane in range(max(planes.n_classes, 1)):
        weight += left_of(cells, planes, plane, cell, missing_right)
    return weight


@device_function
def score_cut(
    criterion: int,
    cells: Array,
    planes: HistogramLayout,
    bin_split: tuple[int, int],
    whole: tuple[int, int],
) -> tuple[float, int]:
    """The score and the left weight. `whole` is the last cell, and the node's sum or terms."""
    (cell, missing_right), (last, total) = bin_split, whole
    if criterion == VARIANCE:
        weight = left_of(cells, planes, _WEIGHT, cell, missing_right)
        if planes.n_classes:
            left_sum = left_of(cells, planes, 1, cell, missing_right)
            weight += left_sum
        else:
            left_sum = sum_left_of(cells, planes, cell, missing_right)
        return variance_score(weight, left_sum, planes.weight, total), weight
    weight = left_terms = right_terms = 0
    for plane in range(planes.n_classes):
        class_weight = cell_at(cells, planes, plane, last)
        if class_weight:
            left = left_of(cells, planes, plane, cell, missing_right)
            weight += left
            left_terms += class_term(criterion, left, planes.scale)
            right_terms += class_term(criterion, class_weight - left, planes.scale)
    return class_score(
        criterion, weight, planes.weight, left_terms, right_terms, total, planes.scale
    ), weight


@device_function
def node_total(params: TreeParams, cells: Array, planes: HistogramLayout, last: int) -> int:
    if not planes.n_classes:
        return sum_left_of(cells, planes, last, 0)
    if params.criterion == VARIANCE:
        return cell_at(cells, planes, 1, last)
    terms = 0
    for plane in range(planes.n_classes):
        terms += class_term(params.criterion, cell_at(cells, planes, plane, last), planes.scale)
    return terms


@device_function
def best_split(
    params: TreeParams,
    cells: Array,
    planes: HistogramLayout,
    slot: int,
    window: tuple[int, int],
    listed: Array,
) -> int:
    """A warp finds the best key in a filled histogram, which it overwrites.

    `window` gives the number of cells, and what to add to a cell, other than MISSING_BIN, to get
    its code. Only the `listed` cells are tried or, if there are none, all: an empty cell repeats an
    earlier cut, and so loses the tie.
    """
    n_cells, offset = window
    accumulate(cells, planes, n_cells)
    whole = (n_cells - 1, node_total(params, cells, planes, n_cells - 1))
    n_passes = 2 if weight_left_of(cells, planes, MISSING_BIN, 0) else 1
    best = NO_SPLIT
    for index in range(lane_id(), listed.size if listed.size else n_cells - 1, LANES):
        cell = int64(listed[uint64(index)]) if listed.size else index
        bin_index = cell + offset if cell != MISSING_BIN else MISSING_BIN
        if cell == n_cells - 1:
            continue
        for missing_right in range(n_passes):
            score, weight = score_cut(params.criterion, cells, planes, (cell, missing_right), whole)
            n_left = rows_left_of(cells, planes, cell, missing_right)
            allowed = sides_allowed(params, n_left, planes.n_rows, weight, planes.weight)
            tag = candidate_id(params, slot, bin_index) + missing_right * MISSING_RIGHT
            best = max(best, split_key(score, tag, allowed))
            if weight == planes.weight:  # no value is on the right
                break
    cuda.syncwarp(ALL_LANES)
    return warp_max(best)
