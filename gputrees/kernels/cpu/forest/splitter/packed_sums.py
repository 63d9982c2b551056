"""A node's statistics as bit fields of 64-bit words, so that one addition counts a row.

Each word starts with a row count, if anything needs one. For variance, the weight and the
sum of targets follow, the sum in a word of its own if it does not fit or there are several
outputs. For classes, the weight of each class that is present follows, in as many words as that
takes. Fields are as wide as the node's totals need, so small nodes have few words.
"""

from typing import NamedTuple

from numba import int64, uint32

from gputrees.kernels.cpu.forest.multioutput import one_output
from gputrees.kernels.cpu.forest.scratch import NodeRows, OutputScratch, Scratch
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Array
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
    n_rows: int
    weight: int
    scale: float
    n_words: int
    wide_sums: bool
    count_bits: int
    weight_bits: int
    classes: int  # a bit for each class that is present
    classes_per_word: int


@inline_function
def plan_sum_layout(
    params: TreeParams, rows: NodeRows, stats: NodeStats, counts_rows: bool
) -> SumLayout:
    count_bits = bit_length(rows.n_rows) if counts_rows or params.min_samples_leaf > 1 else 0
    weight_bits = bit_length(stats.weight)
    wide_sum, classes, per_word = False, 0, 0
    if params.criterion == VARIANCE:
        sum_bits = weight_bits + (0 if params.n_classes else TARGET_BITS)
        wide_sum = count_bits + weight_bits + sum_bits > 63 or params.n_outputs > 1
        n_words = 1 + wide_sum * params.n_outputs
    else:
        present = vector.broadcast(0)
        for start in range(0, rows.n_rows, vector.WIDTH):
            present |= _class_bits(rows, start, stats)
        classes = vector.reduce_or(present)
        n_words, per_word = 1, vector.count_bits(classes)
        if count_bits + per_word * weight_bits > 63:
            per_word = int64(uint32(63 - count_bits) // uint32(weight_bits))
            n_words = int64(uint32(vector.count_bits(classes) - 1) // uint32(per_word)) + 1
    return SumLayout(
        rows.n_rows,
        stats.weight,
        node_scale(params, stats),
        n_words,
        wide_sum,
        count_bits,
        weight_bits,
        classes,
        per_word,
    )


@inline_function
def _targets_at(rows: NodeRows, start: int, stats: NodeStats) -> ScalarOrVector:
    inside = vector.iota() < rows.n_rows - start
    return select(inside, vector.load(rows.targets, start), stats.low)


@inline_function
def _class_bits(rows: NodeRows, start: int, stats: NodeStats) -> ScalarOrVector:
    return 1 << to_int64(_targets_at(rows, start, stats))


@inline_function
def _weights_at(rows: NodeRows, start: int) -> ScalarOrVector:
    inside = vector.iota() < rows.n_rows - start
    return select(inside, weight_in(vector.load(rows.samples, start)), 0)


@inline_function
def _weighted_targets(
    rows: NodeRows, start: int, stats: NodeStats, weights: ScalarOrVector, scale: float
) -> ScalarOrVector:
    return weights * (quantize(_targets_at(rows, start, stats), stats.low, scale) & 0xFFFFFFFF)


@inline_function
def pack_rows(rows: NodeRows, stats: NodeStats, sum_layout: SumLayout, scratch: Scratch) -> None:
    """Fill `amounts`, `totals` and, where the packing has a use for them, `words`, `wide_sums`."""
    counted = min(sum_layout.count_bits, 1)
    # (index * reciprocal) >> 16 divides a class's index by the classes in a word.
    reciprocal = int64(65536.0 / sum_layout.classes_per_word) + 1 if sum_layout.classes else 0
    total = vector.broadcast(0)
    for start in range(0, rows.n_rows, vector.WIDTH):
        inside = vector.iota() < rows.n_rows - start
        weight, word = _weights_at(rows, start), vector.broadcast(0)
        if sum_layout.classes:
            field = vector.count_bits((_class_bits(rows, start, stats) - 1) & sum_layout.classes)
            if sum_layout.n_words > 1:
                word = (field * reciprocal) >> 16
                field = field - word * sum_layout.classes_per_word
            fields = weight << (field * sum_layout.weight_bits)
        else:
            weighted = _weighted_targets(rows, start, stats, weight, sum_layout.scale)
            if sum_layout.wide_sums:
                vector.store(scratch.wide_sums[0], start, weighted)
                fields = weight
            else:
                fields = (weighted << sum_layout.weight_bits) | weight
        amount = (fields << sum_layout.count_bits) | select(inside, counted, 0)
        vector.store(scratch.amounts, start, amount)
        vector.store(scratch.words, start, word)
        total += amount
    scratch.totals[0] = vector.reduce_add(total)
    if sum_layout.n_words > 1:
        _pack_outputs(scratch.outputs, rows, stats, sum_layout.scale, scratch.wide_sums)
        _total_each_word(sum_layout, scratch)


@inline_function
def _pack_outputs(
    outputs: OutputScratch | None, rows: NodeRows, stats: NodeStats, scale: float, sums: Array
) -> None:
    if outputs is None:
        return
    for output in range(sums.shape[0]):
        own_rows, own = one_output(outputs, rows, stats, output)
        for start in range(0, rows.n_rows, vector.WIDTH):
            weighted = _weighted_targets(own_rows, start, own, _weights_at(rows, start), scale)
            vector.store(sums[output], start, weighted)


@inline_function
def _total_each_word(sum_layout: SumLayout, scratch: Scratch) -> None:
    for word in range(sum_layout.n_words):
        total = vector.broadcast(0)
        for start in range(0, sum_layout.n_rows, vector.WIDTH):
            if sum_layout.wide_sums and word:
                total += vector.load(scratch.wide_sums[word - 1], start)
            else:
                amounts = vector.load(scratch.amounts, start)
                total += select(vector.load(scratch.words, start) == word, amounts, 0)
        scratch.totals[word] = vector.reduce_add(total)


@inline_function
def amount_in_word(sum_layout: SumLayout, scratch: Scratch, position: int, word: int) -> int:
    if sum_layout.n_words == 1:
        return scratch.amounts[position]
    if sum_layout.wide_sums and word:
        return scratch.wide_sums[word - 1, position]
    return select(scratch.words[position] == word, scratch.amounts[position], 0)


@inline_function
def best_candidate(params: TreeParams, sum_layout: SumLayout, scratch: Scratch, count: int) -> int:
    """The greatest key among the first `count` candidates in `left_sums` and `tags`."""
    best = vector.broadcast(NO_SPLIT)
    for start in range(0, count, vector.WIDTH):
        if sum_layout.classes:
            score, n_left, weight = _score_classes(params.criterion, sum_layout, scratch, start)
        else:
            score, n_left, weight = _score_variance(sum_layout, scratch, start)
        allowed = sides_allowed(params, n_left, sum_layout.n_rows, weight, sum_layout.weight)
        inside = vector.iota() < count - start
        best = max(best, split_key(score, vector.load(scratch.tags, start), allowed & inside))
    return vector.reduce_max(best)


@inline_function
def unpack_variance(
    sum_layout: SumLayout, first: ScalarOrVector, second: ScalarOrVector
) -> tuple[ScalarOrVector, ...]:
    """The rows, the weight and the sum in a first word and, if the sum is wide, a second."""
    n_rows, rest = first & ((1 << sum_layout.count_bits) - 1), first >> sum_layout.count_bits
    weight = rest & ((1 << sum_layout.weight_bits) - 1)
    return n_rows, weight, second if sum_layout.wide_sums else rest >> sum_layout.weight_bits


@inline_function
def _score_variance(
    sum_layout: SumLayout, scratch: Scratch, start: int
) -> tuple[ScalarOrVector, ...]:
    first = second = vector.load(scratch.left_sums[0], start)
    if sum_layout.wide_sums:
        second = vector.load(scratch.left_sums[1], start)
    n_left, weight, left_sum = unpack_variance(sum_layout, first, second)
    total = unpack_variance(sum_layout, scratch.totals[0], scratch.totals[1])[2]
    score = variance_score(weight, left_sum, sum_layout.weight, total)
    return (
        _add_other_outputs(scratch.outputs, sum_layout, scratch, (start, weight, score)),
        n_left,
        weight,
    )


@inline_function
def _add_other_outputs(
    outputs: OutputScratch | None,
    sum_layout: SumLayout,
    scratch: Scratch,
    candidates: tuple[int, ScalarOrVector, ScalarOrVector],
) -> ScalarOrVector:
    start, weight, first_score = candidates
    if outputs is None:
        return first_score
    score = to_float64(first_score)
    for word in range(2, sum_layout.n_words):
        left_sum = vector.load(scratch.left_sums[word], start)
        score += to_float64(
            variance_score(weight, left_sum, sum_layout.weight, scratch.totals[word])
        )
    return to_float32(score)


@inline_function
def _score_classes(
    criterion: int, sum_layout: SumLayout, scratch: Scratch, start: int
) -> tuple[ScalarOrVector, ...]:
    n_left = weight = left_terms = right_terms = vector.broadcast(0)
    all_terms, mask = 0, (1 << sum_layout.weight_bits) - 1
    for word in range(sum_layout.n_words):
        left_sums = vector.load(scratch.left_sums[word], start)
        n_left += left_sums & ((1 << sum_layout.count_bits) - 1)
        left_sums, totals = (
            left_sums >> sum_layout.count_bits,
            scratch.totals[word] >> sum_layout.count_bits,
        )
        while totals:
            left, total = left_sums & mask, totals & mask
            weight += left
            left_terms += class_term(criterion, left, sum_layout.scale)
            right_terms += class_term(criterion, total - left, sum_layout.scale)
            all_terms += class_term(criterion, total, sum_layout.scale)
            left_sums, totals = (
                left_sums >> sum_layout.weight_bits,
                totals >> sum_layout.weight_bits,
            )
    return (
        class_score(
            criterion,
            weight,
            sum_layout.weight,
            left_terms,
            right_terms,
            all_terms,
            sum_layout.scale,
        ),
        n_left,
        weight,
    )
