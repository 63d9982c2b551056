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
from gputrees.kernels.cpu.forest.scratch import OutputScratch, Scratch
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH, Vector
from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Int64Array
from gputrees.kernels.layout.forest import VARIANCE, NodeStats, TreeParams
from gputrees.kernels.rules.criteria import (
    TARGET_BITS,
    class_score,
    class_term,
    node_scale,
    quantize,
    variance_score,
)
from gputrees.kernels.rules.forest_nodes import weight_in
from gputrees.kernels.rules.primitives import (
    ScalarOrVector,
    bit_length,
    select,
    to_float32,
    to_float64,
    to_int64,
)
from gputrees.kernels.rules.split_key import NO_SPLIT, sides_allowed, split_key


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


class _Scored(NamedTuple):
    """Eight candidates."""

    score: Vector
    left_rows: Vector
    left_weight: Vector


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
    return 1 << to_int64(_targets_at(rows, start, stats))


@inline_function
def _weights_at(rows: NodeRows, start: int) -> Vector:
    inside = vector.iota() < rows.n_rows - start
    return select(inside, weight_in(vector.load(rows.samples, start)), 0)


@inline_function
def _weighted_targets(
    rows: NodeRows, start: int, stats: NodeStats, weights: Vector, scale: float
) -> Vector:
    return weights * (quantize(_targets_at(rows, start, stats), stats.low, scale) & 0xFFFFFFFF)


@inline_function
def pack_rows(rows: NodeRows, stats: NodeStats, layout: SumLayout, scratch: Scratch) -> None:
    """Fill `packed_sums`, `row_words`, `node_sums` and, if the layout has them, `wide_sums`."""
    one_row = min(layout.count_bits, 1)
    # (index * reciprocal) >> 16 divides a class's index by the classes in a word.
    reciprocal = int64(65536.0 / layout.classes_per_word) + 1 if layout.classes else 0
    total = vector.broadcast(0)
    for start in range(0, rows.n_rows, WIDTH):
        inside = vector.iota() < rows.n_rows - start
        weight, word = _weights_at(rows, start), vector.broadcast(0)
        if layout.classes:
            field = vector.count_bits((_class_bits(rows, start, stats) - 1) & layout.classes)
            if layout.n_words > 1:
                word = (field * reciprocal) >> 16
                field = field - word * layout.classes_per_word
            fields = weight << (field * layout.weight_bits)
        else:
            weighted = _weighted_targets(rows, start, stats, weight, layout.scale)
            if layout.has_wide_sums:
                vector.store(scratch.wide_sums[0], start, weighted)
                fields = weight
            else:
                fields = (weighted << layout.weight_bits) | weight
        packed = (fields << layout.count_bits) | select(inside, one_row, 0)
        vector.store(scratch.packed_sums, start, packed)
        vector.store(scratch.row_words, start, word)
        total += packed
    scratch.node_sums[0] = vector.reduce_add(total)
    if layout.n_words > 1:
        _pack_outputs(scratch.outputs, rows, stats, layout.scale, scratch.wide_sums)
        _sum_each_word(layout, scratch)


@inline_function
def _pack_outputs(
    outputs: OutputScratch | None,
    rows: NodeRows,
    stats: NodeStats,
    scale: float,
    wide_sums: Int64Array,
) -> None:
    if outputs is None:
        return
    for output in range(wide_sums.shape[0]):
        output_rows, output_stats = one_output(outputs, rows, stats, output)
        for start in range(0, rows.n_rows, WIDTH):
            weights = _weights_at(rows, start)
            weighted = _weighted_targets(output_rows, start, output_stats, weights, scale)
            vector.store(wide_sums[output], start, weighted)


@inline_function
def _sum_each_word(layout: SumLayout, scratch: Scratch) -> None:
    for word in range(layout.n_words):
        total = vector.broadcast(0)
        for start in range(0, layout.n_rows, WIDTH):
            if layout.has_wide_sums and word:
                total += vector.load(scratch.wide_sums[word - 1], start)
            else:
                packed = vector.load(scratch.packed_sums, start)
                total += select(vector.load(scratch.row_words, start) == word, packed, 0)
        scratch.node_sums[word] = vector.reduce_add(total)


@inline_function
def row_sum_in_word(layout: SumLayout, scratch: Scratch, position: int, word: int) -> int:
    """What a row adds to one word."""
    if layout.n_words == 1:
        return scratch.packed_sums[position]
    if layout.has_wide_sums and word:
        return scratch.wide_sums[word - 1, position]
    return select(scratch.row_words[position] == word, scratch.packed_sums[position], 0)


@inline_function
def unpack_variance(
    layout: SumLayout, first: ScalarOrVector, second: ScalarOrVector
) -> VarianceSums:
    """The fields of a first word and, if the sum is wide, of a second."""
    n_rows, rest = first & ((1 << layout.count_bits) - 1), first >> layout.count_bits
    weight = rest & ((1 << layout.weight_bits) - 1)
    total = second if layout.has_wide_sums else rest >> layout.weight_bits
    return VarianceSums(n_rows, weight, total)


@inline_function
def best_candidate(params: TreeParams, layout: SumLayout, scratch: Scratch, count: int) -> int:
    """The greatest split key among the first `count` of `left_sums` and `candidate_ids`."""
    best = vector.broadcast(NO_SPLIT)
    for start in range(0, count, WIDTH):
        if layout.classes:
            score, left_rows, left_weight = _score_classes(params.criterion, layout, scratch, start)
        else:
            score, left_rows, left_weight = _score_variance(layout, scratch, start)
        allowed = sides_allowed(params, left_rows, layout.n_rows, left_weight, layout.weight)
        inside = vector.iota() < count - start
        ids = vector.load(scratch.candidate_ids, start)
        best = max(best, split_key(score, ids, allowed & inside))
    return vector.reduce_max(best)


@inline_function
def _score_variance(layout: SumLayout, scratch: Scratch, start: int) -> _Scored:
    first = second = vector.load(scratch.left_sums[0], start)
    if layout.has_wide_sums:
        second = vector.load(scratch.left_sums[1], start)
    left = unpack_variance(layout, first, second)
    total = unpack_variance(layout, scratch.node_sums[0], scratch.node_sums[1]).total
    score = variance_score(left.weight, left.total, layout.weight, total)
    score = _add_other_outputs(scratch.outputs, layout, scratch, start, left.weight, score)
    return _Scored(score, left.n_rows, left.weight)


@inline_function
def _add_other_outputs(
    outputs: OutputScratch | None,
    layout: SumLayout,
    scratch: Scratch,
    start: int,
    left_weight: Vector,
    first_score: Vector,
) -> Vector:
    if outputs is None:
        return first_score
    score = to_float64(first_score)
    for word in range(2, layout.n_words):
        left_sum, total = vector.load(scratch.left_sums[word], start), scratch.node_sums[word]
        score += to_float64(variance_score(left_weight, left_sum, layout.weight, total))
    return to_float32(score)


@inline_function
def _score_classes(criterion: int, layout: SumLayout, scratch: Scratch, start: int) -> _Scored:
    left_rows = left_weight = left_terms = right_terms = vector.broadcast(0)
    all_terms, mask, scale = 0, (1 << layout.weight_bits) - 1, layout.scale
    for word in range(layout.n_words):
        left_fields = vector.load(scratch.left_sums[word], start)
        left_rows += left_fields & ((1 << layout.count_bits) - 1)
        left_fields = left_fields >> layout.count_bits
        node_fields = scratch.node_sums[word] >> layout.count_bits
        while node_fields:
            left, total = left_fields & mask, node_fields & mask
            left_weight += left
            left_terms += class_term(criterion, left, scale)
            right_terms += class_term(criterion, total - left, scale)
            all_terms += class_term(criterion, total, scale)
            left_fields = left_fields >> layout.weight_bits
            node_fields = node_fields >> layout.weight_bits
    score = class_score(
        criterion, left_weight, layout.weight, left_terms, right_terms, all_terms, scale
    )
    return _Scored(score, left_rows, left_weight)
