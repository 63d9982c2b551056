"""Finding a node's best split by the cheapest method that can."""

from gputrees.kernels.cpu.forest.multioutput import one_output
from gputrees.kernels.cpu.forest.scratch import (
    MAX_PACKED_CLASSES,
    MAX_PAIRED_ROWS,
    GeneralScratch,
    Rows,
    Scratch,
)
from gputrees.kernels.cpu.forest.splitter.brute_force import search_directly
from gputrees.kernels.cpu.forest.splitter.categorical import (
    prepare_ordering,
    rank_levels,
    ranked_rows,
    ranks_in_histograms,
)
from gputrees.kernels.cpu.forest.splitter.general import prepare_node, search_generally
from gputrees.kernels.cpu.forest.splitter.histogram import search_histograms
from gputrees.kernels.cpu.forest.splitter.packed_sums import Packing, pack_rows, plan_packing
from gputrees.kernels.cpu.forest.splitter.sorted_scan import search_sorted
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.set_bits import set_bits
from gputrees.kernels.jit.decorators import inlined
from gputrees.kernels.layout.bins import Levels
from gputrees.kernels.layout.forest import Arena, Node, Summary, Task
from gputrees.kernels.rules.categorical import may_rank, ordering_output
from gputrees.kernels.rules.multiway import choose_by_ratio
from gputrees.kernels.rules.random import order_start
from gputrees.kernels.rules.split_key import NO_SPLIT

Measured = tuple[Node, Rows, Summary]
_UNPACKED = Packing(0, 0, 0.0, 0, False, 0, 0, 0, 0)


@inlined
def search(
    task: Task, arena: Arena, measured: Measured, scratch: Scratch, slots: range
) -> tuple[int, int]:
    """The best key among `slots`, and the bits of the features that are constant."""
    node, rows, summary = measured
    count = _list_features(task, node, slots, scratch)
    if count == 0:
        return NO_SPLIT, 0
    packing = _prepare(scratch.general, task, rows, summary, scratch)
    key, constant = _search_all(task.levels, task, arena, measured, packing, scratch, count)
    return _conclude(scratch.general, task, key), constant


@inlined
def _search_all(
    levels: Levels | None,
    task: Task,
    arena: Arena,
    measured: Measured,
    packing: Packing,
    scratch: Scratch,
    count: int,
) -> tuple[int, int]:
    """First the features that are searched by code, then each that must be ranked on its own."""
    if levels is None:
        return _search_listed(
            scratch.general, task, arena, measured, packing, scratch, range(count)
        )
    node, source, summary = measured
    members = range(_move_rankable_last(levels, task, measured, scratch, count))
    best, constant = NO_SPLIT, 0
    while True:
        key, bits = _search_listed(
            scratch.general, task, arena, (node, source, summary), packing, scratch, members
        )
        best, constant = max(best, key), constant | bits
        if members.stop == count:
            return best, constant
        members = range(members.stop, members.stop + 1)
        source = ranked_if_possible(
            levels, task, measured, scratch.features[members.start], scratch
        )


@inlined
def _list_features(task: Task, node: Node, slots: range, scratch: Scratch) -> int:
    """List those of `slots` that an ancestor has not found constant, and return their number."""
    order, count = order_start(task, node), 0
    for first in range(slots.start, slots.stop, vector.WIDTH):
        features = vector.load(task.feature_orders.features, order + first)
        may_vary = (features >= 64) | ((node.constant >> (features & 63)) & 1 == 0)
        wanted = vector.bitmask(may_vary & (vector.numbers() < slots.stop - first))
        vector.store(scratch.slots, count, set_bits(wanted) + first)
        vector.store(scratch.features, count, vector.permute(features, set_bits(wanted)))
        count += vector.count_bits(wanted)
    return count


@inlined
def _move_rankable_last(
    levels: Levels, task: Task, measured: Measured, scratch: Scratch, count: int
) -> int:
    """Return how many features are left before them."""
    node, features, slots, stop = measured[0], scratch.features, scratch.slots, count
    n_rows, is_packed = node.stop - node.start, scratch.general is None
    if n_rows < levels.min_rows_node or (
        is_packed and ranks_in_histograms(levels, task.settings, n_rows)
    ):
        return count
    for member in range(count - 1, -1, -1):
        if may_rank(levels, node, features[member]):
            stop -= 1
            features[member], features[stop] = features[stop], features[member]
            slots[member], slots[stop] = slots[stop], slots[member]
    if stop < count:
        order_rows(task, measured, scratch)
    return stop


@inlined
def order_rows(task: Task, measured: Measured, scratch: Scratch) -> None:
    node, rows, summary = measured
    output = one_output(scratch.outputs, rows, summary, ordering_output(task.settings, node))
    prepare_ordering(task.settings, node, output, scratch.levels)


@inlined
def ranked_if_possible(
    levels: Levels, task: Task, measured: Measured, feature: int, scratch: Scratch
) -> Rows:
    """After `order_rows`."""
    node, rows, _ = measured
    ranked = rank_levels(levels, task.settings, node, rows, feature, scratch.levels)
    return ranked_rows(rows, scratch.levels) if ranked else rows


@inlined
def _prepare(
    general: GeneralScratch | None, task: Task, rows: Rows, summary: Summary, scratch: Scratch
) -> Packing:
    if general is not None:
        prepare_node(task, rows, summary, scratch)
        return _UNPACKED
    if task.settings.n_classes <= MAX_PACKED_CLASSES:
        counts_rows = ranks_in_histograms(task.levels, task.settings, rows.n_rows)
        packing = plan_packing(task.settings, rows, summary, counts_rows)
        if packing.n_words <= scratch.totals.size:
            pack_rows(rows, summary, packing, scratch)
            return packing
    return _UNPACKED


@inlined
def _search_listed(
    general: GeneralScratch | None,
    task: Task,
    arena: Arena,
    measured: Measured,
    packing: Packing,
    scratch: Scratch,
    members: range,
) -> tuple[int, int]:
    if general is not None:
        return search_generally(task, arena, measured, scratch, members)
    node, rows, summary = measured
    if not packing.n_words:
        return search_sorted(task, node, rows, summary, scratch, members)
    passes = min(packing.n_words, 2) if packing.wide_sums else packing.n_words
    if task.settings.random_cuts or rows.n_rows * passes <= MAX_PAIRED_ROWS:
        return search_directly(task, node, rows, packing, scratch, members)
    return search_histograms(task, node, rows, packing, scratch, members)


@inlined
def _conclude(general: GeneralScratch | None, task: Task, best: int) -> int:
    if general is None:
        return best
    return choose_by_ratio(general.merits) if task.settings.by_ratio else best
