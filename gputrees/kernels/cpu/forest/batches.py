"""Dividing a forest's trees into batches, and the batches among threads."""

from collections.abc import Callable, Iterator

from gputrees.kernels.cpu.forest.builder import TYPICAL_DEPTH, CpuForestBuilder
from gputrees.kernels.cpu.forest.large_tables import LargeTableBuilder, is_large_table
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.layout.arrays import ceil_div
from gputrees.kernels.layout.forest import ForestContext, rows_per_tree
from gputrees.kernels.layout.trees import Trees

# For all the trees that grow at once, unless the threads are many or the table is larger still.
_GROWTH_BYTES, _GROWTH_BYTES_A_THREAD = 1 << 30, 1 << 27
# Of all the trees of one thread's batch. Each batch costs some Python, which holds the GIL.
_LEAST_BATCH_ROWS, _MOST_BATCH_ROWS = 1 << 16, 1 << 18
_MOST_BATCH_ROWS_BY_LEVEL = 1 << 20  # under a limit on leaves, every level passes through Python


def builder_for(context: ForestContext) -> type[CpuForestBuilder]:
    """The kind of builder that suits the table."""
    return LargeTableBuilder if is_large_table(context) else CpuForestBuilder


def map_batches(
    grow: Callable[[range], Trees], context: ForestContext, trees: range, workers: Workers
) -> Iterator[Trees]:
    """Give each thread whole trees while there are enough. All threads share each later batch."""
    builder, n_rows, n_threads = (
        builder_for(context),
        rows_per_tree(context.sampling),
        workers.count,
    )
    table_bytes = context.binned.by_row.nbytes
    budget = max(_GROWTH_BYTES, n_threads * _GROWTH_BYTES_A_THREAD, 3 * table_bytes)
    n_affordable = max(budget // (n_rows * builder.BYTES_PER_ROW), 1)
    n_whole = len(trees) if len(trees) >= 4 * n_threads else len(trees) - len(trees) % n_threads
    n_whole = n_whole if n_affordable >= n_threads else 0

    # Large batches cost memory and cache, which only many threads waiting for the GIL repay.
    least_rows = _LEAST_BATCH_ROWS
    most_rows = min(least_rows * n_threads // 2, _MOST_BATCH_ROWS)
    if context.params.max_leaves:
        least_rows = most_rows = _MOST_BATCH_ROWS_BY_LEVEL
    if builder is LargeTableBuilder:
        least_rows = most_rows = n_affordable = 1
    least = max(min(least_rows // n_rows, ceil_div(n_whole, n_threads)), 1)
    batches = _shrinking_batches(trees[:n_whole], n_threads, least, most_rows // n_rows)
    work = n_whole * n_rows * context.params.max_features * TYPICAL_DEPTH
    yield from workers.map(grow, batches, work)
    for start in range(n_whole, len(trees), n_affordable):
        yield grow(trees[start : start + n_affordable])


def _shrinking_batches(trees: range, n_threads: int, least: int, most: int) -> Iterator[range]:
    """The last are the smallest, so that the threads end together."""
    while trees:
        size = max(min(len(trees) // (2 * n_threads), most), least)
        yield trees[:size]
        trees = trees[size:]
