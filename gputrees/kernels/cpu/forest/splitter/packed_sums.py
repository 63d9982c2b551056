"""A node's statistics as bit fields of 64-bit words, so that one addition counts a row.

Each word starts with a row count, if anything needs one. For variance, the weight and the
sum of targets follow, the sum in a word of its own if it does not fit or there are several
outputs. For classes, the weight of each class that is present follows, in as many words as that
takes. Fields are as wide as the node's totals need, so small nodes have few words.
"""

from typing import NamedTuple

from numba import int64, uint32

from gputrees.kernels.cpu.forest.multioutput import one_output
from gputrees.kernels.cpu.forest.scratch import OutputScratch, Rows, Scratch
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.jit.decorators import inlined
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.forest import VARIANCE, Settings, Summary
from gputrees.kernels.rules.criteria import (
    TARGET_BITS,
    class_score,
    class_term,
    node_scale,
    quantise,
    variance_score,
)
from gputrees.kernels.rules.forest_nodes import weight_in
from gputrees.kernels.rules.primitives import Numbers, bit_length, narrow, select, truncate, widen
from gputrees.kernels.rules.split_key import NO_SPLIT, key_of, sides_allowed


class Packing(NamedTuple):
    n_rows: int
    weight: int
    scale: float
    n_words: int
    wide_sums: bool
    count_bits: int
    weight_bits: int
    classes: int  # a bit for each class that is present
    classes_per_word: int


@inlined
def plan_packing(settings: Settings, rows: Rows, summary: Summary, counts_rows: bool) -> Packing:
    count_bits = bit_length(rows.n_rows) if counts_rows or settings.min_rows_leaf > 1 else 0
    weight_bits = bit_length(summary.weight)
    wide_sum, classes, per_word = False, 0, 0
    if settings.criterion == VARIANCE:
        sum_bits = weight_bits + (0 if settings.n_classes else TARGET_BITS)
        wide_sum = count_bits + weight_bits + sum_bits > 63 or settings.n_outputs > 1
        n_words = 1 + wide_sum * settings.n_outputs
    else:
        present = vector.repeat(0)
        for start in range(0, rows.n_rows, vector.WIDTH):
            present |= _class_bits(rows, start, summary)
        classes = vector.union(present)
        n_words, per_word = 1, vector.count_bits(classes)
        if count_bits + per_word * weight_bits > 63:
            per_word = int64(uint32(63 - count_bits) // uint32(weight_bits))
            n_words = int64(uint32(vector.count_bits(classes) - 1) // uint32(per_word)) + 1
    return Packing(
        rows.n_rows,
        summary.weight,
        node_scale(settings, summary),
        n_words,
        wide_sum,
        count_bits,
        weight_bits,
        classes,
        per_word,
    )


@inlined
def _targets_at(rows: Rows, start: int, summary: Summary) -> Numbers:
    inside = vector.numbers() < rows.n_rows - start
    return select(inside, vector.load(rows.targets, start), summary.low)


@inlined
def _class_bits(rows: Rows, start: int, summary: Summary) -> Numbers:
    return 1 << truncate(_targets_at(rows, start, summary))


@inlined
def _weights_at(rows: Rows, start: int) -> Numbers:
    inside = vector.numbers() < rows.n_rows - start
    return select(inside, weight_in(vector.load(rows.samples, start)), 0)


@inlined
def _weighted_targets(
    rows: Rows, start: int, summary: Summary, weights: Numbers, scale: float
) -> Numbers:
    return weights * (quantise(_targets_at(rows, start, summary), summary.low, scale) & 0xFFFFFFFF)


@inlined
def pack_rows(rows: Rows, summary: Summary, packing: Packing, scratch: Scratch) -> None:
    """Fill `amounts`, `totals` and, where the packing has a use for them, `words`, `wide_sums`."""
    counted = min(packing.count_bits, 1)
    # (index * reciprocal) >> 16 divides a class's index by the classes in a word.
    reciprocal = int64(65536.0 / packing.classes_per_word) + 1 if packing.classes else 0
    total = vector.repeat(0)
    for start in range(0, rows.n_rows, vector.WIDTH):
        inside = vector.numbers() < rows.n_rows - start
        weight, word = _weights_at(rows, start), vector.repeat(0)
        if packing.classes:
            field = vector.count_bits((_class_bits(rows, start, summary) - 1) & packing.classes)
            if packing.n_words > 1:
                word = (field * reciprocal) >> 16
                field = field - word * packing.classes_per_word
            fields = weight << (field * packing.weight_bits)
        else:
            weighted = _weighted_targets(rows, start, summary, weight, packing.scale)
            if packing.wide_sums:
                vector.store(scratch.wide_sums[0], start, weighted)
                fields = weight
            else:
                fields = (weighted << packing.weight_bits) | weight
        amount = (fields << packing.count_bits) | select(inside, counted, 0)
        vector.store(scratch.amounts, start, amount)
        vector.store(scratch.words, start, word)
        total += amount
    scratch.totals[0] = vector.total(total)
    if packing.n_words > 1:
        _pack_outputs(scratch.outputs, rows, summary, packing.scale, scratch.wide_sums)
        _total_each_word(packing, scratch)


@inlined
def _pack_outputs(
    outputs: OutputScratch | None, rows: Rows, summary: Summary, scale: float, sums: Array
) -> None:
    if outputs is None:
        return
    for output in range(sums.shape[0]):
        own_rows, own = one_output(outputs, rows, summary, output)
        for start in range(0, rows.n_rows, vector.WIDTH):
            weighted = _weighted_targets(own_rows, start, own, _weights_at(rows, start), scale)
            vector.store(sums[output], start, weighted)


@inlined
def _total_each_word(packing: Packing, scratch: Scratch) -> None:
    for word in range(packing.n_words):
        total = vector.repeat(0)
        for start in range(0, packing.n_rows, vector.WIDTH):
            if packing.wide_sums and word:
                total += vector.load(scratch.wide_sums[word - 1], start)
            else:
                amounts = vector.load(scratch.amounts, start)
                total += select(vector.load(scratch.words, start) == word, amounts, 0)
        scratch.totals[word] = vector.total(total)


@inlined
def amount_in_word(packing: Packing, scratch: Scratch, position: int, word: int) -> int:
    if packing.n_words == 1:
        return scratch.amounts[position]
    if packing.wide_sums and word:
        return scratch.wide_sums[word - 1, position]
    return select(scratch.words[position] == word, scratch.amounts[position], 0)


@inlined
def best_candidate(settings: Settings, packing: Packing, scratch: Scratch, count: int) -> int:
    """The greatest key among the first `count` candidates in `lefts` and `tags`."""
    best = vector.repeat(NO_SPLIT)
    for start in range(0, count, vector.WIDTH):
        if packing.classes:
            score, n_left, weight = _score_classes(settings.criterion, packing, scratch, start)
        else:
            score, n_left, weight = _score_variance(packing, scratch, start)
        allowed = sides_allowed(settings, n_left, packing.n_rows, weight, packing.weight)
        inside = vector.numbers() < count - start
        best = max(best, key_of(score, vector.load(scratch.tags, start), allowed & inside))
    return vector.greatest(best)


@inlined
def unpack_variance(packing: Packing, first: Numbers, second: Numbers) -> tuple[Numbers, ...]:
    """The rows, the weight and the sum in a first word and, if the sum is wide, a second."""
    n_rows, rest = first & ((1 << packing.count_bits) - 1), first >> packing.count_bits
    weight = rest & ((1 << packing.weight_bits) - 1)
    return n_rows, weight, second if packing.wide_sums else rest >> packing.weight_bits


@inlined
def _score_variance(packing: Packing, scratch: Scratch, start: int) -> tuple[Numbers, ...]:
    first = second = vector.load(scratch.lefts[0], start)
    if packing.wide_sums:
        second = vector.load(scratch.lefts[1], start)
    n_left, weight, left_sum = unpack_variance(packing, first, second)
    total = unpack_variance(packing, scratch.totals[0], scratch.totals[1])[2]
    score = variance_score(weight, left_sum, packing.weight, total)
    return (
        _add_other_outputs(scratch.outputs, packing, scratch, (start, weight, score)),
        n_left,
        weight,
    )


@inlined
def _add_other_outputs(
    outputs: OutputScratch | None,
    packing: Packing,
    scratch: Scratch,
    candidates: tuple[int, Numbers, Numbers],
) -> Numbers:
    start, weight, first_score = candidates
    if outputs is None:
        return first_score
    score = widen(first_score)
    for word in range(2, packing.n_words):
        left_sum = vector.load(scratch.lefts[word], start)
        score += widen(variance_score(weight, left_sum, packing.weight, scratch.totals[word]))
    return narrow(score)


@inlined
def _score_classes(
    criterion: int, packing: Packing, scratch: Scratch, start: int
) -> tuple[Numbers, ...]:
    n_left = weight = left_terms = right_terms = vector.repeat(0)
    all_terms, mask = 0, (1 << packing.weight_bits) - 1
    for word in range(packing.n_words):
        lefts = vector.load(scratch.lefts[word], start)
        n_left += lefts & ((1 << packing.count_bits) - 1)
        lefts, totals = lefts >> packing.count_bits, scratch.totals[word] >> packing.count_bits
        while totals:
            left, total = lefts & mask, totals & mask
            weight += left
            left_terms += class_term(criterion, left, packing.scale)
            right_terms += class_term(criterion, total - left, packing.scale)
            all_terms += class_term(criterion, total, packing.scale)
            lefts, totals = lefts >> packing.weight_bits, totals >> packing.weight_bits
    terms = (left_terms, right_terms, all_terms)
    return class_score(criterion, weight, packing.weight, terms, packing.scale), n_left, weight
