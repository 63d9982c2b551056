"""A GPU's `LeafKernels`: passes over the rows that give leaves their values, and add them."""

import math

import cupy as cp
import numpy as np
from numba import uint64

from gputrees.kernels.cuda.boosting.gradients import derivatives_at, weight_at
from gputrees.kernels.cuda.boosting.losses import CudaLosses
from gputrees.kernels.cuda.boosting.state import items_of_thread
from gputrees.kernels.cuda.compiler import THREADS, Kernel, cuda
from gputrees.kernels.cuda.transfers import copy_to_host
from gputrees.kernels.cuda.warp import block_max
from gputrees.kernels.layout.arrays import Float64Array, Int64Array, ceil_div
from gputrees.kernels.layout.boosting import GRADIENT, HESSIAN, Groups, LossInputs
from gputrees.kernels.rules.boosting.multi_output_trees import leaf_terms
from gputrees.kernels.rules.primitives import multiply_unfused

_NODES_IN_SHARED_MEMORY = 1024  # the sums of any later nodes are in global memory
_ROWS_PER_THREAD = 16  # at least, to repay what a block does at its end


class CudaLeafKernels(CudaLosses):
    """Most kernels have a row of blocks for each column of the raw scores."""

    def project_gradients(self, directions: Float64Array, out: Float64Array) -> Float64Array:
        loss, scores, n_columns = self._boost.newton.loss, self._scores, directions.shape[1]
        bounds = cp.zeros((n_columns, 2))
        grid = self._blocks_for(self._n_rows, THREADS), len(directions)
        write_projections.launch(grid, loss, scores, cp.asarray(directions), out)
        raise_bounds.launch(self._column_grid(self._n_rows, n_columns), loss, scores, bounds)
        return copy_to_host(bounds)

    def sum_leaves(
        self, nodes: Int64Array, weights: Float64Array, scales: Float64Array, limit: float, n: int
    ) -> Int64Array:
        sums, scores = (
            cp.zeros((len(scales), n, 2), np.int64),
            self._scores._replace(weights=weights),
        )
        grid, loss = self._column_grid(self._n_rows, len(scales)), self._boost.newton.loss
        add_to_leaf_sums.launch(grid, loss, scores, nodes, cp.asarray(scales), limit, sums)
        return copy_to_host(sums)

    def add_leaves(
        self, scores: LossInputs, nodes: Int64Array, values: Float64Array, first_column: int
    ) -> None:
        raw = scores.raw[first_column : first_column + len(values)]
        grid = self._column_grid(scores.n_rows, len(values))
        add_leaf_values.launch(grid, nodes, cp.asarray(values), raw)

    def _column_grid(self, n_rows: int, n_columns: int) -> tuple[int, int]:
        most_blocks = ceil_div(8 * self._limits.multiprocessors, n_columns)
        return min(ceil_div(n_rows, _ROWS_PER_THREAD * THREADS), most_blocks), n_columns


@Kernel
def write_projections(
    loss: int, scores: LossInputs, directions: Float64Array, projections: Float64Array
) -> None:
    """Write `projections[gradient or hessian, tree, row]`, with a row of blocks for each tree."""
    tree = cuda.blockIdx.y
    for row in items_of_thread(scores.n_rows):
        gradient_sum = hessian_sum = 0.0
        for column in range(directions.shape[1]):
            gradient, hessian = derivatives_at(loss, scores, column, row)
            gradient_sum += multiply_unfused(gradient, directions[tree, column])
            hessian_sum += hessian
        projections[GRADIENT, tree, row], projections[HESSIAN, tree, row] = (
            gradient_sum,
            hessian_sum,
        )


@Kernel
def raise_bounds(loss: int, scores: LossInputs, gradient_bounds: Float64Array) -> None:
    """Raise `gradient_bounds[column, gradient or hessian]` to the largest weighted ones."""
    column, largest_gradient, largest_hessian = cuda.blockIdx.y, 0.0, 0.0
    for row in items_of_thread(scores.n_rows):
        (gradient, hessian), weight = (
            derivatives_at(loss, scores, column, row),
            weight_at(scores, row),
        )
        largest_gradient = max(largest_gradient, multiply_unfused(math.fabs(gradient), weight))
        largest_hessian = max(largest_hessian, multiply_unfused(hessian, weight))
    largest_gradient, largest_hessian = block_max(largest_gradient), block_max(largest_hessian)
    if cuda.threadIdx.x == 0:
        cuda.atomic.max(gradient_bounds, (column, GRADIENT), largest_gradient)
        cuda.atomic.max(gradient_bounds, (column, HESSIAN), largest_hessian)


@Kernel
def add_to_leaf_sums(
    loss: int,
    scores: LossInputs,
    leaf_nodes: Int64Array,
    scales: Float64Array,
    limit: float,
    leaf_sums: Int64Array,
) -> None:
    """Add each row to `leaf_sums[column, leaf_nodes[row], gradient or hessian]`."""
    column, n_shared = cuda.blockIdx.y, min(leaf_sums.shape[1], _NODES_IN_SHARED_MEMORY)
    of_column = scales[column, GRADIENT], scales[column, HESSIAN]
    shared = cuda.shared.array((_NODES_IN_SHARED_MEMORY, 2), np.int64)
    for node in range(cuda.threadIdx.x, n_shared, THREADS):
        shared[node, GRADIENT] = shared[node, HESSIAN] = 0
    cuda.syncthreads()
    for row in items_of_thread(scores.n_rows):
        derivatives, node = derivatives_at(loss, scores, column, row), leaf_nodes[uint64(row)]
        terms = leaf_terms(derivatives, weight_at(scores, row), of_column, limit)
        for kind in range(2):
            if node < _NODES_IN_SHARED_MEMORY:
                cuda.atomic.add(shared, (node, kind), terms[kind])
            else:
                cuda.atomic.add(leaf_sums, (column, node, kind), terms[kind])
    cuda.syncthreads()
    for node in range(cuda.threadIdx.x, n_shared, THREADS):
        for kind in range(2):
            if shared[node, kind]:
                cuda.atomic.add(leaf_sums, (column, node, kind), shared[node, kind])


@Kernel
def add_leaf_values(leaf_nodes: Int64Array, values: Float64Array, raw: Float64Array) -> None:
    """Add `values[column, leaf_nodes[row]]` to `raw[column, row]`."""
    column = cuda.blockIdx.y
    for row in items_of_thread(raw.shape[1]):
        raw[column, uint64(row)] += values[column, uint64(leaf_nodes[uint64(row)])]


def select_in_groups(
    groups: Groups, values: Float64Array, weights: Int64Array, ranks: Int64Array
) -> Float64Array:
    """As `Backend.select_in_groups`, by sorting."""
    order, bounds = groups.order, cp.asarray(groups.bounds)
    by_value = cp.argsort(values[order])
    group_of = cp.searchsorted(bounds, by_value, "right").astype(np.int32)
    order = order[by_value[cp.argsort(group_of)]]  # CuPy's sorts are stable
    amounts = weights[order] if len(weights) else cp.ones(len(order), np.int64)
    running = cp.concatenate([cp.zeros(1, np.int64), amounts]).cumsum()
    reached = running[bounds[:-1], None] + cp.asarray(ranks)
    return copy_to_host(values[order[cp.searchsorted(running, reached.ravel()) - 1]]).reshape(
        ranks.shape
    )
