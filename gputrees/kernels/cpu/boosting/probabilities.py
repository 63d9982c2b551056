"""The CPU's `ClassProbabilities`. A vector holds eight classes of one row."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from gputrees.kernels.cpu.boosting.leaves import over_rows
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import Float64Array, Int64Array
from gputrees.kernels.layout.boosting import GRADIENT, HESSIAN
from gputrees.kernels.rules.boosting.gain import Pair
from gputrees.kernels.rules.boosting.losses import softmax_derivatives
from gputrees.kernels.rules.boosting.multi_output_trees import leaf_terms, normalized
from gputrees.kernels.rules.primitives import multiply_unfused


class _Rows(NamedTuple):
    """The probabilities, and a multiplication that is still to be done."""

    classes: Int64Array  # [row]
    probabilities: Float64Array  # [row, class]
    nodes: Int64Array  # [row]
    factors: Float64Array  # [node, class]; empty if there is none


class CpuClassProbabilities:
    """A multiplication waits for the next pass over the rows, which saves reading them twice."""

    def __init__(self, targets: Float64Array, width: int, workers: Workers) -> None:
        probabilities, self._workers = aligned((len(targets), width), float), workers
        probabilities.fill(1.0)
        no_factors = np.empty(0, np.int64), np.empty((0, width))
        self._rows = self._finished = _Rows(targets.astype(np.int64), probabilities, *no_factors)

    def multiply(self, nodes: Int64Array, factors: Float64Array) -> None:
        self._finish()
        self._rows = self._finished._replace(nodes=nodes, factors=factors)

    def of_targets(self) -> Float64Array:
        self._finish()
        return np.take_along_axis(self._rows.probabilities, self._rows.classes[:, None], 1)[:, 0]

    def project_gradients(self, directions: Float64Array, out: Float64Array) -> None:
        self._pass(lambda rows, start, stop: _project(rows, start, stop, directions, out))

    def sum_leaves(
        self, nodes: Int64Array, weights: Float64Array, scales: Float64Array, limit: float, n: int
    ) -> Int64Array:
        shape = (n, 2, self._rows.probabilities.shape[1])

        def add_up(rows: _Rows, start: int, stop: int) -> Int64Array:
            sums = aligned(shape, np.int64, zeroed=True)
            _sum_leaves(rows, start, stop, nodes, weights, scales, limit, sums)
            return sums

        return sum(self._pass(add_up), np.zeros(shape, np.int64)).transpose(2, 0, 1)

    def _finish(self) -> None:
        if self._rows is not self._finished:
            # A projection on no directions does nothing but the multiplication.
            self.project_gradients(self._finished.factors, np.empty((2, 0, 0)))

    def _pass(self, function: Callable[[_Rows, int, int], Any]) -> list[Any]:
        rows, self._rows = self._rows, self._finished
        return over_rows(self._workers, partial(function, rows), *rows.probabilities.shape)


@inline_function
def _multiply(rows: _Rows, row: int) -> None:
    if not rows.factors.size:
        return
    probabilities, factors = (
        rows.probabilities[uint64(row)],
        rows.factors[uint64(rows.nodes[uint64(row)])],
    )
    totals = vector.broadcast(0.0)
    for start in range(0, probabilities.size, WIDTH):
        products = multiply_unfused(vector.load(probabilities, start), vector.load(factors, start))
        vector.store(probabilities, start, products)
        totals += products
    inverse = 1.0 / vector.reduce_add(totals)
    for start in range(0, probabilities.size, WIDTH):
        vector.store(probabilities, start, normalized(vector.load(probabilities, start), inverse))


@inline_function
def _derivatives_at(rows: _Rows, row: int, start: int) -> Pair:
    is_target = vector.iota() == rows.classes[uint64(row)] - start
    return softmax_derivatives(vector.load(rows.probabilities[uint64(row)], start), is_target)


@cpu_kernel
def _project(
    rows: _Rows, first_row: int, stop_row: int, directions: Float64Array, out: Float64Array
) -> None:
    """Multiply, and write `out[gradient or hessian, tree, row]` from `directions[tree, class]`."""
    for row in range(first_row, stop_row):
        _multiply(rows, row)
        for tree in range(len(directions)):
            gradient_sums = hessian_sums = vector.broadcast(0.0)
            for start in range(0, directions.shape[1], WIDTH):
                gradients, hessians = _derivatives_at(rows, row, start)
                gradient_sums += multiply_unfused(gradients, vector.load(directions[tree], start))
                hessian_sums += hessians
            out[GRADIENT, tree, row] = vector.reduce_add(gradient_sums)
            out[HESSIAN, tree, row] = vector.reduce_add(hessian_sums)


@cpu_kernel
def _sum_leaves(
    rows: _Rows,
    first_row: int,
    stop_row: int,
    nodes: Int64Array,
    weights: Float64Array,
    scales: Float64Array,
    limit: float,
    sums: Int64Array,
) -> None:
    """Multiply, and add each row to `sums[nodes[row], gradient or hessian, class]`."""
    of_classes = scales[0, GRADIENT], scales[0, HESSIAN]
    for row in range(first_row, stop_row):
        _multiply(rows, row)
        weight, leaf = (
            weights[uint64(row)] if weights.size else 1.0,
            sums[uint64(nodes[uint64(row)])],
        )
        for start in range(0, sums.shape[2], WIDTH):
            terms = leaf_terms(_derivatives_at(rows, row, start), weight, of_classes, limit)
            vector.store(
                leaf[GRADIENT], start, vector.load(leaf[GRADIENT], start) + terms[GRADIENT]
            )
            vector.store(leaf[HESSIAN], start, vector.load(leaf[HESSIAN], start) + terms[HESSIAN])
