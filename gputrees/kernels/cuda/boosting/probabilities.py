"""A GPU's `ClassProbabilities`. Eight lanes take a row, and add its classes as the CPU's do."""

import cupy as cp
import numpy as np
from numba import int64

from gputrees.kernels.cuda.boosting.state import items_of_block
from gputrees.kernels.cuda.compiler import THREADS, Kernel, cuda, device_function, device_limits
from gputrees.kernels.cuda.transfers import copy_to_host
from gputrees.kernels.cuda.warp import group_sum
from gputrees.kernels.layout.arrays import Float64Array, Int64Array, ceil_div
from gputrees.kernels.layout.boosting import CLASS_LANES
from gputrees.kernels.rules.boosting.losses import softmax_derivatives
from gputrees.kernels.rules.boosting.shared_trees import leaf_terms, normalized
from gputrees.kernels.rules.primitives import multiply_unfused

_BLOCK_ROWS = THREADS // CLASS_LANES
_SHARED_NODES = 128  # have their sums in shared memory; any later nodes, in global memory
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

    def sketch_gradients(self, directions: Float64Array, out: Float64Array) -> None:
        arguments = self._classes, self._probabilities, cp.asarray(directions), out
        sketch_classes.launch(self._n_blocks, *arguments)

    def sum_leaves(
        self, nodes: Int64Array, weights: Float64Array, scales: Float64Array, most: float, n: int
    ) -> Int64Array:
        n_rows, width = self._probabilities.shape
        sums, n_groups = cp.zeros((width, n, 2), np.int64), width // CLASS_LANES
        n_blocks = min(ceil_div(n_rows, _LEAST_SUMMED_ROWS), ceil_div(self._most_blocks, n_groups))
        rows = self._classes, self._probabilities, nodes, weights
        sum_classes.launch((n_blocks, n_groups), *rows, cp.asarray(scales), most, sums)
        return copy_to_host(sums)


@device_function
def _lane() -> int:
    return int64(cuda.threadIdx.x) % CLASS_LANES


@device_function
def _row_in(chunk: int) -> int:
    """It may be past the end, as every lane of a warp must take part in a sum."""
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
        node, stop = (leaf_nodes[row], width) if row < n_rows else (0, 0)
        for column in range(_lane(), stop, CLASS_LANES):
            total += multiply_unfused(probabilities[row, column], factors[node, column])
        inverse = 1.0 / group_sum(total, CLASS_LANES)
        for column in range(_lane(), stop, CLASS_LANES):
            product = multiply_unfused(probabilities[row, column], factors[node, column])
            probabilities[row, column] = normalized(product, inverse)


@Kernel
def sketch_classes(
    classes: Int64Array, probabilities: Float64Array, directions: Float64Array, sketch: Float64Array
) -> None:
    """Write `sketch[gradient or hessian, tree, row]` from `directions[tree, class]`."""
    n_rows, width = probabilities.shape
    for chunk in _chunks_of_block(probabilities):
        row = _row_in(chunk)
        for tree in range(directions.shape[0]):
            gradient_sum = hessian_sum = 0.0
            for column in range(_lane(), width if row < n_rows else 0, CLASS_LANES):
                is_target = classes[row] == column
                gradient, hessian = softmax_derivatives(probabilities[row, column], is_target)
                gradient_sum += multiply_unfused(gradient, directions[tree, column])
                hessian_sum += hessian
            sums = group_sum(gradient_sum, CLASS_LANES), group_sum(hessian_sum, CLASS_LANES)
            if row < n_rows and _lane() == 0:
                sketch[0, tree, row], sketch[1, tree, row] = sums


@Kernel
def sum_classes(
    classes: Int64Array,
    probabilities: Float64Array,
    leaf_nodes: Int64Array,
    weights: Float64Array,
    scales: Float64Array,
    most: float,
    leaf_sums: Int64Array,
) -> None:
    """Add each row to `leaf_sums[class, leaf_nodes[row], gradient or hessian]`.

    A row of blocks takes eight classes.
    """
    lane, n_shared = _lane(), min(leaf_sums.shape[1], _SHARED_NODES)
    column, of_classes = cuda.blockIdx.y * CLASS_LANES + lane, (scales[0, 0], scales[0, 1])
    shared = cuda.shared.array((_SHARED_NODES, 2, CLASS_LANES), np.int64)
    for node in range(_row_in(0), n_shared, _BLOCK_ROWS):
        shared[node, 0, lane] = shared[node, 1, lane] = 0
    cuda.syncthreads()
    for row in range(_row_in(cuda.blockIdx.x), classes.size, cuda.gridDim.x * _BLOCK_ROWS):
        derivatives = softmax_derivatives(probabilities[row, column], classes[row] == column)
        terms = leaf_terms(derivatives, weights[row] if weights.size else 1.0, of_classes, most)
        node = leaf_nodes[row]
        for kind in range(2):
            if node < _SHARED_NODES:
                cuda.atomic.add(shared, (node, kind, lane), terms[kind])
            else:
                cuda.atomic.add(leaf_sums, (column, node, kind), terms[kind])
    cuda.syncthreads()
    for node in range(_row_in(0), n_shared, _BLOCK_ROWS):
        for kind in range(2):
            cuda.atomic.add(leaf_sums, (column, node, kind), shared[node, kind, lane])
