"""The layout of histograms on a GPU, and the copy of the bins from which they are built.

A *group* is up to 32 features whose histograms one block keeps in shared memory. They are stored
[bin, feature], so the 32 threads of a warp, each adding to another feature, use 32 different banks.
Features with more bins, and cards with less shared memory, get narrower groups. A feature that does
not fit even alone is built a *window* of bins at a time.
"""

from typing import NamedTuple

import cupy as cp
import numpy as np

from gputrees.kernels.cuda.memory import upload_records
from gputrees.kernels.cuda.warp import LANES
from gputrees.kernels.layout.arrays import (
    BinArray,
    Int32Array,
    Int64Array,
    RecordArray,
    UInt32Array,
    ceil_div,
)
from gputrees.kernels.layout.trees import NO_FEATURE

# The part of a histogram that a block builds at once: a group, or a window of its bins.
WINDOW = np.dtype(
    [
        ("first_word", "i8"),  # of the group in `PackedBins.words`
        ("first_cell", "i8"),  # of the window in a histogram
        ("first_bin", "u4"),
        ("n_bins", "u4"),
        ("log_width", "u4"),  # the group has room for 2**log_width features
        ("log_word_bins", "u4"),  # a word holds the bins of 2**log_word_bins of them
    ],
    align=True,
)


class FeatureGroups(NamedTuple):
    """Bin `b` of `features[g, i]` is in cell `first_cells[g] + (b << log_widths[g]) + i`."""

    features: Int32Array  # [group, 32], padded with NO_FEATURE
    log_widths: Int64Array  # [group]
    first_cells: Int64Array  # [group], and the number of cells at the end
    places: Int64Array  # [feature]: 32 times its group, plus its place in the group


class PackedBins(NamedTuple):
    """The table group by group, so that a block reads no bins but those that it adds."""

    words: UInt32Array  # for each group, [row, word]
    windows: RecordArray  # WINDOW
    max_cells: int  # of any window


def group_features(n_bins: Int64Array, max_cells: int) -> FeatureGroups:
    """Group features of like sizes, with at most `max_cells` cells unless there is only one."""
    order = np.argsort(-n_bins, kind="stable")
    features: list[Int64Array] = []
    log_widths, first_cells = [], [0]
    places, first = np.empty(len(order), np.int64), 0
    while first < len(order):
        height = int(n_bins[order[first]])
        widest = min(max(max_cells // height, 1), LANES)
        log_width = min(widest.bit_length() - 1, (len(order) - first - 1).bit_length())
        members = order[first : first + (1 << log_width)]
        places[members] = LANES * len(features) + np.arange(len(members))
        features.append(np.pad(members, (0, LANES - len(members)), constant_values=NO_FEATURE))
        log_widths.append(log_width)
        first_cells.append(first_cells[-1] + (height << log_width))
        first += len(members)
    return FeatureGroups(
        np.array(features, np.int32), np.array(log_widths), np.array(first_cells), places
    )


def cells_of_bins(groups: FeatureGroups, offsets: Int64Array) -> Int64Array:
    """The cell of every bin, in the order of `BinEdges`."""
    n_bins = np.diff(offsets)
    group, place = np.divmod(groups.places.repeat(n_bins), LANES)
    bin_index = np.arange(offsets[-1]) - offsets[:-1].repeat(n_bins)
    return groups.first_cells[group] + (bin_index << groups.log_widths[group]) + place


def pack_bins(by_row: BinArray, groups: FeatureGroups, max_cells: int) -> PackedBins:
    """Copy `by_row[row, feature]` on the device, with a byte for a bin where that is enough."""
    n_rows, log_widths = len(by_row), groups.log_widths
    heights = np.diff(groups.first_cells) >> log_widths
    log_word_bins = np.minimum(np.where(heights <= 256, 2, 1), log_widths)
    row_words = 1 << (log_widths - log_word_bins)
    # Each group starts at a sector of 32 bytes, so that no row straddles two.
    first_words = np.cumsum([0, *(8 * ceil_div(n_rows * int(count), 8) for count in row_words)])
    words, windows = cp.zeros(int(first_words[-1]), np.uint32), []
    for group, features in enumerate(groups.features):
        first_word, log_width = int(first_words[group]), int(log_widths[group])
        members = features[features != NO_FEATURE]
        bins = words[first_word : first_word + n_rows * int(row_words[group])]
        bins = bins.view(f"u{4 >> log_word_bins[group]}").reshape(n_rows, 1 << log_width)
        bins[:, : len(members)] = by_row[:, cp.asarray(members)]
        for first_bin in range(0, heights[group], max_cells):
            first_cell = groups.first_cells[group] + first_bin
            n_bins = min(heights[group] - first_bin, max_cells)
            windows.append(
                (first_word, first_cell, first_bin, n_bins, log_width, log_word_bins[group])
            )
    largest = min(int(np.diff(groups.first_cells).max()), max_cells)
    return PackedBins(words, upload_records(np.array(windows, WINDOW)), largest)
