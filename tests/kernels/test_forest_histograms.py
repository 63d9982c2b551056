"""A forest's packed histograms hold the sums that their definition gives."""

import numba
import numpy as np
import pytest

from gputrees.kernels.cpu.forest.node_rows import NodeRows
from gputrees.kernels.cpu.forest.scratch import new_scratch
from gputrees.kernels.cpu.forest.splitter.histogram import build_histograms, scan_histogram
from gputrees.kernels.cpu.forest.splitter.packed_sums import SumLayout, pack_rows, plan_sum_layout
from gputrees.kernels.layout.bins import BinnedMatrix
from gputrees.kernels.layout.forest import (
    GINI,
    VARIANCE,
    ForestContext,
    NodeStats,
    RowSampling,
    TreeParams,
)

N_ROWS, N_FEATURES = 301, 7


@numba.njit
def build(params, rows, stats, group, scratch):
    layout = plan_sum_layout(params, rows, stats, True)
    pack_rows(rows, stats, layout, scratch)
    build_histograms(rows, group, layout, scratch)
    return layout


scan = numba.njit(scan_histogram)


def unpacked(words, layout: SumLayout):
    """The count, and then the weight and the sum, or the weight of each class that is present."""
    count = sum(
        int(word) % 2**layout.count_bits for word in words[: 1 if layout.has_wide_sums else None]
    )
    fields, size = [int(word) >> layout.count_bits for word in words], 2**layout.weight_bits
    if not layout.classes:
        return [count, fields[0] % size, words[1] if layout.has_wide_sums else fields[0] // size]
    weights = [word // size**n % size for word in fields for n in range(layout.classes_per_word)]
    return [count, *weights[: layout.classes.bit_count()]]


@pytest.mark.parametrize("n_bins", [40, 3000])
@pytest.mark.parametrize("group_size", [1, 3, 5])
@pytest.mark.parametrize(
    ("n_classes", "most_weight", "n_words"), [(0, 3, 1), (0, 10**6, 2), (4, 3, 1), (14, 3, 3)]
)
def test_left_sums_match_their_definition(n_bins, group_size, n_classes, most_weight, n_words):
    rng = np.random.default_rng(0)
    bins = rng.integers(n_bins, size=(400, N_FEATURES)).astype(
        np.uint8 if n_bins < 256 else np.uint16
    )
    row_numbers, weights = rng.permutation(400)[:N_ROWS], rng.integers(1, most_weight + 1, N_ROWS)
    targets = rng.integers(n_classes, size=N_ROWS) * 1.0 if n_classes else rng.random(N_ROWS)
    params = TreeParams(*[0] * len(TreeParams._fields))._replace(
        criterion=GINI if n_classes else VARIANCE,
        n_classes=n_classes,
        n_outputs=1,
        max_features=N_FEATURES,
        bin_bits=n_bins.bit_length(),
    )
    sampling = RowSampling(0, N_ROWS, 0, None)
    context = ForestContext(BinnedMatrix(bins, None), None, None, None, sampling, params)
    scratch = new_scratch(context, np.zeros(1, np.uint8))
    samples, padded_targets = np.pad(weights << 32 | row_numbers, (0, 8)), np.pad(targets, (0, 8))
    rows = NodeRows(samples, padded_targets, N_ROWS, bins.ravel(), N_FEATURES, 1, False)
    stats = NodeStats(int(weights.sum()), targets.min(), targets.max())
    group = rng.permutation(N_FEATURES)[:group_size].astype(np.int32)

    layout = build(params, rows, stats, group, scratch)

    assert layout.n_words == n_words
    if n_classes:
        terms = (targets == np.unique(targets)[:, None]) * weights
    else:
        terms = np.array([weights, weights * ((targets - stats.low) * layout.scale).astype(int)])
    for member, feature in enumerate(group):
        column = bins[row_numbers, feature]
        count = scan(scratch, rows.bins, layout, member, n_bins, 0, 0)
        thresholds = scratch.candidate_ids[:count] >> 1
        np.testing.assert_array_equal(thresholds, np.unique(column))
        for words, threshold in zip(scratch.left_sums[:n_words].T, thresholds, strict=False):
            left = column <= threshold
            assert unpacked(words, layout) == [left.sum(), *terms[:, left].sum(axis=1)]
    assert not scratch.histograms.any()
    assert not scratch.nonempty_flags.any()
