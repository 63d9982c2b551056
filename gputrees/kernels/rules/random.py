"""Random draws. Each is a hash of a seed and a counter, so the order of work cannot matter."""

import functools
import math

import numpy as np
from numba import int64, uint64

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Array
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
    """The `random_state` with which a single tree makes the draws of a forest's tree."""
    return ((seed & 0xFFFFFFFF) + tree * 0x9E3779B9) & 0xFFFFFFFF


@inline_function
def root_seed(sampling: RowSampling, tree: int) -> int:
    return random_bits(tree_seed(sampling.seed, tree), 0)


@inline_function
def bootstrap_seed(sampling: RowSampling, tree: int) -> int:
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
def sampled_weight(sampling: RowSampling, counts: Array, row: int) -> int:
    """A row's weight in a tree whose bootstrap, if it has one, drew each row `counts` times."""
    if sampling.n_draws:
        return int64(counts[row])
    return sampling.weights[row] if sampling.weights.size else 1


@functools.lru_cache(4)
def shuffled_features(n_features: int) -> FeatureOrders:
    """Some thousands of orders, counting rotations: a node draws features at the cost of a load."""
    count = min(max(8192 // n_features, 16), 256)
    keys = random_bits(n_features, np.arange((count + 4) * n_features)).reshape(-1, n_features)
    # The four spare orders let the CPU load a whole vector from any slot.
    return FeatureOrders(np.tile(keys.argsort(axis=1).astype(np.uint32), 2).ravel(), count)


@inline_function
def order_start(context: ForestContext, node: Node) -> int:
    """Where the node's own order of the features starts: a random permutation, randomly rotated."""
    n_features = context.params.n_features
    order = ((node.seed & 0xFFFFFFFF) * context.feature_orders.n_orders) >> 32
    return 2 * n_features * order + ((((node.seed >> 32) & 0xFFFFFFFF) * n_features) >> 32)


@inline_function
def feature_at(context: ForestContext, node: Node, slot: int) -> int:
    return int64(context.feature_orders.features[uint64(order_start(context, node) + slot)])


@inline_function
def point_between(low: float, high: float, fraction: float) -> float:
    return multiply_unfused(low, 1.0 - fraction) + multiply_unfused(high, fraction)


@inline_function
def widen_range(
    least: ScalarOrVector, most: ScalarOrVector, bin_index: ScalarOrVector
) -> tuple[ScalarOrVector, ScalarOrVector]:
    """The extreme codes of values so far; start from MAX_BIN and MISSING_BIN."""
    return select(bin_index == MISSING_BIN, least, min(least, bin_index)), max(most, bin_index)


@inline_function
def random_bin_threshold(
    bin_edges: BinEdges, node: Node, feature: int, least: int, most: int
) -> int:
    """The last code to go left, under a threshold that is uniform in raw units.

    `least` and `most` are the extreme codes among the node's values.
    """
    if least >= most:
        return most
    first = bin_edges.offsets[feature]
    fraction = random_fraction(node.seed, FIRST_SPLIT_COUNTER + feature)
    point = point_between(
        bin_edges.bin_min[first + least], bin_edges.bin_max[first + most], fraction
    )
    if not math.isfinite(point):
        return least + to_int64(fraction * (most - least))
    return least + count_at_most(bin_edges.bin_min, first + least + 1, most - least - 1, point)
