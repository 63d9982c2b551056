"""Quantile regression forests: quantiles from the training rows that a forest has kept."""

import itertools
from collections.abc import Callable
from contextlib import closing
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from gputrees.kernels.host import tree_passes
from gputrees.kernels.host.quantiles import (
    NO_ROW,
    LeafRows,
    SortedLeaves,
    pool_quantiles,
    search_quantiles,
    sort_leaves,
)
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.layout.arrays import Float64Array, Int32Array, Int64Array
from gputrees.model.forest import Forest
from gputrees.model.leaf_samples import LeafSamples

_TOLERANCE = 1e-12  # so that rounding in the sum of the votes does not pass over an exact tie
# Leaves are pooled while they average no more rows than one of these. Searching is then slower.
_POOLED_ROWS, _POOLED_ROWS_PER_QUANTILE = 64, 16
_QUERIES_AT_ONCE = 1024
_MOST_NODE_VALUES = 1 << 25


class _SortedOutput(NamedTuple):
    distinct_targets: Float64Array
    row_ranks: Int32Array  # [training row]: the place of its target among those
    leaves: SortedLeaves


class QuantileForest:
    """Quantiles of the training targets that share a row's leaves."""

    def __init__(self, samples: LeafSamples) -> None:
        self._samples = samples
        self._leaf_rows = LeafRows(samples.starts, samples.members, samples.weights)
        bounds = [*samples.first_nodes.tolist(), len(samples.starts) - 1]
        self._tree_nodes = list(itertools.starmap(range, itertools.pairwise(bounds)))

    def predict(
        self, leaves: Int64Array, quantiles: Float64Array, n_jobs: int | None
    ) -> Float64Array:
        """The quantiles as [row, output, quantile], from `leaves[row, tree]`."""
        return self._of_neighbors(
            lambda rows: leaves[rows] + self._samples.first_nodes,
            np.full(len(leaves), NO_ROW),
            quantiles,
            n_jobs,
        )

    def _of_neighbors(
        self,
        nodes_of: Callable[[slice | Int64Array], Int64Array],
        left_out: Int64Array,
        quantiles: Float64Array,
        n_jobs: int | None,
    ) -> Float64Array:
        """`nodes_of` gives some queries' leaves, numbered through the whole forest."""
        starts, targets, n_trees = (
            self._samples.starts,
            self._samples.targets,
            len(self._tree_nodes),
        )
        found = np.empty((len(left_out), targets.shape[1], len(quantiles)))
        fractions = quantiles * (1 - _TOLERANCE)
        most_pooled = n_trees * max(_POOLED_ROWS, _POOLED_ROWS_PER_QUANTILE * len(quantiles))

        def pool(queries: slice) -> Int64Array:
            nodes = np.ascontiguousarray(nodes_of(queries))
            is_small = (starts[nodes + 1] - starts[nodes]).sum(axis=1) <= most_pooled
            found[queries][is_small] = pool_quantiles(
                self._leaf_rows, targets, nodes[is_small], left_out[queries][is_small], fractions
            )
            return queries.start + np.flatnonzero(~is_small)

        def search(part: slice) -> None:
            queries = large[part]
            nodes = np.ascontiguousarray(nodes_of(queries))
            rows, ranks = left_out[queries], np.empty((len(queries), len(quantiles)), np.int64)
            weights = np.where(rows == NO_ROW, 0.0, self._samples.weights[rows])
            for output, (distinct, row_ranks, sorted_leaves) in enumerate(sorted_outputs):
                search_quantiles(
                    sorted_leaves,
                    len(distinct),
                    nodes,
                    (row_ranks[rows], weights),
                    fractions,
                    ranks,
                )
                found[queries, output] = distinct[ranks]

        with closing(Workers(n_jobs)) as workers:
            work = 50 * n_trees * len(left_out)
            large = np.concatenate(workers.over_slices(pool, len(left_out), work, _QUERIES_AT_ONCE))
            if len(large):
                sorted_outputs = self._sorted_outputs
                workers.over_slices(search, len(large), work, _QUERIES_AT_ONCE)
        return found

    @cached_property
    def _sorted_outputs(self) -> list[_SortedOutput]:
        outputs = []
        for targets in self._samples.targets.T:
            distinct, inverse = np.unique_inverse(targets)
            row_ranks = inverse.astype(np.int32)
            trees = (sort_leaves(self._rows_of(nodes), row_ranks) for nodes in self._tree_nodes)
            counts, ranks, cumulative_weights = map(np.concatenate, zip(*trees, strict=True))
            leaves = SortedLeaves(np.cumsum(np.append(0, counts)), ranks, cumulative_weights)
            outputs.append(_SortedOutput(distinct, row_ranks, leaves))
        return outputs

    def _rows_of(self, nodes: range) -> LeafRows:
        return self._leaf_rows._replace(starts=self._samples.starts[nodes.start : nodes.stop + 1])


class MonotonicQuantileForest(QuantileForest):
    """Quantiles that keep the forest's monotonic constraints, which pooled ones would not.

    Each training row gets the quantiles of its neighbors. The trees then predict those as they do
    a target: a leaf's mean, clipped to the bounds that the splits above it set. Every step keeps
    the order of two quantiles, so they never cross.
    """

    def __init__(self, samples: LeafSamples, forest: Forest, monotonic_cst: Int64Array) -> None:
        super().__init__(samples)
        self._forest, self._monotonic_cst = forest, monotonic_cst
        self._node_values = lru_cache(maxsize=1)(self._find_node_values)

    def predict(
        self, leaves: Int64Array, quantiles: Float64Array, n_jobs: int | None
    ) -> Float64Array:
        """The quantiles as [row, 1, quantile], from `leaves[row, tree]`."""
        sums = np.zeros((len(leaves), len(quantiles)))
        step = max(_MOST_NODE_VALUES // len(self._samples.starts), 1)
        for start in range(0, len(quantiles), step):
            some = slice(start, start + step)
            values = self._node_values(tuple(quantiles[some]), n_jobs)
            for nodes, tree_leaves in zip(self._tree_nodes, leaves.T, strict=True):
                sums[:, some] += values[nodes.start + tree_leaves]
        return sums[:, None] / len(self._tree_nodes)

    def _find_node_values(self, quantiles: tuple[float, ...], n_jobs: int | None) -> Float64Array:
        """[node of the forest, quantile]"""
        targets, weights = self._samples.targets, self._samples.weights
        row_leaves = self._leaves_of_training_rows()
        row_quantiles = self._of_neighbors(
            lambda rows: row_leaves[rows] + self._samples.first_nodes,
            np.arange(len(weights)),
            np.array(quantiles),
            n_jobs,
        )[:, 0]
        row_quantiles = np.where(np.isnan(row_quantiles), targets, row_quantiles)  # no neighbors
        values = np.empty((len(self._samples.starts) - 1, len(quantiles)))
        for tree, nodes in enumerate(self._tree_nodes):
            structure = self._forest.structure(tree)
            right, directions = structure.right, self._monotonic_cst[structure.feature]
            node_weights, *node_sums = (
                tree_passes.sum_subtrees(
                    right, np.bincount(row_leaves[:, tree], terms, len(nodes)).astype(float)
                )
                for terms in (weights, *(weights * row_quantiles.T))
            )
            for column, sums in enumerate(node_sums):
                # A warm start can take the weight from all of a node's rows.
                means = np.full(len(nodes), sums[0] / node_weights[0])
                np.divide(sums, node_weights, out=means, where=node_weights > 0)
                tree_passes.clip_to_bounds(right, directions, means)
                values[nodes.start : nodes.stop, column] = means
        return values

    def _leaves_of_training_rows(self) -> Int32Array:
        """[training row, tree]"""
        leaves = np.empty((len(self._tree_nodes), len(self._samples.weights)), np.int32)
        for tree, nodes in enumerate(self._tree_nodes):
            starts, rows, _ = self._rows_of(nodes)
            leaves[tree, rows[starts[0] : starts[-1]]] = np.arange(len(nodes)).repeat(
                np.diff(starts)
            )
        return leaves.T
