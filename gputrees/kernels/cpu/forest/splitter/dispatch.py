"""Finding a node's best split by the cheapest search that can.

| Search        | Serves                                                                  |
|---------------|-------------------------------------------------------------------------|
| `histogram`   | Variance, Gini and entropy, in all but the smallest nodes               |
| `brute_force` | The smallest nodes, and extra trees                                     |
| `sparse`      | In place of those two, a sparse table's stored values                   |
| `sorted_scan` | More classes than a histogram's words can hold                          |
| `general`     | Every other criterion, constraints, multiway splits and several class outputs  |

Each takes `feature_range`, a range of the features in `scratch.features`.
"""

from gputrees.kernels.cpu.forest.node_rows import NodeContext
from gputrees.kernels.cpu.forest.scratch import (
    MAX_BRUTE_FORCE_ROWS,
    MAX_PACKED_CLASSES,
    Scratch,
)
from gputrees.kernels.cpu.forest.splitter.brute_force import find_split_brute_force
from gputrees.kernels.cpu.forest.splitter.categorical import (
    prepare_ordering,
    ranked_rows,
    ranks_in_histograms,
)
from gputrees.kernels.cpu.forest.splitter.general import find_split_general, prepare_general
from gputrees.kernels.cpu.forest.splitter.histogram import find_split_histogram
from gputrees.kernels.cpu.forest.splitter.packed_sums import SumLayout, pack_rows, plan_sum_layout
from gputrees.kernels.cpu.forest.splitter.result import SearchResult
from gputrees.kernels.cpu.forest.splitter.sorted_scan import find_split_sorted
from gputrees.kernels.cpu.forest.splitter.sparse import find_split_sparse
from gputrees.kernels.cpu.forest.splitter.stored_values import (
    group_by_feature,
    is_cheaper_by_row,
    reads_stored_values,
    stamp_rows,
)
from gputrees.kernels.cpu.forest.workspace import ForestWorkspace, GeneralScratch
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.compress import store_chosen
from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.bins import CategoricalInfo, SparseBinnedMatrix
from gputrees.kernels.layout.forest import Arena, ForestContext, TreeParams
from gputrees.kernels.rules.categorical import may_rank
from gputrees.kernels.rules.multiway import choose_by_ratio
from gputrees.kernels.rules.random import order_start
from gputrees.kernels.rules.split_key import NO_SPLIT

# No words: the rows must be sorted.
_UNPACKED = SumLayout(
    n_rows=0,
    weight=0,
    scale=0.0,
    n_words=0,
    has_wide_sums=False,
    count_bits=0,
    weight_bits=0,
    classes=0,
    classes_per_word=0,
)


@inline_function
def find_split(
    context: ForestContext,
    arena: Arena,
    workspace: ForestWorkspace,
    current: NodeContext,
    feature_ranks: range,
) -> SearchResult:
    """The best split among the features at `feature_ranks` in the node's feature order."""
    count = _list_features(context.binned.sparse, context, workspace, current, feature_ranks)
    if count == 0:
        return SearchResult(NO_SPLIT, 0)
    layout = _prepare(workspace.general, context, workspace.scratch, current)
    found = _search_all(context.categories, context, arena, workspace, current, layout, count)
    key = _final_key(workspace.general, context.params, found.key)
    return SearchResult(key, found.constant_features)


@inline_function
def _list_features(
    sparse: SparseBinnedMatrix | None,
    context: ForestContext,
    workspace: ForestWorkspace,
    current: NodeContext,
    feature_ranks: range,
) -> int:
    """Fill `features` and `feature_ranks`, but for those known to be constant; return how many."""
    (node, rows, _), scratch = current, workspace.scratch
    if sparse is not None and reads_stored_values(sparse, rows):
        if is_cheaper_by_row(sparse, rows, feature_ranks.stop - feature_ranks.start):
            return group_by_feature(sparse, context, workspace, current, feature_ranks)
        stamp_rows(rows, workspace.sparse)
    order, count, lanes = order_start(context, node), 0, vector.iota_narrow()
    for first in range(feature_ranks.start, feature_ranks.stop, vector.WIDTH):
        features = vector.load_narrow(context.feature_orders.features, order + first)
        is_constant = vector.narrow(node.constant_features >> vector.widen(features & 63)) & 1
        may_vary = (features >= 64) | (is_constant == 0)
        wanted = vector.bitmask(may_vary & (lanes < feature_ranks.stop - first))
        store_chosen(scratch.feature_ranks, count, lanes + first, wanted)
        store_chosen(scratch.features, count, features, wanted)
        count += vector.count_bits(wanted)
    return count


@inline_function
def _prepare(
    general: GeneralScratch | None, context: ForestContext, scratch: Scratch, current: NodeContext
) -> SumLayout:
    """Do the work that all features have in common: packing the rows' sums, if they fit."""
    (_, rows, stats), params = current, context.params
    if general is not None:
        prepare_general(params, scratch, general, rows, stats)
        return _UNPACKED
    if params.n_classes <= MAX_PACKED_CLASSES:
        counts_rows = ranks_in_histograms(context.categories, params, rows.n_rows)
        layout = plan_sum_layout(params, rows, stats, counts_rows)
        if layout.n_words <= scratch.node_sums.size:
            pack_rows(rows, stats, layout, scratch)
            return layout
    return _UNPACKED


@inline_function
def _search_all(
    categories: CategoricalInfo | None,
    context: ForestContext,
    arena: Arena,
    workspace: ForestWorkspace,
    current: NodeContext,
    layout: SumLayout,
    count: int,
) -> SearchResult:
    """First the features that are searched by bin, then each whose categories must be ranked."""
    general, params = workspace.general, context.params
    if categories is None:
        return _search(general, context, arena, workspace, current, layout, range(count))
    node, rows, stats = current
    feature_range = range(_move_rankable_last(categories, params, workspace, current, count))
    best, constant_features = NO_SPLIT, 0
    while True:  # with a single call, because every search is inlined into it
        searched = NodeContext(node, rows, stats)
        found = _search(general, context, arena, workspace, searched, layout, feature_range)
        best, constant_features = max(best, found.key), constant_features | found.constant_features
        if feature_range.stop == count:
            return SearchResult(best, constant_features)
        feature_range = range(feature_range.stop, feature_range.stop + 1)
        feature = workspace.scratch.features[feature_range.start]
        rows = ranked_rows(categories, params, workspace.categories, current, feature)


@inline_function
def _move_rankable_last(
    categories: CategoricalInfo,
    params: TreeParams,
    workspace: ForestWorkspace,
    current: NodeContext,
    count: int,
) -> int:
    """Move the features that need `ranked_rows` to the list's end; return how many precede them."""
    n_rows, scratch = current.rows.n_rows, workspace.scratch
    features, feature_ranks = scratch.features, scratch.feature_ranks
    if n_rows < categories.min_rows_to_rank:
        return count
    if workspace.general is None and ranks_in_histograms(categories, params, n_rows):
        return count
    stop = count
    for index in range(count - 1, -1, -1):
        if may_rank(categories, current.node, features[index]):
            stop -= 1
            features[index], features[stop] = features[stop], features[index]
            feature_ranks[index], feature_ranks[stop] = feature_ranks[stop], feature_ranks[index]
    if stop < count:
        prepare_ordering(params, workspace, current)
    return stop


@inline_function
def _search(
    general: GeneralScratch | None,
    context: ForestContext,
    arena: Arena,
    workspace: ForestWorkspace,
    current: NodeContext,
    layout: SumLayout,
    feature_range: range,
) -> SearchResult:
    if general is not None:
        return find_split_general(context, arena, workspace, current, feature_range)
    if not layout.n_words:
        return find_split_sorted(context, workspace, current, feature_range)
    return _search_packed(context.binned.sparse, context, workspace, current, layout, feature_range)


@inline_function
def _search_packed(
    sparse: SparseBinnedMatrix | None,
    context: ForestContext,
    workspace: ForestWorkspace,
    current: NodeContext,
    layout: SumLayout,
    feature_range: range,
) -> SearchResult:
    if sparse is not None and reads_stored_values(sparse, current.rows):
        return find_split_sparse(sparse, context, workspace, current, layout, feature_range)
    params = context.params
    passes = min(layout.n_words, 2) if layout.has_wide_sums else layout.n_words
    if params.random_splits or layout.n_rows * passes <= MAX_BRUTE_FORCE_ROWS:
        return find_split_brute_force(
            params, context.bin_edges, workspace.scratch, current, layout, feature_range
        )
    return find_split_histogram(context, workspace, current, layout, feature_range)


@inline_function
def _final_key(general: GeneralScratch | None, params: TreeParams, best_by_gain: int) -> int:
    if general is not None and params.use_gain_ratio:
        return choose_by_ratio(general.feature_gains)
    return best_by_gain
