"""One thread's working memory for searching nodes, and its view of the codes."""

from typing import Any, NamedTuple

import numpy as np

from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.forest import (
    ABSOLUTE,
    NODE,
    VARIANCE,
    ForestContext,
    needs_general_search,
    rows_per_tree,
)

GROUP = 5  # features whose histograms are filled in one pass over the rows
MAX_PAIRED_ROWS = 32
MAX_PACKED_CLASSES = 64
_MAX_CELLS = 1 << 18  # of one feature's histogram
_MAX_OUTPUT_CELLS = 1 << 20  # likewise, with a word for each of several outputs
_NEAR_BYTES = 1 << 19  # about half a level-2 cache
_STAGGER = 8  # keeps the same code of different features out of the same cache set
BYTE_CELLS = 256 + _STAGGER


class CategoricalScratch(NamedTuple):
    amounts: Array  # [position]: what the row adds to its level's sum
    binned: Array  # [position]
    tallies: Array
    ranks: Array  # [code]
    column: Array  # [row]: its level's rank


class OutputScratch(NamedTuple):
    targets: Array  # [output, position]
    extremes: Array  # [output, low or high]


class SparseScratch(NamedTuple):
    positions: Array  # [row]; the node's rows have those within `window`
    window: Array
    cells: Array  # one column's stored cells in the node
    column: Array  # [row]: one column's codes


class GeneralScratch(NamedTuple):
    multiway: Array  # [feature]: whether its splits are
    feature_gains: Array  # for `choose_by_ratio`
    by_target: Array  # this and the rest are for `medians`
    links: Array
    errors: Array
    medians: Array


class Scratch(NamedTuple):
    amounts: Array  # what each row adds to a word of a histogram cell (`sum_layout`)
    words: Array  # and to which word
    wide_sums: Array  # [output]: its weighted target, where that needs a word of its own
    totals: Array  # [word]: of the whole node
    slots: Array  # the features to search, by place in the node's order
    features: Array  # and by number
    cells: Array  # [word, feature of the group, code]; all zero between searches
    marks: Array  # [feature of the group, by code or by run of codes, index]; likewise
    occupied: Array  # [codes or runs of codes, index]: of one feature
    left_sums: Array  # [word, candidate]: the totals left of each candidate
    tags: Array  # [candidate]
    row_bins: Array  # a node's codes, gathered
    class_weights: Array  # all zero between searches
    order: Array  # this and the next three are for `sorted_scan`
    ends: Array
    running: Array  # [3, rows on the left]
    scores: Array
    local_bins: Array  # [row of a subtree, feature]; no rows if copying them would not pay
    stack: Array
    stop: Array  # set from another thread to abandon the work
    # Each is one of the classes above, or None: the code that uses it is then not compiled.
    categories: Any
    outputs: Any
    sparse: Any
    general: Any
    ahead: Any = None  # how many rows ahead to fetch codes, in a table that no cache holds


def uses_general_search(context: ForestContext) -> bool:
    params = context.params
    packs = params.n_outputs << max(params.bin_bits, 8) <= _MAX_OUTPUT_CELLS
    packs = params.n_outputs == 1 or (packs and params.criterion == VARIANCE)
    return needs_general_search(context) or not packs


def new_scratch(context: ForestContext, stop: Array) -> Scratch:
    params, by_row = context.params, context.binned.by_row
    n_rows = rows_per_tree(context.sampling) + WIDTH
    n_bins = max(1 << params.bin_bits, 256)
    by_class = params.criterion != VARIANCE and params.n_classes <= MAX_PACKED_CLASSES
    n_words = min(params.n_classes, _MAX_CELLS // n_bins) if by_class else 1 + params.n_outputs
    general = _general_scratch(context, n_rows) if uses_general_search(context) else None
    if general:
        n_words = 1
    n_candidates = 2 * max(GROUP * n_bins, WIDTH * MAX_PAIRED_ROWS) + WIDTH
    n_gathered = WIDTH * max(n_rows, MAX_PAIRED_ROWS) if params.random_splits else n_rows
    return Scratch(
        amounts=aligned(n_rows, np.int64),
        words=aligned(n_rows, np.uint8),
        wide_sums=aligned((1 if general else params.n_outputs, n_rows), np.int64),
        totals=aligned(n_words, np.int64),
        slots=aligned(params.max_features + WIDTH, np.int64, zeroed=True),
        features=aligned(params.max_features + WIDTH, np.int64, zeroed=True),
        cells=aligned((n_words, GROUP, n_bins + _STAGGER), np.int64, zeroed=True),
        marks=aligned((GROUP, 2, n_bins), np.uint8, zeroed=True),
        occupied=aligned((2, n_bins + WIDTH), np.uint16),
        left_sums=aligned((n_words, n_candidates), np.int64, zeroed=True),
        tags=aligned(n_candidates, np.int64, zeroed=True),
        row_bins=aligned(max(n_gathered, WIDTH * MAX_PAIRED_ROWS), np.uint16),
        class_weights=aligned(params.n_classes, np.int64, zeroed=True),
        order=aligned(2 * n_rows, np.uint32),
        ends=aligned(n_bins + WIDTH, np.uint32),
        running=aligned((3, n_rows + 1), np.int64),
        scores=aligned(n_bins + WIDTH, np.float64),
        local_bins=aligned((_near_rows(context), by_row.shape[1]), by_row.dtype),
        stack=aligned(64, NODE),  # the smaller child goes first, so depth is at most log2(rows)
        stop=stop,
        categories=None
        if context.categories is None
        else _category_scratch(context, n_rows, n_bins),
        outputs=None if context.outputs is None else _output_scratch(params.n_outputs, n_rows),
        sparse=None if context.binned.nonzeros is None else _sparse_scratch(by_row, n_rows),
        general=general,
    )


def _category_scratch(context: ForestContext, n_rows: int, n_bins: int) -> CategoricalScratch:
    by_row = context.binned.by_row
    return CategoricalScratch(
        amounts=aligned(n_rows, np.int64),
        binned=aligned(n_rows, np.uint16),
        tallies=aligned((n_bins, 2), np.int64),
        ranks=aligned(n_bins, np.uint8),
        column=aligned(len(by_row), by_row.dtype),
    )


def _output_scratch(n_outputs: int, n_rows: int) -> OutputScratch:
    return OutputScratch(aligned((n_outputs, n_rows), float), aligned((n_outputs, 2), float))


def _sparse_scratch(by_row: Array, n_rows: int) -> SparseScratch:
    positions, window = aligned(len(by_row), np.int64, zeroed=True), aligned(2, np.int64)
    window[:] = 1
    column = aligned(len(by_row), by_row.dtype)
    return SparseScratch(positions, window, aligned(n_rows, np.int64), column)


def _general_scratch(context: ForestContext, n_rows: int) -> GeneralScratch:
    params, multiway = context.params, np.zeros(context.params.n_features, bool)
    if params.multiway and context.categories is not None:
        multiway = context.categories.counts > 0
    length = n_rows if params.criterion == ABSOLUTE else 0
    return GeneralScratch(
        multiway=multiway,
        feature_gains=aligned((params.max_features, 2), np.int64),
        by_target=aligned((params.n_outputs, 3, length), np.int64),
        links=aligned((2, length), np.uint64),
        errors=aligned((2, length), np.int64),
        medians=aligned((2, length), np.int64),
    )


def _near_rows(context: ForestContext) -> int:
    by_row, params = context.binned.by_row, context.params
    mostly_unread = by_row.strides[0] > 256 * params.max_features
    if by_row.nbytes <= 2 * _NEAR_BYTES or mostly_unread or params.keeps_rows:
        return 0
    return _NEAR_BYTES // by_row.strides[0]


# What `NodeRows.binned` holds: the whole table; a subtree's renumbered rows; one column; or its
# ranks.
TABLE, NEAR, COLUMN, RANKED = range(4)


class NodeRows(NamedTuple):
    """A node's rows. A code is at `binned[row * row_step + feature * feature_step]`."""

    samples: Array  # runs on past the node, so that a whole vector can always be loaded
    targets: Array
    n_rows: int
    binned: Array
    row_step: int
    feature_step: int
    kind: int
