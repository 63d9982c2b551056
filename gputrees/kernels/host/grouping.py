"""A counting sort of rows by their leaves."""

from numba import uint64

from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import Int64Array


@cpu_kernel
def order_by_node(nodes: Int64Array, rows: Int64Array, starts: Int64Array, out: Int64Array) -> None:
    """List each of `rows` in `out`, from `starts[nodes[row]]` on, which it advances."""
    for row in rows:
        node = uint64(nodes[uint64(row)])
        out[uint64(starts[node])] = row
        starts[node] += 1
