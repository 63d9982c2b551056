"""LambdaMART's derivatives and the DCG. Threads divide the queries, and a vector holds 8 pairs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import uint64

from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import Float64Array, Int64Array
from gputrees.kernels.layout.boosting import GRADIENT, HESSIAN
from gputrees.kernels.layout.ranking import Queries
from gputrees.kernels.rules.boosting.ranking import (
    PairTerms,
    RankedRow,
    count_top,
    dcg_of,
    find_top,
    odds_of,
    pair_terms,
    query_factor,
)

# `find_top` sorts by insertion, which for more ranks is quick only on rows that are in order.
_MOST_INSERTED = 1000


class _Scratch(NamedTuple):
    """Room for one query, by position and padded to whole vectors, or by rank."""

    scores: Float64Array
    odds: Float64Array
    gains: Float64Array
    discounts: Float64Array
    gradients: Float64Array
    hessians: Float64Array
    top: Int64Array  # [rank]
    top_sums: PairTerms  # each [rank]: over the pairs in which that row is the upper


def write_pair_derivatives(
    queries: Queries, raw: Float64Array, out: Float64Array, workers: Workers
) -> None:
    """Write `out[gradient or hessian, row]` for the rows of the queries, at `raw[row]`."""
    _over_queries(_write_derivatives, queries, raw, out, workers)


def dcg_by_query(queries: Queries, raw: Float64Array, workers: Workers) -> Float64Array:
    """Each query's DCG, when the rows are in the order of `raw[row]`."""
    out = np.empty(len(queries.bounds) - 1)
    if count_top(queries, queries.longest) > _MOST_INSERTED:
        numbers = np.arange(len(out)).repeat(np.diff(queries.bounds))
        order = np.lexsort((-raw[queries.rows], numbers))
        queries = queries._replace(rows=queries.rows[order], gains=queries.gains[order])
    _over_queries(_write_dcg, queries, raw, out, workers)
    return out


def _over_queries(
    kernel: Callable[..., None],
    queries: Queries,
    raw: Float64Array,
    out: Float64Array,
    workers: Workers,
) -> None:
    n_top = count_top(queries, queries.longest)

    def run(positions: slice) -> None:
        """Take the queries that start among these positions, so that parts have equal rows."""
        first, stop = queries.bounds.searchsorted([positions.start, positions.stop]).tolist()
        by_position = np.ones((6, queries.longest + WIDTH))
        top, top_sums = np.empty(n_top, np.int64), PairTerms(*np.empty((3, n_top)))
        scratch = _Scratch._make([*by_position, top, top_sums])
        kernel(queries, first, stop, raw, scratch, out)

    workers.over_slices(run, len(queries.rows), len(queries.rows) * n_top // 4, each=2)


@inline_function
def _rank(rows: Int64Array, raw: Float64Array, scratch: _Scratch, top: Int64Array) -> None:
    """Fetch a query's scores, and find its top rows."""
    for position in range(rows.size):
        scratch.scores[uint64(position)] = raw[uint64(rows[uint64(position)])]
    find_top(scratch.scores[: rows.size], top)


@cpu_kernel
def _write_dcg(
    queries: Queries, first: int, stop: int, raw: Float64Array, scratch: _Scratch, out: Float64Array
) -> None:
    """Write `out[query]` for the queries from `first` to `stop`."""
    for query in range(first, stop):
        start, end = queries.bounds[query], queries.bounds[query + 1]
        top = scratch.top[: count_top(queries, end - start)]
        _rank(queries.rows[start:end], raw, scratch, top)
        scores = scratch.scores[: end - start]
        out[query] = dcg_of(scores, queries.gains[start:end], queries.discounts, top)


@cpu_kernel
def _write_derivatives(
    queries: Queries, first: int, stop: int, raw: Float64Array, scratch: _Scratch, out: Float64Array
) -> None:
    """Write `out[gradient or hessian, row]` for the queries from `first` to `stop`."""
    for query in range(first, stop):
        start, end = queries.bounds[query], queries.bounds[query + 1]
        rows, top = queries.rows[start:end], scratch.top[: count_top(queries, end - start)]
        _rank(rows, raw, scratch, top)
        _start_query(queries.gains[start:end], queries.discounts, top, scratch)
        for rank in range(top.size):
            _add_pairs(rank, rows.size, scratch)
        for rank in range(top.size):
            scratch.gradients[top[rank]] -= scratch.top_sums.gradient[rank]
            scratch.hessians[top[rank]] += scratch.top_sums.hessian[rank]
        factor = query_factor(scratch.top_sums.size[: top.size])
        for position in range(rows.size):
            row = uint64(rows[uint64(position)])
            out[GRADIENT, row] = scratch.gradients[uint64(position)] * factor
            out[HESSIAN, row] = scratch.hessians[uint64(position)] * factor


@inline_function
def _start_query(
    gains: Float64Array, discounts: Float64Array, top: Int64Array, scratch: _Scratch
) -> None:
    last_top_score = scratch.scores[top[top.size - 1]]
    for start in range(0, gains.size, WIDTH):
        odds = odds_of(vector.load(scratch.scores, start), last_top_score)
        vector.store(scratch.odds, start, odds)
        vector.store(scratch.gains, start, vector.load_some(gains, start, gains.size - start))
        vector.store(scratch.discounts, start, vector.broadcast(discounts[top.size]))
        vector.store(scratch.gradients, start, vector.broadcast(0.0))
        vector.store(scratch.hessians, start, vector.broadcast(0.0))
    # The padding is below no row, and so is in no pair.
    vector.store(scratch.discounts, gains.size, vector.broadcast(discounts[0]))
    for rank in range(top.size):
        scratch.discounts[top[rank]] = discounts[rank]


@inline_function
def _add_pairs(rank: int, n_rows: int, scratch: _Scratch) -> None:
    """Add one top row's pairs to the rows below it, and keep its own sums apart."""
    scores, odds, gains, discounts, gradients, hessians, top, top_sums = scratch
    upper = RankedRow(scores[top[rank]], odds[top[rank]], gains[top[rank]], discounts[top[rank]])
    gradient_sums = hessian_sums = size_sums = vector.broadcast(0.0)
    for start in range(0, n_rows, WIDTH):
        lower = RankedRow(
            vector.load(scores, start),
            vector.load(odds, start),
            vector.load(gains, start),
            vector.load(discounts, start),
        )
        gradient, hessian, size = pair_terms(upper, lower)
        vector.store(gradients, start, vector.load(gradients, start) + gradient)
        vector.store(hessians, start, vector.load(hessians, start) + hessian)
        gradient_sums += gradient
        hessian_sums += hessian
        size_sums += size
    top_sums.gradient[rank] = vector.reduce_add(gradient_sums)
    top_sums.hessian[rank] = vector.reduce_add(hessian_sums)
    top_sums.size[rank] = vector.reduce_add(size_sums)
