"""Finding a node's best split by the cheapest method that can."""

from gputrees.kernels.cpu.forest.multioutput import one_output
from gputrees.kernels.cpu.forest.scratch import (
    MAX_PACKED_CLASSES,
    MAX_PAIRED_ROWS,
    GeneralScratch,
    NodeRows,
    Scratch,
)
from gputrees.kernels.cpu.forest.splitter.brute_force import find_split_brute_force
from gputrees.kernels.cpu.forest.splitter.categorical import (
    prepare_ordering,
    rank_categories,
    ranked_rows,
    ranks_in_histograms,
)
from gputrees.kernels.cpu.forest.splitter.general import find_split_general, prepare_node
from gputrees.kernels.cpu.forest.splitter.histogram import find_split_histogram
from gputrees.kernels.cpu.forest.splitter.packed_sums import SumLayout, pack_rows, plan_sum_layout
from gputrees.kernels.cpu.forest.splitter.sorted_scan import find_split_sorted
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.set_bits import set_bits
from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.bins import CategoricalInfo
from gputrees.kernels.layout.forest import Arena, ForestContext, Node, NodeStats
from gputrees.kernels.rules.categorical import may_rank, ordering_output
from gputrees.kernels.rules.multiway import choose_by_ratio
from gputrees.kernels.rules.random import order_start
from gputrees.kernels.rules.split_key import NO_SPLIT

NodeContext = tuple[Node, NodeRows, NodeStats]
_UNPACKED = SumLayout(0, 0, 0.0, 0, False, 0, 0, 0, 0)


@inline_function
def search(
    context: ForestContext, arena: Arena, node_context: NodeContext, scratch: Scratch, slots: range
) -> tuple[int, int]:
    """The best key among `slots`, and the bits of the features that are constant."""
    node, rows, stats = node_context
    count = _list_features(context, node, slots, scratch)
    if count == 0:
        return NO_SPLIT, 0
    sum_layout = _prepare(scratch.general, context, rows, stats, scratch)
    key, constant_features = _search_all(
        context.categories, context, arena, node_context, sum_layout, scratch, count
    )
    return _conclude(scratch.general, context, key), constant_features


@inline_function
def _search_all(
    categories: CategoricalInfo | None,
    context: ForestContext,
    arena: Arena,
    node_context: NodeContext,
    sum_layout: SumLayout,
    scratch: Scratch,
    count: int,
) -> tuple[int, int]:
    """First the features that are searched by code, then each that must be ranked on its own."""
    if categories is None:
        return _search_listed(
            scratch.general, context, arena, node_context, sum_layout, scratch, range(count)
        )
    node, source, stats = node_context
    members = range(_move_rankable_last(categories, context, node_context, scratch, count))
    best, constant_features = NO_SPLIT, 0
    while True:
        key, bits = _search_listed(
            scratch.general, context, arena, (node, source, stats), sum_layout, scratch, members
        )
        best, constant_features = max(best, key), constant_features | bits
        if members.stop == count:
            return best, constant_features
        members = range(members.stop, members.stop + 1)
        source = ranked_if_possible(
            categories, context, node_context, scratch.features[members.start], scratch
        )


@inline_function
def _list_features(context: ForestContext, node: Node, slots: range, scratch: Scratch) -> int:
    """List those of `slots` that an ancestor has not found constant, and return their number."""
    order, count = order_start(context, node), 0
    for first in range(slots.start, slots.stop, vector.WIDTH):
        features = vector.load(context.feature_orders.features, order + first)
        may_vary = (features >= 64) | ((node.constant_features >> (features & 63)) & 1 == 0)
        wanted = vector.bitmask(may_vary & (vector.iota() < slots.stop - first))
        vector.store(scratch.slots, count, set_bits(wanted) + first)
        vector.store(scratch.features, count, vector.permute(features, set_bits(wanted)))
        count += vector.count_bits(wanted)
    return count


@inline_function
def _move_rankable_last(
    categories: CategoricalInfo,
    context: ForestContext,
    node_context: NodeContext,
    scratch: Scratch,
    count: int,
) -> int:
    """Return how many features are left before them."""
    node, features, slots, stop = node_context[0], scratch.features, scratch.slots, count
    n_rows, is_packed = node.stop - node.start, scratch.general is None
    if n_rows < categories.min_rows_to_rank or (
        is_packed and ranks_in_histograms(categories, context.params, n_rows)
    ):
        return count
    for member in range(count - 1, -1, -1):
        if may_rank(categories, node, features[member]):
            stop -= 1
            features[member], features[stop] = features[stop], features[member]
            slots[member], slots[stop] = slots[stop], slots[member]
    if stop < count:
        order_rows(context, node_context, scratch)
    return stop


@inline_function
def order_rows(context: ForestContext, node_context: NodeContext, scratch: Scratch) -> None:
    node, rows, stats = node_context
    output = one_output(scratch.outputs, rows, stats, ordering_output(context.params, node))
    prepare_ordering(context.params, node, output, scratch.categories)


@inline_function
def ranked_if_possible(
    categories: CategoricalInfo,
    context: ForestContext,
    node_context: NodeContext,
    feature: int,
    scratch: Scratch,
) -> NodeRows:
    """After `order_rows`."""
    node, rows, _ = node_context
    ranked = rank_categories(categories, context.params, node, rows, feature, scratch.categories)
    return ranked_rows(rows, scratch.categories) if ranked else rows


@inline_function
def _prepare(
    general: GeneralScratch | None,
    context: ForestContext,
    rows: NodeRows,
    stats: NodeStats,
    scratch: Scratch,
) -> SumLayout:
    if general is not None:
        prepare_node(context, rows, stats, scratch)
        return _UNPACKED
    if context.params.n_classes <= MAX_PACKED_CLASSES:
        counts_rows = ranks_in_histograms(context.categories, context.params, rows.n_rows)
        sum_layout = plan_sum_layout(context.params, rows, stats, counts_rows)
        if sum_layout.n_words <= scratch.totals.size:
            pack_rows(rows, stats, sum_layout, scratch)
            return sum_layout
    return _UNPACKED


@inline_function
def _search_listed(
    general: GeneralScratch | None,
    context: ForestContext,
    arena: Arena,
    node_context: NodeContext,
    sum_layout: SumLayout,
    scratch: Scratch,
    members: range,
) -> tuple[int, int]:
    if general is not None:
        return find_split_general(context, arena, node_context, scratch, members)
    node, rows, stats = node_context
    if not sum_layout.n_words:
        return find_split_sorted(context, node, rows, stats, scratch, members)
    passes = min(sum_layout.n_words, 2) if sum_layout.wide_sums else sum_layout.n_words
    if context.params.random_splits or rows.n_rows * passes <= MAX_PAIRED_ROWS:
        return find_split_brute_force(context, node, rows, sum_layout, scratch, members)
    return find_split_histogram(context, node, rows, sum_layout, scratch, members)


@inline_function
def _conclude(general: GeneralScratch | None, context: ForestContext, best: int) -> int:
    if general is None:
        return best
    return choose_by_ratio(general.feature_gains) if context.params.use_gain_ratio else best
