"""A GPU's `ClassProbabilities`. Eight lanes take a row, and add its classes as the CPU's do."""

import cupy as cp
import numpy as np
from numba import int64

from gputrees.kernels.cuda.boosting.state import items_of_block
from gputrees.kernels.cuda.compiler import THREADS, Kernel, cuda, device_function, device_limits
from gputrees.kernels.cuda.transfers import copy_to_host
from gputrees.kernels.cuda.warp import group_sum
from gputrees.kernels.layout.arrays import Float64Array, Int64Array, ceil_div
from gputrees.kernels.layout.boosting import CLASS_LANES, GRADIENT, HESSIAN
from gputrees.kernels.rules.boosting.losses import softmax_derivatives
from gputrees.kernels.rules.boosting.multi_output_trees import leaf_terms, normalized
from gputrees.kernels.rules.primitives import multiply_unfused

_BLOCK_ROWS = THREADS // CLASS_LANES
_NODES_IN_SHARED_MEMORY = 128  # the sums of any later nodes are in global memory
_LEAST_SUMMED_ROWS = 16 * _BLOCK_ROWS  # of a block, to repay what it does at its end


class CudaClassProbabilities:
    """The probabilities of some rows, in the GPU's memory."""

    def __init__(self, targets: Float64Array, width: int) -> None:
        self._classes, self._probabilities = (
            targets.astype(np.int64),
            cp.ones((len(targets), width)),
        )
        self._most_blocks = 8 * device_limits().multiprocessors
        self._n_blocks = min(ceil_div(len(targets), _BLOCK_ROWS), self._most_blocks)

    def multiply(self, nodes: Int64Array, factors: Float64Array) -> None:
        multiply_probabilities.launch(
            self._n_blocks, nodes, cp.asarray(factors), self._probabilities
        )

    def of_targets(self) -> Float64Array:
        return copy_to_host(self._probabilities[cp.arange(len(self._classes)), self._classes])

    def project_gradients(self, directions: Float64Array, out: Float64Array) -> None:
        arguments = self._classes, self._probabilities, cp.asarray(directions), out
        project_classes.launch(self._n_blocks, *arguments)

    def sum_leaves(
        self, nodes: Int64Array, weights: Float64Array, scales: Float64Array, limit: float, n: int
    ) -> Int64Array:
        n_rows, width = self._probabilities.shape
        sums, n_groups = cp.zeros((width, n, 2), np.int64), width // CLASS_LANES
        n_blocks = min(ceil_div(n_rows, _LEAST_SUMMED_ROWS), ceil_div(self._most_blocks, n_groups))
        rows = self._classes, self._probabilities, nodes, weights
        sum_classes.launch((n_blocks, n_groups), *rows, cp.asarray(scales), limit, sums)
        return copy_to_host(sums)


@device_function
def _lane() -> int:
    return int64(cuda.threadIdx.x) % CLASS_LANES


@device_function
def _row_in(chunk: int) -> int:
    """This thread's row. It may be past the end, as a whole warp must take part in a sum."""
    return chunk * _BLOCK_ROWS + int64(cuda.threadIdx.x) // CLASS_LANES


@device_function
def _chunks_of_block(probabilities: Float64Array) -> range:
    return items_of_block((probabilities.shape[0] + _BLOCK_ROWS - 1) // _BLOCK_ROWS)


@Kernel
def multiply_probabilities(
    leaf_nodes: Int64Array, factors: Float64Array, probabilities: Float64Array
) -> None:
    """Multiply `probabilities[row]` by `factors[leaf_nodes[row]]`, and make them add up to 1."""
    n_rows, width = probabilities.shape
    for chunk in _chunks_of_block(probabilities):
        row, total = _row_in(chunk), 0.0
        node = leaf_nodes[min(row, n_rows - 1)]
        if row < n_rows:
            for column in range(_lane(), width, CLASS_LANES):
                total += multiply_unfused(probabilities[row, column], factors[node, column])
        inverse = 1.0 / group_sum(total, CLASS_LANES)
        if row < n_rows:
            for column in range(_lane(), width, CLASS_LANES):
                product = multiply_unfused(probabilities[row, column], factors[node, column])
                probabilities[row, column] = normalized(product, inverse)


@Kernel
def project_classes(
    classes: Int64Array,
    probabilities: Float64Array,
    directions: Float64Array,
    projections: Float64Array,
) -> None:
    """Write `projections[gradient or hessian, tree, row]` from `directions[tree, class]`."""
    n_rows, width = probabilities.shape
    for chunk in _chunks_of_block(probabilities):
        row = _row_in(chunk)
        for tree in range(directions.shape[0]):
            gradient_sum = hessian_sum = 0.0
            if row < n_rows:
                for column in range(_lane(), width, CLASS_LANES):
                    is_target = classes[row] == column
                    gradient, hessian = softmax_derivatives(probabilities[row, column], is_target)
                    gradient_sum += multiply_unfused(gradient, directions[tree, column])
                    hessian_sum += hessian
            sums = group_sum(gradient_sum, CLASS_LANES), group_sum(hessian_sum, CLASS_LANES)
            if row < n_rows and _lane() == 0:
                projections[GRADIENT, tree, row], projections[HESSIAN, tree, row] = sums


@Kernel
def sum_classes(
    classes: Int64Array,
    probabilities: Float64Array,
    leaf_nodes: Int64Array,
    weights: Float64Array,
    scales: Float64Array,
    limit: float,
    leaf_sums: Int64Array,
) -> None:
    """Add each row to `leaf_sums[class, leaf_nodes[row], gradient or hessian]`.

    A row of blocks takes eight classes.
    """
    lane, n_shared = _lane(), min(leaf_sums.shape[1], _NODES_IN_SHARED_MEMORY)
    column, of_classes = (
        cuda.blockIdx.y * CLASS_LANES + lane,
        (scales[0, GRADIENT], scales[0, HESSIAN]),
    )
    shared = cuda.shared.array((_NODES_IN_SHARED_MEMORY, 2, CLASS_LANES), np.int64)
    for node in range(_row_in(0), n_shared, _BLOCK_ROWS):
        shared[node, GRADIENT, lane] = shared[node, HESSIAN, lane] = 0
    cuda.syncthreads()
    for row in range(_row_in(cuda.blockIdx.x), classes.size, cuda.gridDim.x * _BLOCK_ROWS):
        derivatives = softmax_derivatives(probabilities[row, column], classes[row] == column)
        terms = leaf_terms(derivatives, weights[row] if weights.size else 1.0, of_classes, limit)
        node = leaf_nodes[row]
        for kind in range(2):
            if node < _NODES_IN_SHARED_MEMORY:
                cuda.atomic.add(shared, (node, kind, lane), terms[kind])
            else:
                cuda.atomic.add(leaf_sums, (column, node, kind), terms[kind])
    cuda.syncthreads()
    for node in range(_row_in(0), n_shared, _BLOCK_ROWS):
        for kind in range(2):
            cuda.atomic.add(leaf_sums, (column, node, kind), shared[node, kind, lane])
