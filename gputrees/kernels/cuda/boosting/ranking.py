"""LambdaMART's derivatives. A thread ranks a query, and a block sums its pairs.

A pair is computed once for each of its rows. That takes no atomics, and adds in the CPU's order.
"""

from typing import NamedTuple

import cupy as cp
import numpy as np

from gputrees.kernels.cuda.boosting.state import items_of_thread
from gputrees.kernels.cuda.compiler import Kernel, cuda, device_function, kernel
from gputrees.kernels.cuda.warp import group_sum
from gputrees.kernels.layout.arrays import Float64Array, Int64Array
from gputrees.kernels.layout.boosting import GRADIENT, HESSIAN
from gputrees.kernels.layout.ranking import PAIR_LANES, Queries
from gputrees.kernels.rules.boosting.ranking import (
    RankedRow,
    count_top,
    find_top,
    odds_of,
    pair_terms,
    query_factor,
)
from gputrees.kernels.rules.primitives import multiply_unfused

_QUERY_THREADS = 128  # few queries have more rows


class Ranked(NamedTuple):
    """By position. What goes by rank begins at its query's first position too."""

    scores: Float64Array
    top: Int64Array  # by rank: a position, counted from the query's first
    odds: Float64Array
    discounts: Float64Array
    sizes: Float64Array  # by rank: the sum of the sizes of that row's pairs


def write_pair_derivatives(queries: Queries, raw: Float64Array, out: Float64Array) -> None:
    """Write `out[gradient or hessian, row]` for the rows of the queries, at `raw[row]`."""
    n_queries, size = len(queries.bounds) - 1, len(queries.rows)
    ranked = Ranked(raw[queries.rows], cp.empty(size, np.int64), *cp.empty((3, size)))
    rank_queries.launch_threads(n_queries, queries, ranked)
    sum_pairs.launch(n_queries, queries, ranked, out)


@Kernel
def rank_queries(queries: Queries, ranked: Ranked) -> None:
    """Fill `ranked.top` from `ranked.scores`."""
    for query in items_of_thread(queries.bounds.size - 1):
        start, end = queries.bounds[query], queries.bounds[query + 1]
        n_top = count_top(queries, end - start)
        find_top(ranked.scores[start:end], ranked.top[start : start + n_top])


@device_function
def _row_at(queries: Queries, ranked: Ranked, at: int) -> RankedRow:
    return RankedRow(ranked.scores[at], ranked.odds[at], queries.gains[at], ranked.discounts[at])


@kernel(threads=_QUERY_THREADS, resident_blocks=6)
def sum_pairs(queries: Queries, ranked: Ranked, out: Float64Array) -> None:
    """Write `out[gradient or hessian, row]` for the rows of this block's query."""
    start, end = queries.bounds[cuda.blockIdx.x], queries.bounds[cuda.blockIdx.x + 1]
    n_top, thread = count_top(queries, end - start), cuda.threadIdx.x
    last_top_score = ranked.scores[start + ranked.top[start + n_top - 1]]
    for position in range(start + thread, end, _QUERY_THREADS):
        ranked.odds[position] = odds_of(ranked.scores[position], last_top_score)
        ranked.discounts[position] = queries.discounts[n_top]
    cuda.syncthreads()
    for rank in range(thread, n_top, _QUERY_THREADS):
        ranked.discounts[start + ranked.top[start + rank]] = queries.discounts[rank]
    cuda.syncthreads()
    for position in range(start + thread, end, _QUERY_THREADS):
        _sum_pairs_above(queries, ranked, start, n_top, position, out)
    cuda.syncthreads()
    for first_rank in range(0, n_top, _QUERY_THREADS // PAIR_LANES):
        _add_pairs_below(queries, ranked, start, end, first_rank + thread // PAIR_LANES, out)
    cuda.syncthreads()
    factor = query_factor(ranked.sizes[start : start + n_top])
    for position in range(start + thread, end, _QUERY_THREADS):
        row = queries.rows[position]
        out[GRADIENT, row] = multiply_unfused(out[GRADIENT, row], factor)
        out[HESSIAN, row] = multiply_unfused(out[HESSIAN, row], factor)


@device_function
def _sum_pairs_above(
    queries: Queries, ranked: Ranked, start: int, n_top: int, position: int, out: Float64Array
) -> None:
    lower, gradient, hessian = _row_at(queries, ranked, position), 0.0, 0.0
    for rank in range(n_top):
        terms = pair_terms(_row_at(queries, ranked, start + ranked.top[start + rank]), lower)
        gradient, hessian = gradient + terms.gradient, hessian + terms.hessian
    out[GRADIENT, queries.rows[position]], out[HESSIAN, queries.rows[position]] = gradient, hessian


@device_function
def _add_pairs_below(
    queries: Queries, ranked: Ranked, start: int, end: int, rank: int, out: Float64Array
) -> None:
    """A lane group takes one top row. Every lane must come here, even if its `rank` has none."""
    lane, is_top = cuda.threadIdx.x % PAIR_LANES, rank < count_top(queries, end - start)
    upper_position, gradient, hessian, size = start, 0.0, 0.0, 0.0
    if is_top:
        upper_position = start + ranked.top[start + rank]
        upper = _row_at(queries, ranked, upper_position)
        for position in range(start + lane, end, PAIR_LANES):
            terms = pair_terms(upper, _row_at(queries, ranked, position))
            gradient += terms.gradient
            hessian += terms.hessian
            size += terms.size
    gradient, hessian = group_sum(gradient, PAIR_LANES), group_sum(hessian, PAIR_LANES)
    size = group_sum(size, PAIR_LANES)
    if is_top and lane == 0:
        out[GRADIENT, queries.rows[upper_position]] -= gradient
        out[HESSIAN, queries.rows[upper_position]] += hessian
        ranked.sizes[start + rank] = size
