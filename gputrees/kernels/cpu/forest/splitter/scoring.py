"""Choosing the best of the candidate splits that a search has listed with their packed sums.

Weights and counts of rows are below 2**31, and so are scored in narrow lanes.
"""

import math
from typing import NamedTuple

from gputrees.kernels.cpu.forest.scratch import Scratch
from gputrees.kernels.cpu.forest.splitter.packed_sums import SumLayout, unpack_variance
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH, Vector
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.forest import TreeParams
from gputrees.kernels.rules.criteria import (
    FORBIDDEN,
    class_score,
    class_term,
    variance_score,
)
from gputrees.kernels.rules.primitives import ScalarOrVector, select, to_float32, to_float64
from gputrees.kernels.rules.split_key import NO_SPLIT, both_sides_have, split_key


class _ClassSums(NamedTuple):
    """Of eight candidates."""

    left_rows: Vector
    left_weight: Vector
    left_terms: Vector
    right_terms: Vector


@inline_function
def best_candidate(params: TreeParams, layout: SumLayout, scratch: Scratch, count: int) -> int:
    """The greatest split key among the first `count` of `left_sums` and `candidate_ids`."""
    # Inlined, the constants of every criterion would be computed for each node.
    if not layout.classes:
        return _best_by_variance(params, layout, scratch, count)
    return _best_by_classes(params, layout, scratch, count)


@inline_function
def _keys(
    params: TreeParams,
    layout: SumLayout,
    scratch: Scratch,
    candidates: range,
    score: Vector,
    left_rows: Vector,
    left_weight: Vector,
) -> Vector:
    """The keys of the first eight `candidates`. Those that are not allowed are below NO_SPLIT."""
    # `sides_allowed` as a limit on the score: LLVM would repack a mask at each branch or widening.
    inside = vector.iota_narrow() < candidates.stop - candidates.start
    allowed = both_sides_have(params.min_weight_leaf, vector.narrow(left_weight), layout.weight)
    limit = to_float32(select(inside & allowed, math.inf, FORBIDDEN))
    if params.min_samples_leaf > 1:
        allowed = both_sides_have(params.min_samples_leaf, vector.narrow(left_rows), layout.n_rows)
        limit = select(allowed, limit, FORBIDDEN)
    ids = vector.load(scratch.candidate_ids, candidates.start)
    return split_key(min(score, limit), ids, True)


@inline_function
def _left_word(scratch: Scratch, word: int, start: int) -> ScalarOrVector:
    # The mask changes nothing, but lets the compiler use the unsigned shift that AVX2 has.
    return vector.load(scratch.left_sums[word], start) & (2**63 - 1)


@noinline_function
def _best_by_variance(params: TreeParams, layout: SumLayout, scratch: Scratch, count: int) -> int:
    best = vector.broadcast(NO_SPLIT)
    total = unpack_variance(layout, scratch.node_sums[0], scratch.node_sums[1]).total
    for start in range(0, count, WIDTH):
        first = second = _left_word(scratch, 0, start)
        if layout.has_wide_sums:
            second = vector.load(scratch.left_sums[1], start)
        left = unpack_variance(layout, first, second)
        weight = vector.narrow(left.weight)
        score = variance_score(weight, left.total, layout.weight, total)
        if params.n_outputs > 1:
            score = _add_other_outputs(layout, scratch, start, weight, score)
        keys = _keys(params, layout, scratch, range(start, count), score, left.n_rows, weight)
        best = max(best, keys)
    return vector.reduce_max(best)


@inline_function
def _add_other_outputs(
    layout: SumLayout, scratch: Scratch, start: int, left_weight: Vector, first_score: Vector
) -> Vector:
    score = to_float64(first_score)
    for word in range(2, layout.n_words):
        left_sum, total = vector.load(scratch.left_sums[word], start), scratch.node_sums[word]
        score += to_float64(variance_score(left_weight, left_sum, layout.weight, total))
    return to_float32(score)


@noinline_function
def _best_by_classes(params: TreeParams, layout: SumLayout, scratch: Scratch, count: int) -> int:
    best, criterion = vector.broadcast(NO_SPLIT), params.criterion
    all_terms = _sum_node_terms(criterion, layout, scratch)
    for start in range(0, count, WIDTH):
        n_rows, weight, left, right = _sum_classes(criterion, layout, scratch, start)
        score = class_score(criterion, weight, layout.weight, left, right, all_terms, layout.scale)
        best = max(best, _keys(params, layout, scratch, range(start, count), score, n_rows, weight))
    return vector.reduce_max(best)


@inline_function
def _sum_node_terms(criterion: int, layout: SumLayout, scratch: Scratch) -> int:
    terms = 0
    for word in range(layout.n_words):
        fields = scratch.node_sums[word] >> layout.count_bits
        while fields:
            terms += class_term(criterion, fields & ((1 << layout.weight_bits) - 1), layout.scale)
            fields >>= layout.weight_bits
    return terms


@inline_function
def _sum_classes(criterion: int, layout: SumLayout, scratch: Scratch, start: int) -> _ClassSums:
    left_rows = left_weight = left_terms = right_terms = vector.broadcast(0)
    field_bits, scale = layout.weight_bits, layout.scale
    for word in range(layout.n_words):
        left_fields = _left_word(scratch, word, start)
        left_rows += left_fields & ((1 << layout.count_bits) - 1)
        left_fields = left_fields >> layout.count_bits
        node_fields = scratch.node_sums[word] >> layout.count_bits
        while node_fields:
            left = left_fields & ((1 << field_bits) - 1)
            right = (node_fields & ((1 << field_bits) - 1)) - left
            left_weight += left
            left_terms += class_term(criterion, left, scale)
            right_terms += class_term(criterion, right, scale)
            left_fields, node_fields = left_fields >> field_bits, node_fields >> field_bits
    return _ClassSums(left_rows, left_weight, left_terms, right_terms)
