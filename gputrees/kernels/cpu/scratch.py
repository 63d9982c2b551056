"""One thread's working memory for searching nodes, and its view of the codes."""

from typing import NamedTuple

import numpy as np

from gputrees.kernels.cpu.lanes import WIDTH
from gputrees.kernels.cpu.memory import aligned
from gputrees.kernels.layout import NODE, VARIANCE, Array, Task, slots_per_tree

GROUP = 5  # features whose histograms are filled in one pass over the rows
MAX_PAIRED_ROWS = 32
MAX_PACKED_CLASSES = 64
_MAX_CELLS = 1 << 18  # of one feature's histogram
_NEAR_BYTES = 1 << 19  # about half a level-2 cache
_STAGGER = 8  # keeps the same code of different features out of the same cache set
BYTE_CELLS = 256 + _STAGGER


class Scratch(NamedTuple):
    amounts: Array  # what each row adds to a word of a histogram cell (`packing`)
    words: Array  # and to which word
    wide_sums: Array  # its weighted target, where that needs a word of its own
    totals: Array  # [word]: of the whole node
    slots: Array  # the features to search, by place in the node's order
    features: Array  # and by number
    cells: Array  # [word, feature of the group, code]; all zero between searches
    marks: Array  # [feature of the group, by code or by run of codes, index]; likewise
    occupied: Array  # [codes or runs of codes, index]: of one feature
    lefts: Array  # [word, candidate]: the totals left of each candidate
    tags: Array  # [candidate]
    row_codes: Array  # a node's codes, gathered
    class_weights: Array  # [in the node or on the left, class]; all zero between searches
    near_codes: Array  # [row of a subtree, feature]; no rows if copying them would not pay
    stack: Array
    stop: Array  # set from another thread to abandon the work


def new_scratch(task: Task, stop: Array) -> Scratch:
    settings, by_row = task.settings, task.codes.by_row
    n_rows = slots_per_tree(task.sampling) + WIDTH
    n_codes = max(1 << settings.code_bits, 256)
    by_class = settings.criterion != VARIANCE and settings.n_classes <= MAX_PACKED_CLASSES
    n_words = min(settings.n_classes if by_class else 2, _MAX_CELLS // n_codes)
    n_candidates = 2 * max(GROUP * n_codes, WIDTH * MAX_PAIRED_ROWS) + WIDTH
    n_gathered = WIDTH * max(n_rows, MAX_PAIRED_ROWS) if settings.random_cuts else n_rows
    return Scratch(
        amounts=aligned(n_rows, np.int64),
        words=aligned(n_rows, np.uint8),
        wide_sums=aligned(n_rows, np.int64),
        totals=aligned(n_words, np.int64),
        slots=aligned(settings.max_features + WIDTH, np.int64, zeroed=True),
        features=aligned(settings.max_features + WIDTH, np.int64, zeroed=True),
        cells=aligned((n_words, GROUP, n_codes + _STAGGER), np.int64, zeroed=True),
        marks=aligned((GROUP, 2, n_codes), np.uint8, zeroed=True),
        occupied=aligned((2, n_codes + WIDTH), np.uint16),
        lefts=aligned((n_words, n_candidates), np.int64, zeroed=True),
        tags=aligned(n_candidates, np.int64, zeroed=True),
        row_codes=aligned(max(n_gathered, WIDTH * MAX_PAIRED_ROWS), np.uint16),
        class_weights=aligned((2, settings.n_classes), np.int64, zeroed=True),
        near_codes=aligned((_near_rows(task), by_row.shape[1]), by_row.dtype),
        stack=aligned(64, NODE),  # the smaller child goes first, so depth is at most log2(rows)
        stop=stop,
    )


def _near_rows(task: Task) -> int:
    by_row, settings = task.codes.by_row, task.settings
    mostly_unread = by_row.strides[0] > 256 * settings.max_features
    if by_row.nbytes <= 2 * _NEAR_BYTES or mostly_unread or settings.max_leaves:
        return 0
    return _NEAR_BYTES // by_row.strides[0]


class Rows(NamedTuple):
    """A node's rows. A code is at `codes[row * row_step + feature * feature_step]`."""

    samples: Array  # runs on past the node, so that a whole vector can always be loaded
    targets: Array
    n_rows: int
    codes: Array
    row_step: int
    feature_step: int
