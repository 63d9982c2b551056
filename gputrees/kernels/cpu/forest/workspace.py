"""One thread's working memory: its `Scratch`, and the parts that only some trees need."""

import functools
from typing import NamedTuple

import numpy as np

from gputrees.kernels.cpu.forest.scratch import (
    Scratch,
    new_scratch,
    room_for_bins,
    room_for_rows,
    uses_general_search,
)
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.layout.arrays import (
    BinArray,
    BoolArray,
    Int64Array,
    MaybeNone,
    RecordArray,
    UInt8Array,
    UInt16Array,
    UInt32Array,
)
from gputrees.kernels.layout.bins import SparseBinnedMatrix
from gputrees.kernels.layout.forest import (
    ABSOLUTE,
    NODE,
    ForestContext,
)
from gputrees.kernels.rules.random import shuffled_features

# The costs of reading a sparse table, in visits to one stored value of a column.
COLUMN_COST = 16  # of finding a column
ROW_COST = 24  # of finding a row
VALUE_COST = 2  # of reading one of its values
GROUPING_COST = 6  # of sorting that value by feature, if that is one of those searched


class CategoricalScratch(NamedTuple):
    """For ranking one feature's categories."""

    ordering_terms: Int64Array  # [position]
    bins: UInt16Array  # [position]
    category_stats: Int64Array  # [bin, SIZE or SUM]
    ranks: UInt8Array  # [bin]
    column: BinArray  # [row]: its category's rank


class SparseScratch(NamedTuple):
    """For finding a node's stored values. An *entry* is one of them: position << 16 | bin."""

    entries: Int64Array  # of one feature or, if `is_grouped`, of all the listed ones
    is_grouped: BoolArray  # [0]
    column: BinArray  # [row]: the bins of the feature that is being partitioned by
    # For reading by column:
    stamps: Int64Array  # [row]: `stamp_range[0]` + its position, or less if it is not in the node
    stamp_range: Int64Array  # the stamps that the node uses
    # For reading by row:
    inverse_orders: UInt32Array  # [feature order, feature]: its place in the unrotated order
    ungrouped: Int64Array  # entries, as the rows give them
    ungrouped_offsets: UInt32Array  # and their features' ranks, from the search's first
    cursors: Int64Array  # [such an offset]; all zero between searches
    entry_starts: Int64Array  # [listed feature], and the total


class GeneralScratch(NamedTuple):
    """For `find_split_general`. The last four have no room unless the criterion is ABSOLUTE."""

    is_multiway: BoolArray  # [feature]
    feature_gains: Int64Array  # for `choose_by_ratio`
    by_target: Int64Array  # [output, field, index]: see `sort_by_target`
    links: np.ndarray  # [lower or higher, index]
    errors: Int64Array  # [left or right, rows on that side]
    medians: Int64Array  # likewise, and doubled


class ForestWorkspace(NamedTuple):
    """A function that takes this is compiled again for each combination of its optional parts."""

    scratch: Scratch
    stack: RecordArray  # the open nodes of a subtree
    # Numba drops the code for a part that is None, but only where the part is itself an argument.
    # That is why many functions take one of these beside the workspace.
    categories: CategoricalScratch | MaybeNone
    sparse: SparseScratch | MaybeNone
    general: GeneralScratch | MaybeNone


def new_workspace(context: ForestContext, stop: UInt8Array) -> ForestWorkspace:
    """Room for the largest node. Setting `stop[0]` abandons the work."""
    sparse = context.binned.sparse
    n_rows, n_bins = room_for_rows(context), room_for_bins(context)
    return ForestWorkspace(
        scratch=new_scratch(context, stop),
        stack=aligned(64, NODE),  # the smaller child goes first, so depth is at most log2(rows)
        categories=_categorical_scratch(context, n_rows, n_bins) if context.categories else None,
        sparse=_sparse_scratch(context, sparse, n_rows) if sparse else None,
        general=_general_scratch(context, n_rows) if uses_general_search(context) else None,
    )


def _categorical_scratch(context: ForestContext, n_rows: int, n_bins: int) -> CategoricalScratch:
    by_row = context.binned.by_row
    return CategoricalScratch(
        ordering_terms=aligned(n_rows, np.int64),
        bins=aligned(n_rows, np.uint16),
        category_stats=aligned((n_bins, 2), np.int64),
        ranks=aligned(n_bins, np.uint8),
        column=aligned(len(by_row), by_row.dtype),
    )


def _sparse_scratch(
    context: ForestContext, sparse: SparseBinnedMatrix, n_rows: int
) -> SparseScratch:
    params, by_row, n_stored = context.params, context.binned.by_row, len(sparse.csc.bins)
    # A node with more stored values than this is always cheaper to read by column.
    most_by_row = (n_stored + COLUMN_COST * params.n_features) // (VALUE_COST + GROUPING_COST)
    n_entries = min(most_by_row, n_stored) + WIDTH
    return SparseScratch(
        entries=aligned(max(n_entries, n_rows), np.int64),
        is_grouped=aligned(1, np.bool_),
        column=aligned(len(by_row), by_row.dtype),
        stamps=aligned(len(by_row), np.int64, zeroed=True),
        stamp_range=np.ones(2, np.int64),
        inverse_orders=_inverse_orders(params.n_features),
        ungrouped=aligned(n_entries, np.int64),
        ungrouped_offsets=aligned(n_entries, np.uint32),
        cursors=aligned(params.max_features, np.int64, zeroed=True),
        entry_starts=aligned(params.max_features + 1, np.int64),
    )


@functools.lru_cache(1)
def _inverse_orders(n_features: int) -> UInt32Array:
    features, n_orders = shuffled_features(n_features)
    inverse = np.empty((n_orders, n_features), np.uint32)
    for order in range(n_orders):
        first = 2 * n_features * order
        inverse[order, features[first : first + n_features]] = np.arange(n_features)
    return inverse


def _general_scratch(context: ForestContext, n_rows: int) -> GeneralScratch:
    params, is_multiway = context.params, np.zeros(context.params.n_features, bool)
    if params.multiway and context.categories is not None:
        is_multiway = context.categories.counts > 0
    length = n_rows if params.criterion == ABSOLUTE else 0
    return GeneralScratch(
        is_multiway=is_multiway,
        feature_gains=aligned((params.max_features, 2), np.int64),
        by_target=aligned((params.n_outputs, 3, length), np.int64),
        links=aligned((2, length), np.uint64),
        errors=aligned((2, length), np.int64),
        medians=aligned((2, length), np.int64),
    )
