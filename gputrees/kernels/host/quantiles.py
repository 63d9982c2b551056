"""Weighted quantiles, and those of the training targets that share a row's leaves.

Each tree has one vote, which the training rows in the leaf divide by weight. The rows of small
leaves are pooled and sorted for each query. Large leaves are sorted once, and then searched.
"""

import math
from typing import NamedTuple

import numpy as np

from gputrees.kernels.jit.decorators import (
    allocating_function,
    allocating_kernel,
    cpu_kernel,
    inline_function,
)
from gputrees.kernels.layout.arrays import Float64Array, Int32Array, Int64Array

NO_ROW = -1
_LEAST_VOTE = 1e-300  # so that the lightest row still counts at the quantile 0


class LeafRows(NamedTuple):
    """The training rows in each node of a forest. Only leaves have any."""

    starts: Int64Array  # [node]: where its rows start in `rows`; one more at the end
    rows: Int32Array
    weights: Float64Array  # [training row]


class SortedLeaves(NamedTuple):
    """Each leaf's distinct targets in rising order, with the weight of its rows up to each."""

    starts: Int64Array  # [node]: where its entries start; one more at the end
    ranks: Int32Array  # [entry]: among all the distinct targets
    cumulative_weights: Float64Array  # [entry]


@allocating_function
def weighted_quantiles(
    values: Float64Array, weights: Float64Array, fractions: Float64Array
) -> Float64Array:
    """For each fraction, the least value that has that much of the weight at or below it."""
    order = np.argsort(values, kind="mergesort")
    cumulative = np.cumsum(weights[order])
    return values[order[np.searchsorted(cumulative, fractions * cumulative[-1])]]


@allocating_kernel
def pool_quantiles(
    leaf_rows: LeafRows,
    targets: Float64Array,
    leaves: Int64Array,
    left_out: Int64Array,
    fractions: Float64Array,
) -> Float64Array:
    """Pool `targets[row, output]` in `leaves[query, tree]`; return [query, output, fraction].

    The training row `left_out[query]` gets no vote. A query with no votes gives NaN.
    """
    starts, rows, weights = leaf_rows
    quantiles = np.full((len(leaves), targets.shape[1], fractions.size), math.nan)
    votes, voters = np.zeros(weights.size), np.empty(weights.size, np.int64)
    for query in range(len(leaves)):
        n_voters = 0
        for leaf in leaves[query]:
            leaf_weight = 0.0
            for position in range(starts[leaf], starts[leaf + 1]):
                leaf_weight += weights[rows[position]]
            for position in range(starts[leaf], starts[leaf + 1]):
                row = rows[position]
                if row == left_out[query]:
                    continue
                if not votes[row]:
                    voters[n_voters] = row
                    n_voters += 1
                votes[row] += max(weights[row] / leaf_weight, _LEAST_VOTE)
        if n_voters:
            pooled = voters[:n_voters]
            for output in range(targets.shape[1]):
                found = weighted_quantiles(targets[pooled, output], votes[pooled], fractions)
                for index in range(fractions.size):
                    quantiles[query, output, index] = found[index]
            votes[pooled] = 0.0
    return quantiles


class LeafEntries(NamedTuple):
    """Some nodes' part of `SortedLeaves`, in a form that can be concatenated."""

    counts: Int64Array  # [node]: of its entries
    ranks: Int32Array
    cumulative_weights: Float64Array


@allocating_kernel
def sort_leaves(leaf_rows: LeafRows, row_ranks: Int32Array) -> LeafEntries:
    """Order each leaf's targets. `row_ranks[training row]` is the rank of that row's."""
    starts, rows, weights = leaf_rows
    counts, n_entries = np.zeros(starts.size - 1, np.int64), 0
    ranks = np.empty(starts[-1] - starts[0], np.int32)
    cumulative_weights = np.empty(ranks.size)
    for node in range(counts.size):
        node_rows, weight = rows[starts[node] : starts[node + 1]], 0.0
        for row in node_rows[np.argsort(row_ranks[node_rows], kind="mergesort")]:
            if not counts[node] or row_ranks[row] != ranks[n_entries - 1]:
                counts[node] += 1
                n_entries += 1
            weight += weights[row]
            ranks[n_entries - 1], cumulative_weights[n_entries - 1] = row_ranks[row], weight
    return LeafEntries(counts, ranks[:n_entries].copy(), cumulative_weights[:n_entries].copy())


@cpu_kernel
def search_quantiles(
    sorted_leaves: SortedLeaves,
    n_ranks: int,
    leaves: Int64Array,
    left_out: tuple[Int32Array, Float64Array],
    fractions: Float64Array,
    ranks: Int64Array,
) -> None:
    """As `pool_quantiles` for one output, by bisection. It writes `ranks[query, fraction]`.

    `left_out` holds, for each query, the rank and the weight of the row that gets no vote.
    """
    left_out_ranks, left_out_weights = left_out
    for query in range(len(leaves)):
        left_out_rank, left_out_votes = left_out_ranks[query], 0.0
        for leaf in leaves[query]:
            if sorted_leaves.starts[leaf] < sorted_leaves.starts[leaf + 1]:
                left_out_votes += left_out_weights[query] / _leaf_weight(sorted_leaves, leaf)
        all_votes = _votes_up_to(sorted_leaves, leaves[query], n_ranks) - left_out_votes
        for index in range(fractions.size):
            needed, low, high = max(fractions[index] * all_votes, _LEAST_VOTE), 0, n_ranks - 1
            while low < high:
                middle = (low + high) // 2
                votes = _votes_up_to(sorted_leaves, leaves[query], middle)
                if middle >= left_out_rank:
                    votes -= left_out_votes
                if votes >= needed:
                    high = middle
                else:
                    low = middle + 1
            ranks[query, index] = low


@inline_function
def _leaf_weight(sorted_leaves: SortedLeaves, leaf: int) -> float:
    return sorted_leaves.cumulative_weights[sorted_leaves.starts[leaf + 1] - 1]


@inline_function
def _votes_up_to(sorted_leaves: SortedLeaves, leaves: Int64Array, rank: int) -> float:
    votes = 0.0
    for leaf in leaves:
        start, stop = sorted_leaves.starts[leaf], sorted_leaves.starts[leaf + 1]
        count = np.searchsorted(sorted_leaves.ranks[start:stop], rank, side="right")
        if count:
            weight = sorted_leaves.cumulative_weights[start + count - 1]
            votes += max(weight / _leaf_weight(sorted_leaves, leaf), _LEAST_VOTE)
    return votes
