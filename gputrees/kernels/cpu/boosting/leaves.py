"""The CPU's `LeafKernels`: passes over the rows that give leaves their values, and add them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import uint64

from gputrees.kernels.cpu.boosting.gradients import derivatives_at, weights_at
from gputrees.kernels.cpu.boosting.losses import CpuLosses
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import Float64Array, Int64Array, ceil_div
from gputrees.kernels.layout.boosting import GRADIENT, HESSIAN, LossInputs
from gputrees.kernels.rules.boosting.multi_output_trees import leaf_terms
from gputrees.kernels.rules.primitives import multiply_unfused

# Rows that go through every column together. The sums of the fewer stay in the L1 cache.
_FEW_ROWS, _MANY_ROWS = 512, 16384


class CpuLeafKernels(CpuLosses):
    """Threads divide the rows."""

    def project_gradients(self, directions: Float64Array, out: Float64Array) -> Float64Array:
        loss, scores = self._boost.newton.loss, self._scores

        def project(start: int, stop: int) -> Float64Array:
            bounds, sums = (
                np.zeros((len(scores.raw), 2)),
                aligned((len(directions) + 1, _FEW_ROWS), float),
            )
            _project(loss, scores, start, stop, directions, sums, out, bounds)
            return bounds

        return np.max(
            [
                np.zeros((len(scores.raw), 2)),
                *over_rows(self._workers, project, scores.n_rows, len(scores.raw)),
            ],
            axis=0,
        )

    def sum_leaves(
        self, nodes: Int64Array, weights: Float64Array, scales: Float64Array, limit: float, n: int
    ) -> Int64Array:
        loss, scores = self._boost.newton.loss, self._scores._replace(weights=weights)

        def add_up(start: int, stop: int) -> Int64Array:
            sums = np.zeros((len(scales), n, 2), np.int64)
            by_lane = aligned(2 * WIDTH * n, np.int64, zeroed=True)
            _sum_leaves(loss, scores, start, stop, nodes, scales, limit, by_lane, sums)
            return sums

        return sum(
            over_rows(self._workers, add_up, scores.n_rows, len(scores.raw)),
            np.zeros((len(scales), n, 2), np.int64),
        )

    def add_leaves(
        self, scores: LossInputs, nodes: Int64Array, values: Float64Array, first_column: int
    ) -> None:
        def add(start: int, stop: int) -> None:
            _add_leaves(scores, start, stop, nodes, values, first_column)

        over_rows(self._workers, add, scores.n_rows, len(values))


def over_rows(
    workers: Workers, function: Callable[[int, int], Any], n_rows: int, n_columns: int
) -> list[Any]:
    """Call `function(start, stop)` for each thread's rows, which start at a whole vector."""
    return workers.over_slices(
        lambda part: function(part.start * WIDTH, min(part.stop * WIDTH, n_rows)),
        ceil_div(n_rows, WIDTH),
        n_rows * n_columns // 4,
        each=1,
    )


@cpu_kernel
def _project(
    loss: int,
    scores: LossInputs,
    first_row: int,
    stop_row: int,
    directions: Float64Array,
    sums: Float64Array,
    out: Float64Array,
    bounds: Float64Array,
) -> None:
    """Write `out[gradient or hessian, tree, row]`, and raise `bounds[column, gradient or hessian]`.

    `sums` is scratch for a block of rows: each tree's gradients, and then the hessians.
    """
    n_trees, hessian_sums = len(directions), sums[-1]
    for first in range(first_row, stop_row, _FEW_ROWS):
        n_rows = min(_FEW_ROWS, stop_row - first)
        for start in range(0, sums.size, WIDTH):
            vector.store(vector.flat(sums), start, vector.broadcast(0.0))
        for column in range(len(scores.raw)):
            largest_gradients = largest_hessians = vector.broadcast(0.0)
            for start in range(0, n_rows, WIDTH):
                gradients, hessians = derivatives_at(loss, scores, column, first + start)
                for tree in range(n_trees):
                    terms = multiply_unfused(gradients, directions[tree, column])
                    vector.store(sums[tree], start, vector.load(sums[tree], start) + terms)
                vector.store(hessian_sums, start, vector.load(hessian_sums, start) + hessians)
                weights = weights_at(scores, first + start)
                sizes = max(gradients, 0.0 - gradients)
                largest_gradients = max(largest_gradients, multiply_unfused(sizes, weights))
                largest_hessians = max(largest_hessians, multiply_unfused(hessians, weights))
            bounds[column, GRADIENT] = max(
                bounds[column, GRADIENT], vector.reduce_max(largest_gradients)
            )
            bounds[column, HESSIAN] = max(
                bounds[column, HESSIAN], vector.reduce_max(largest_hessians)
            )
        for tree in range(n_trees):
            vector.copy(out[GRADIENT, tree, first : first + n_rows], sums[tree, :n_rows])
            vector.copy(out[HESSIAN, tree, first : first + n_rows], hessian_sums[:n_rows])


@cpu_kernel
def _sum_leaves(
    loss: int,
    scores: LossInputs,
    first_row: int,
    stop_row: int,
    nodes: Int64Array,
    scales: Float64Array,
    limit: float,
    by_lane: Int64Array,
    sums: Int64Array,
) -> None:
    """Add the rows to `sums[column, node, gradient or hessian]`.

    `by_lane[node, lane, gradient or hessian]` is flat scratch, which is 0 before and after. With
    one sum for a leaf, each of its rows would wait for the one before.
    """
    for first in range(first_row, stop_row, _MANY_ROWS):
        stop = min(first + _MANY_ROWS, stop_row)
        for column in range(len(scores.raw)):
            of_column = scales[column, GRADIENT], scales[column, HESSIAN]
            for start in range(first, stop, WIDTH):
                derivatives = derivatives_at(loss, scores, column, start)
                terms = leaf_terms(derivatives, weights_at(scores, start), of_column, limit)
                for lane in range(WIDTH):  # a lane past the end has no weight
                    entry = 2 * (WIDTH * nodes[uint64(min(start + lane, stop - 1))] + lane)
                    vector.add_pair(
                        by_lane,
                        entry,
                        vector.at(terms[GRADIENT], lane),
                        vector.at(terms[HESSIAN], lane),
                    )
            _collect_lanes(by_lane, sums[column])


@inline_function
def _collect_lanes(by_lane: Int64Array, sums: Int64Array) -> None:
    zeros = vector.broadcast(0)
    for node in range(len(sums)):
        gradients, hessians = vector.load_pairs(by_lane, 2 * WIDTH * node)
        sums[node, GRADIENT] += vector.reduce_add(gradients)
        sums[node, HESSIAN] += vector.reduce_add(hessians)
        vector.store_pairs(by_lane, 2 * WIDTH * node, zeros, zeros)


@cpu_kernel
def _add_leaves(
    scores: LossInputs,
    first_row: int,
    stop_row: int,
    nodes: Int64Array,
    values: Float64Array,
    first_column: int,
) -> None:
    """Add `values[column - first_column, nodes[row]]` to `scores.raw[column, row]`."""
    for first in range(first_row, stop_row, _MANY_ROWS):
        for index in range(len(values)):
            raw, of_column = scores.raw[first_column + index], values[index]
            for row in range(first, min(first + _MANY_ROWS, stop_row)):
                raw[uint64(row)] += of_column[uint64(nodes[uint64(row)])]
