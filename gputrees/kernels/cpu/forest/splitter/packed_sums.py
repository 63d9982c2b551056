"""A node's sums as bit fields of 64-bit words, so that one addition counts a row.

Each word starts with a row count, if anything needs one. For variance, the weight and the sum of
targets follow; the sum is *wide*, in a word to itself, if it does not fit or there are several
outputs. For classes, the weight of each class that is present follows, in as many words as that
takes. Fields are as wide as the node's totals need, so small nodes have few words.
"""

from typing import NamedTuple

from numba import int64, uint32

from gputrees.kernels.cpu.forest.multioutput import one_output
from gputrees.kernels.cpu.forest.node_rows import NodeRows
from gputrees.kernels.cpu.forest.scratch import Scratch
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH, Vector
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.forest import VARIANCE, NodeStats, TreeParams
from gputrees.kernels.rules.criteria import TARGET_BITS, node_scale, scaled_target
from gputrees.kernels.rules.forest_nodes import weight_in
from gputrees.kernels.rules.primitives import ScalarOrVector, bit_length, select


class SumLayout(NamedTuple):
    """How one node's sums are packed."""

    n_rows: int
    weight: int
    scale: float  # see `node_scale`
    n_words: int
    has_wide_sums: bool
    count_bits: int  # 0 if rows are not counted
    weight_bits: int
    classes: int  # a bit for each class that is present; 0 for variance
    classes_per_word: int


class VarianceSums(NamedTuple):
    """The fields of a variance's words."""

    n_rows: ScalarOrVector
    weight: ScalarOrVector
    total: ScalarOrVector


@inline_function
def plan_sum_layout(
    params: TreeParams, rows: NodeRows, stats: NodeStats, counts_rows: bool
) -> SumLayout:
    """The tightest layout in which none of the node's sums can overflow its field."""
    count_bits = bit_length(rows.n_rows) if counts_rows or params.min_samples_leaf > 1 else 0
    weight_bits = bit_length(stats.weight)
    has_wide_sums, classes, classes_per_word = False, 0, 0
    if params.criterion == VARIANCE:
        sum_bits = weight_bits + (0 if params.n_classes else TARGET_BITS)
        has_wide_sums = count_bits + weight_bits + sum_bits > 63 or params.n_outputs > 1
        n_words = 1 + params.n_outputs if has_wide_sums else 1
    else:
        present = vector.broadcast(0)
        for start in range(0, rows.n_rows, WIDTH):
            present |= _class_bits(rows, start, stats)
        classes = vector.reduce_or(present)
        n_present = vector.count_bits(classes)
        n_words, classes_per_word = 1, n_present
        if count_bits + n_present * weight_bits > 63:  # 32-bit divisions are the quicker
            classes_per_word = int64(uint32(63 - count_bits) // uint32(weight_bits))
            n_words = int64(uint32(n_present - 1) // uint32(classes_per_word)) + 1
    return SumLayout(
        rows.n_rows,
        stats.weight,
        node_scale(params, stats),
        n_words,
        has_wide_sums,
        count_bits,
        weight_bits,
        classes,
        classes_per_word,
    )


@inline_function
def _targets_at(rows: NodeRows, start: int, stats: NodeStats) -> Vector:
    inside = vector.iota() < rows.n_rows - start
    return select(inside, vector.load(rows.targets, start), stats.low)


@inline_function
def _class_bits(rows: NodeRows, start: int, stats: NodeStats) -> Vector:
    return 1 << vector.widen(vector.narrow(_targets_at(rows, start, stats)))


@inline_function
def _weights_at(rows: NodeRows, start: int) -> Vector:
    inside = vector.iota() < rows.n_rows - start
    return select(inside, weight_in(vector.load(rows.samples, start)), 0)


@inline_function
def _weighted_targets(
    rows: NodeRows, start: int, stats: NodeStats, weights: Vector, scale: float
) -> Vector:
    quantized = vector.narrow(scaled_target(_targets_at(rows, start, stats), stats.low, scale))
    return weights * vector.widen(quantized)


@inline_function
def pack_rows(rows: NodeRows, stats: NodeStats, layout: SumLayout, scratch: Scratch) -> None:
    """Fill `packed_sums`, `row_words`, `node_sums` and, if the layout has them, `wide_sums`."""
    if layout.classes:
        _pack_classes(rows, stats, layout, scratch)
    else:
        _pack_variance(rows, stats, layout, scratch)
        if scratch.outputs.target_range.size:
            _pack_outputs(rows, stats, layout.scale, scratch)


@inline_function
def _with_count(layout: SumLayout, weights: Vector, fields: Vector) -> Vector:
    """The words of eight rows. Lanes past the last row have no weight, and do not count."""
    if not layout.count_bits:
        return fields
    return (fields << layout.count_bits) | select(weights > 0, 1, 0)


@inline_function
def _pack_variance(rows: NodeRows, stats: NodeStats, layout: SumLayout, scratch: Scratch) -> None:
    total = wide_total = vector.broadcast(0)
    for start in range(0, rows.n_rows, WIDTH):
        weights = _weights_at(rows, start)
        fields: ScalarOrVector = weights
        weighted = _weighted_targets(rows, start, stats, weights, layout.scale)
        if layout.has_wide_sums:
            vector.store(scratch.wide_sums[0], start, weighted)
            wide_total += weighted
        else:
            fields = (weighted << layout.weight_bits) | weights
        packed = _with_count(layout, weights, fields)
        vector.store(scratch.packed_sums, start, packed)
        total += packed
    scratch.node_sums[0] = vector.reduce_add(total)
    if layout.has_wide_sums:
        scratch.node_sums[1] = vector.reduce_add(wide_total)


@noinline_function
def _pack_outputs(rows: NodeRows, stats: NodeStats, scale: float, scratch: Scratch) -> None:
    for output in range(scratch.wide_sums.shape[0]):
        output_rows, output_stats = one_output(scratch.outputs, rows, stats, output)
        total = vector.broadcast(0)
        for start in range(0, rows.n_rows, WIDTH):
            weights = _weights_at(rows, start)
            weighted = _weighted_targets(output_rows, start, output_stats, weights, scale)
            vector.store(scratch.wide_sums[output], start, weighted)
            total += weighted
        scratch.node_sums[1 + output] = vector.reduce_add(total)


@inline_function
def _pack_classes(rows: NodeRows, stats: NodeStats, layout: SumLayout, scratch: Scratch) -> None:
    # (index * reciprocal) >> 16 divides a class's index by the classes in a word.
    reciprocal = int64(65536.0 / layout.classes_per_word) + 1
    total = vector.broadcast(0)
    for start in range(0, rows.n_rows, WIDTH):
        earlier_classes = (_class_bits(rows, start, stats) - 1) & layout.classes
        field = vector.narrow(vector.count_bits(earlier_classes))
        if layout.n_words > 1:
            word = (field * reciprocal) >> 16
            field = field - word * layout.classes_per_word
            vector.store(scratch.row_words, start, word)
        weights = _weights_at(rows, start)
        packed = _with_count(layout, weights, weights << vector.widen(field * layout.weight_bits))
        vector.store(scratch.packed_sums, start, packed)
        total += packed
    rest = vector.reduce_add(total)  # it may wrap round, and then the subtractions undo that
    for index in range(1, layout.n_words):
        total = vector.broadcast(0)
        for start in range(0, rows.n_rows, WIDTH):
            total += row_sums_in_word(layout, scratch, start, index)
        scratch.node_sums[index] = vector.reduce_add(total)
        rest -= scratch.node_sums[index]
    scratch.node_sums[0] = rest


@inline_function
def row_sums_in_word(layout: SumLayout, scratch: Scratch, start: int, word: int) -> Vector:
    """What eight rows add to one word."""
    if layout.has_wide_sums and word:
        return vector.load(scratch.wide_sums[word - 1], start)
    packed = vector.load(scratch.packed_sums, start)
    if layout.has_wide_sums or layout.n_words == 1:
        return packed
    return select(vector.load(scratch.row_words, start) == word, packed, 0)


@inline_function
def unpack_variance(
    layout: SumLayout, first: ScalarOrVector, second: ScalarOrVector
) -> VarianceSums:
    """The fields of a first word and, if the sum is wide, of a second."""
    n_rows, rest = first & ((1 << layout.count_bits) - 1), first >> layout.count_bits
    weight = rest & ((1 << layout.weight_bits) - 1)
    total = second if layout.has_wide_sums else rest >> layout.weight_bits
    return VarianceSums(n_rows, weight, total)
