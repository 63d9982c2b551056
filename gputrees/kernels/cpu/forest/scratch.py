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
    Task,
    needs_general_search,
    slots_per_tree,
)

GROUP = 5  # features whose histograms are filled in one pass over the rows
MAX_PAIRED_ROWS = 32
MAX_PACKED_CLASSES = 64
_MAX_CELLS = 1 << 18  # of one feature's histogram
_MAX_OUTPUT_CELLS = 1 << 20  # likewise, with a word for each of several outputs
_NEAR_BYTES = 1 << 19  # about half a level-2 cache
_STAGGER = 8  # keeps the same code of different features out of the same cache set
BYTE_CELLS = 256 + _STAGGER


class LevelScratch(NamedTuple):
    amounts: Array  # [position]: what the row adds to its level's sum
    codes: Array  # [position]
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
    merits: Array  # for `choose_by_ratio`
    by_target: Array  # this and the rest are for `medians`
    links: Array
    errors: Array
    medians: Array


class Scratch(NamedTuple):
    amounts: Array  # what each row adds to a word of a histogram cell (`packing`)
    words: Array  # and to which word
    wide_sums: Array  # [output]: its weighted target, where that needs a word of its own
    totals: Array  # [word]: of the whole node
    slots: Array  # the features to search, by place in the node's order
    features: Array  # and by number
    cells: Array  # [word, feature of the group, code]; all zero between searches
    marks: Array  # [feature of the group, by code or by run of codes, index]; likewise
    occupied: Array  # [codes or runs of codes, index]: of one feature
    lefts: Array  # [word, candidate]: the totals left of each candidate
    tags: Array  # [candidate]
    row_codes: Array  # a node's codes, gathered
    class_weights: Array  # all zero between searches
    order: Array  # this and the next three are for `sorted_scan`
    ends: Array
    running: Array  # [3, rows on the left]
    scores: Array
    near_codes: Array  # [row of a subtree, feature]; no rows if copying them would not pay
    stack: Array
    stop: Array  # set from another thread to abandon the work
    # Each is one of the classes above, or None: the code that uses it is then not compiled.
    levels: Any
    outputs: Any
    sparse: Any
    general: Any
    ahead: Any = None  # how many rows ahead to fetch codes, in a table that no cache holds


def uses_general_search(task: Task) -> bool:
    settings = task.settings
    packs = settings.n_outputs << max(settings.code_bits, 8) <= _MAX_OUTPUT_CELLS
    packs = settings.n_outputs == 1 or (packs and settings.criterion == VARIANCE)
    return needs_general_search(task) or not packs


def new_scratch(task: Task, stop: Array) -> Scratch:
    settings, by_row = task.settings, task.codes.by_row
    n_rows = slots_per_tree(task.sampling) + WIDTH
    n_codes = max(1 << settings.code_bits, 256)
    by_class = settings.criterion != VARIANCE and settings.n_classes <= MAX_PACKED_CLASSES
    n_words = min(settings.n_classes, _MAX_CELLS // n_codes) if by_class else 1 + settings.n_outputs
    general = _general_scratch(task, n_rows) if uses_general_search(task) else None
    if general:
        n_words = 1
    n_candidates = 2 * max(GROUP * n_codes, WIDTH * MAX_PAIRED_ROWS) + WIDTH
    n_gathered = WIDTH * max(n_rows, MAX_PAIRED_ROWS) if settings.random_cuts else n_rows
    return Scratch(
        amounts=aligned(n_rows, np.int64),
        words=aligned(n_rows, np.uint8),
        wide_sums=aligned((1 if general else settings.n_outputs, n_rows), np.int64),
        totals=aligned(n_words, np.int64),
        slots=aligned(settings.max_features + WIDTH, np.int64, zeroed=True),
        features=aligned(settings.max_features + WIDTH, np.int64, zeroed=True),
        cells=aligned((n_words, GROUP, n_codes + _STAGGER), np.int64, zeroed=True),
        marks=aligned((GROUP, 2, n_codes), np.uint8, zeroed=True),
        occupied=aligned((2, n_codes + WIDTH), np.uint16),
        lefts=aligned((n_words, n_candidates), np.int64, zeroed=True),
        tags=aligned(n_candidates, np.int64, zeroed=True),
        row_codes=aligned(max(n_gathered, WIDTH * MAX_PAIRED_ROWS), np.uint16),
        class_weights=aligned(settings.n_classes, np.int64, zeroed=True),
        order=aligned(2 * n_rows, np.uint32),
        ends=aligned(n_codes + WIDTH, np.uint32),
        running=aligned((3, n_rows + 1), np.int64),
        scores=aligned(n_codes + WIDTH, np.float64),
        near_codes=aligned((_near_rows(task), by_row.shape[1]), by_row.dtype),
        stack=aligned(64, NODE),  # the smaller child goes first, so depth is at most log2(rows)
        stop=stop,
        levels=None if task.levels is None else _level_scratch(task, n_rows, n_codes),
        outputs=None if task.outputs is None else _output_scratch(settings.n_outputs, n_rows),
        sparse=None if task.codes.nonzeros is None else _sparse_scratch(by_row, n_rows),
        general=general,
    )


def _level_scratch(task: Task, n_rows: int, n_codes: int) -> LevelScratch:
    by_row = task.codes.by_row
    return LevelScratch(
        amounts=aligned(n_rows, np.int64),
        codes=aligned(n_rows, np.uint16),
        tallies=aligned((n_codes, 2), np.int64),
        ranks=aligned(n_codes, np.uint8),
        column=aligned(len(by_row), by_row.dtype),
    )


def _output_scratch(n_outputs: int, n_rows: int) -> OutputScratch:
    return OutputScratch(aligned((n_outputs, n_rows), float), aligned((n_outputs, 2), float))


def _sparse_scratch(by_row: Array, n_rows: int) -> SparseScratch:
    positions, window = aligned(len(by_row), np.int64, zeroed=True), aligned(2, np.int64)
    window[:] = 1
    column = aligned(len(by_row), by_row.dtype)
    return SparseScratch(positions, window, aligned(n_rows, np.int64), column)


def _general_scratch(task: Task, n_rows: int) -> GeneralScratch:
    settings, multiway = task.settings, np.zeros(task.settings.n_features, bool)
    if settings.multiway and task.levels is not None:
        multiway = task.levels.counts > 0
    length = n_rows if settings.criterion == ABSOLUTE else 0
    return GeneralScratch(
        multiway=multiway,
        merits=aligned((settings.max_features, 2), np.int64),
        by_target=aligned((settings.n_outputs, 3, length), np.int64),
        links=aligned((2, length), np.uint64),
        errors=aligned((2, length), np.int64),
        medians=aligned((2, length), np.int64),
    )


def _near_rows(task: Task) -> int:
    by_row, settings = task.codes.by_row, task.settings
    mostly_unread = by_row.strides[0] > 256 * settings.max_features
    if by_row.nbytes <= 2 * _NEAR_BYTES or mostly_unread or settings.keeps_rows:
        return 0
    return _NEAR_BYTES // by_row.strides[0]


# What `Rows.codes` holds: the whole table; a subtree's renumbered rows; one column; or its ranks.
TABLE, NEAR, COLUMN, RANKED = range(4)


class Rows(NamedTuple):
    """A node's rows. A code is at `codes[row * row_step + feature * feature_step]`."""

    samples: Array  # runs on past the node, so that a whole vector can always be loaded
    targets: Array
    n_rows: int
    codes: Array
    row_step: int
    feature_step: int
    kind: int
