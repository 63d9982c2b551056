"""Sparse rows without any walking: only the splits on a row's stored cells are looked at.

A *chain* is the path that zeros take from some node to a leaf. One starts at each root, and one at
each split's other child; it has the index of that tree's header, or of that split. A row leaves a
chain at the first split where one of its stored cells turns it the other way.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.host.memory import read_only
from gputrees.kernels.jit.decorators import allocating_kernel, cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.trees import Trees
from gputrees.kernels.rules.primitives import select
from gputrees.kernels.rules.routing import add_leaf, feature_in, value_goes_left

MOST_SPLITS = 2**30 - 1
_PROBES = 8

# Of the exits from one chain, the earliest has the greatest key. Its low half is the next chain.
_EXIT = np.dtype(
    [
        ("threshold", "f8"),
        ("key", "i8"),
        ("chain", "i4"),
        ("feature_flags", "i2"),
        ("zero_left", "i2"),
    ],
    align=True,
)


class Chains(NamedTuple):
    exits: Array  # the splits, by feature
    first_exits: Array  # [feature], and the total
    ends: Array  # [chain]: its leaf's first share, and its depth-first number
    roots: Array
    leaf_values: Array


class SparseRows(NamedTuple):
    """As in SciPy's canonical CSR."""

    starts: Array
    features: Array
    values: Array


@cpu_kernel
def count_steps(trees: Trees) -> float:
    """Of a training row through all the trees, roughly. Sparse tables grow very uneven ones."""
    total = 0
    for tree in range(trees.offsets.shape[0] - 1):
        splits = trees.splits[trees.offsets[tree, 0] :]
        for index in range(_PROBES):
            link, rank = splits[0].left, (index + 0.5) * splits[0].rows_before / _PROBES
            while link >= 0:
                split, total = splits[link], total + 1
                link = split.left if rank < split.rows_before else split.right
    return total / _PROBES


def sparse_rows(matrix: Any) -> SparseRows:
    arrays = (
        np.ascontiguousarray(matrix.indptr, np.int64),
        np.ascontiguousarray(matrix.indices, np.int32),
        np.ascontiguousarray(matrix.data, np.float64),
    )
    return SparseRows(*map(read_only, arrays))


def plan_chains(trees: Trees, n_features: int) -> Chains:
    """Of trees without sets."""
    roots = trees.offsets[:-1, 0].copy()
    counts = np.bincount(
        feature_in(np.delete(trees.splits["feature_flags"], roots)), minlength=n_features
    )
    first_exits = np.cumsum(np.append(0, counts))
    exits, ends = _list_exits(trees, first_exits.copy())
    return Chains(exits, first_exits, ends, roots, trees.leaf_values)


@allocating_kernel
def _list_exits(trees: Trees, places: Array) -> tuple[Array, Array]:
    exits, ends = np.empty(places[-1], _EXIT), np.empty((trees.splits.size, 2), np.int64)
    for tree in range(trees.offsets.shape[0] - 1):
        first = trees.offsets[tree, 0]
        stack, number = [(int64(trees.splits[first].left), first)], 0
        while stack:
            link, chain = stack.pop()
            if link < 0:
                ends[chain, 0], ends[chain, 1] = trees.offsets[tree, 1] + ~link, number
            else:
                split = trees.splits[first + link]
                own = exits[places[feature_in(split.feature_flags)]]
                zero_left = (
                    value_goes_left(
                        (split.threshold, split.feature_flags), trees.category_bitsets, 0.0
                    )
                    == 1
                )
                own.threshold, own.feature_flags, own.zero_left = (
                    split.threshold,
                    split.feature_flags & 1,
                    zero_left,
                )
                own.chain, own.key = chain, (2 * MOST_SPLITS - number) << 32 | (first + link)
                places[feature_in(split.feature_flags)] += 1
                stack.append((int64(split.right), first + link if zero_left else chain))
                stack.append((int64(split.left), chain if zero_left else first + link))
            number += 1
    return exits, ends


@cpu_kernel
def follow_chains(
    chains: Chains, rows: SparseRows, taken: Array, hard_vote: bool, totals: Array, leaves: Array
) -> None:
    """Add to `totals[row]`, or write `leaves[row, tree]`, whichever has columns.

    `taken` has a 0 for each chain, and is left so.
    """
    for row in range(rows.starts.size - 1):
        _mark_exits(chains, rows, row, taken, True)
        for tree in range(chains.roots.size):
            chain = uint64(chains.roots[tree])
            while taken[chain]:
                chain = uint64(taken[chain] & 0xFFFFFFFF)
            if leaves.shape[1]:
                leaves[row, tree] = chains.ends[chain, 1]
            else:
                add_leaf(chains.leaf_values, chains.ends[chain, 0], hard_vote, totals[row])
        _mark_exits(chains, rows, row, taken, False)


@inline_function
def _mark_exits(chains: Chains, rows: SparseRows, row: int, taken: Array, on: bool) -> None:
    no_bitsets = taken[:0]
    for cell in range(rows.starts[row], rows.starts[row + 1]):
        feature, value = uint64(rows.features[uint64(cell)]), rows.values[uint64(cell)]
        for index in range(chains.first_exits[feature], chains.first_exits[feature + uint64(1)]):
            own = chains.exits[uint64(index)]
            turns = (
                value_goes_left((own.threshold, own.feature_flags), no_bitsets, value)
                != own.zero_left
            )
            chain = uint64(own.chain)
            taken[chain] = max(taken[chain], select(turns, own.key, 0)) if on else 0
