"""Finding a boosted node's best split in the histogram of one feature, a bin at a time.

Where a rule takes a `range` of bins, a CPU thread passes all of them and each CUDA thread a part.
"""

from numba import uint64

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Int64Array, Record, UInt8Array
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN
from gputrees.kernels.layout.boosting import (
    CATEGORICAL_GAP,
    BoostingContext,
    FeatureHistogram,
    GradientSums,
)
from gputrees.kernels.layout.forest import TreeParams
from gputrees.kernels.rules.boosting.gain import QuantizedParams, candidate_key, parent_stats_of
from gputrees.kernels.rules.boosting.nodes import bin_split_of_key
from gputrees.kernels.rules.categorical import bitset_word, bitset_words
from gputrees.kernels.rules.monotonic import direction_at
from gputrees.kernels.rules.split_key import (
    MISSING_RIGHT,
    NO_SPLIT,
    BinSplit,
    bin_goes_left,
    candidate_id,
)

_NO_GAP = MAX_BIN  # more than any


@inline_function
def sums_in(histogram: FeatureHistogram, bin_index: int) -> GradientSums:
    """The sums of one bin."""
    return GradientSums(
        histogram.gradients[uint64(bin_index)],
        histogram.hessians[uint64(bin_index)] >> histogram.hessian_shift,
        histogram.counts[uint64(bin_index)] & histogram.count_mask,
    )


@inline_function
def _add(a: GradientSums, b: GradientSums) -> GradientSums:
    return GradientSums(a.gradient + b.gradient, a.hessian + b.hessian, a.count + b.count)


@inline_function
def _subtract(a: GradientSums, b: GradientSums) -> GradientSums:
    return GradientSums(a.gradient - b.gradient, a.hessian - b.hessian, a.count - b.count)


@inline_function
def sum_bins(histogram: FeatureHistogram, bins: range) -> GradientSums:
    """The sums of several bins."""
    total = GradientSums(0, 0, 0)
    for bin_index in bins:
        total = _add(total, sums_in(histogram, bin_index))
    return total


@inline_function
def best_key_among(
    boost: BoostingContext,
    quantized: QuantizedParams,
    node: Record,
    feature: int,
    histogram: FeatureHistogram,
    bins: range,
    before: GradientSums,
) -> int:
    """The greatest split key with a threshold in a run of bins. `before` sums the earlier bins."""
    parent, missing = parent_stats_of(quantized, node), sums_in(histogram, MISSING_BIN)
    constraint, up_to_bin, best = boost.forest.monotonic_cst[feature], before, NO_SPLIT
    for bin_index in bins:
        sums = sums_in(histogram, bin_index)
        up_to_bin = _add(up_to_bin, sums)
        if sums.count == 0 or up_to_bin.count == parent.count:
            continue
        direction = direction_at(constraint, bin_index)
        left, candidate = up_to_bin, candidate_id(boost.forest.params, feature, bin_index)
        for _ in range(2 if missing.count else 1):  # missing values go left, and then right
            best = max(best, candidate_key(quantized, parent, direction, left, candidate))
            left, candidate = _subtract(left, missing), candidate + MISSING_RIGHT
    return best


@inline_function
def sum_left_side(
    bin_split: BinSplit, histogram: FeatureHistogram, bins: range
) -> tuple[GradientSums, int]:
    """The sums of those of `bins` that go left, and the gap to the first with rows that do not.

    The gap of all the bins is the least of their parts'.
    """
    left = GradientSums(0, 0, 0)
    for bin_index in bins:
        sums = sums_in(histogram, bin_index)
        if bin_goes_left(bin_split, bin_index):
            left = _add(left, sums)
        elif bin_index != MISSING_BIN and sums.count:
            return left, bin_index - bin_split.bin_threshold - 1
    return left, _NO_GAP


@inline_function
def write_split(
    params: TreeParams,
    node: Record,
    key: int,
    histogram: FeatureHistogram,
    left: GradientSums,
    gap: int,
    is_ranked: bool,
) -> None:
    """Record a split in `node`, from `sum_left_side`. If `is_ranked`, the bins are ranks."""
    node.key = key
    node.left_gradient, node.left_hessian, node.left_count = left
    node.has_missing = sums_in(histogram, MISSING_BIN).count != 0
    if bin_split_of_key(params, key).bin_threshold == MAX_BIN:  # only missing values go right
        node.gap = 0
    else:
        node.gap = CATEGORICAL_GAP if is_ranked else gap


@inline_function
def record_best_split(
    params: TreeParams,
    node: Record,
    key: int,
    histogram: FeatureHistogram,
    ranks: UInt8Array,
    bitset: Int64Array,
) -> None:
    """Record the split that `key` names, and its bitset. `ranks[bin]` is empty unless it ranks."""
    bin_split = bin_split_of_key(params, key)
    left, gap = sum_left_side(bin_split, histogram, range(histogram.counts.size))
    write_split(params, node, key, histogram, left, gap, ranks.size > 0)
    if node.gap == CATEGORICAL_GAP:
        for word in range(bitset_words(ranks.size - 1)):
            bitset[word] = bitset_word(ranks, bin_split, word)
