"""Random numbers. Each is a hash of a seed and a counter, so the order of work cannot matter."""

import functools
import math

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.bins import MISSING_BIN, BinEdges
from gputrees.kernels.layout.forest import FeatureOrders, ForestContext, Node, RowSampling
from gputrees.kernels.rules.binning import count_at_most
from gputrees.kernels.rules.primitives import (
    ScalarOrVector,
    multiply_unfused,
    select,
    to_float,
    to_int64,
)

# The counters of a node's seed: 0 and 1 give its children's seeds.
THRESHOLD_COUNTER, FIRST_SPLIT_COUNTER = 2, 3
OUTPUT_COUNTER, LAST_CLASS_COUNTER = -2, -3


@inline_function
def random_bits(seed: int, counter: ScalarOrVector) -> ScalarOrVector:
    """Element `counter` of the SplitMix64 sequence that starts from `seed`, as an int64."""
    bits = np.uint64(seed) + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits ^ (bits >> np.uint64(31)))


@inline_function
def random_fraction(seed: int, counter: int) -> float:
    """Uniform in [0, 1)."""
    return multiply_unfused(to_float(random_bits(seed, counter) & (2**53 - 1)), 2.0**-53)


@inline_function
def tree_seed(seed: int, tree: int) -> int:
    """The `random_state` with which a single tree makes the choices of a forest's tree."""
    return ((seed & 0xFFFFFFFF) + tree * 0x9E3779B9) & 0xFFFFFFFF


@inline_function
def root_seed(sampling: RowSampling, tree: int) -> int:
    """The seed of a tree's root, from which all its nodes' seeds follow."""
    return random_bits(tree_seed(sampling.seed, tree), 0)


@inline_function
def bootstrap_seed(sampling: RowSampling, tree: int) -> int:
    """The seed with which a tree samples its rows."""
    return random_bits(sampling.seed, 2 * tree + 1)


@inline_function
def random_row(sampling: RowSampling, seed: int, counter: int) -> int:
    """One row of a bootstrap, with a probability that follows its weight."""
    fraction = random_fraction(seed, counter)
    cumulative = sampling.weights
    if cumulative.size == 0:
        return to_int64(fraction * sampling.n_rows)
    point = to_int64(fraction * cumulative[sampling.n_rows - 1])
    return count_at_most(cumulative, 0, sampling.n_rows, point)


@inline_function
def sampled_weight(sampling: RowSampling, counts: NDArray[np.integer], row: int) -> int:
    """A row's weight in a tree whose bootstrap, if it has one, drew each row `counts` times."""
    if sampling.n_draws:
        return int64(counts[row])
    return sampling.weights[row] if sampling.weights.size else 1


@functools.lru_cache(4)
def shuffled_features(n_features: int) -> FeatureOrders:
    """Some thousands of orders, counting rotations: a node samples a feature with one load."""
    n_orders, spare = min(max(8192 // n_features, 16), 256), 8  # the CPU loads eight at a time
    features = np.zeros(2 * n_orders * n_features + spare, np.uint32)
    orders = features[:-spare].reshape(n_orders, 2, n_features)
    step = max((1 << 16) // n_features, 1)  # orders at a time, so that wide tables need little room
    for first in range(0, n_orders, step):
        counters = np.arange(first * n_features, min(first + step, n_orders) * n_features)
        keys = random_bits(n_features, counters).reshape(-1, 1, n_features)
        orders[first : first + step] = keys.argsort()
    return FeatureOrders(features, n_orders)


@inline_function
def order_start(context: ForestContext, node: Node) -> int:
    """Where the node's feature order starts: a random permutation, randomly rotated."""
    n_features = context.params.n_features
    order = ((node.seed & 0xFFFFFFFF) * context.feature_orders.n_orders) >> 32
    return 2 * n_features * order + ((((node.seed >> 32) & 0xFFFFFFFF) * n_features) >> 32)


@inline_function
def feature_at(context: ForestContext, node: Node, feature_rank: int) -> int:
    """The feature at a place in the node's feature order."""
    return int64(context.feature_orders.features[uint64(order_start(context, node) + feature_rank)])


@inline_function
def point_between(low: float, high: float, fraction: float) -> float:
    """Interpolate without overflow."""
    return multiply_unfused(low, 1.0 - fraction) + multiply_unfused(high, fraction)


@inline_function
def widen_range(
    low_bin: ScalarOrVector, high_bin: ScalarOrVector, bin_index: ScalarOrVector
) -> tuple[ScalarOrVector, ScalarOrVector]:
    """The extreme bins so far, ignoring MISSING_BIN; start from MAX_BIN and MISSING_BIN."""
    return select(bin_index == MISSING_BIN, low_bin, min(low_bin, bin_index)), max(
        high_bin, bin_index
    )


@inline_function
def random_bin_threshold(
    bin_edges: BinEdges, node: Node, feature: int, low_bin: int, high_bin: int
) -> int:
    """The last bin to go left, under a threshold that is uniform in raw units.

    `low_bin` and `high_bin` are the extreme bins of the node's values.
    """
    if low_bin >= high_bin:
        return high_bin
    first = bin_edges.offsets[feature]
    fraction = random_fraction(node.seed, FIRST_SPLIT_COUNTER + feature)
    point = point_between(
        bin_edges.bin_min[first + low_bin], bin_edges.bin_max[first + high_bin], fraction
    )
    if not math.isfinite(point):
        return low_bin + to_int64(fraction * (high_bin - low_bin))
    return low_bin + count_at_most(
        bin_edges.bin_min, first + low_bin + 1, high_bin - low_bin - 1, point
    )


@inline_function
def bin_of_side(bin_index: int, bin_threshold: int, high_bin: int) -> int:
    """One bin for each side of a random threshold, so that a full search can find no other."""
    side = select(bin_index <= bin_threshold, bin_threshold, high_bin)
    return select(bin_index == MISSING_BIN, MISSING_BIN, side)
