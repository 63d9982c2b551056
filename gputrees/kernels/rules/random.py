"""Random draws. Each is a hash of a seed and a counter, so the order of work cannot matter."""

import functools
import math

import numpy as np
from numba import int64, uint64

from gputrees.kernels.jit.decorators import inlined
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MISSING, Bins
from gputrees.kernels.layout.forest import FeatureOrders, Node, Sampling, Task
from gputrees.kernels.rules.binning import count_at_most
from gputrees.kernels.rules.primitives import Numbers, multiply, select, to_float, truncate

# The counters of a node's seed: 0 and 1 give its children's seeds.
THRESHOLD_DRAW, FIRST_CUT_DRAW = 2, 3
OUTPUT_DRAW, LAST_CLASS_DRAW = -2, -3


@inlined
def draw(seed: int, counter: Numbers) -> Numbers:
    """Element `counter` of the SplitMix64 sequence that starts from `seed`, as an int64."""
    bits = np.uint64(seed) + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits ^ (bits >> np.uint64(31)))


@inlined
def draw_fraction(seed: int, counter: int) -> float:
    """Uniform in [0, 1)."""
    return multiply(to_float(draw(seed, counter) & (2**53 - 1)), 2.0**-53)


@inlined
def tree_seed(seed: int, tree: int) -> int:
    """The `random_state` with which a single tree makes the draws of a forest's tree."""
    return ((seed & 0xFFFFFFFF) + tree * 0x9E3779B9) & 0xFFFFFFFF


@inlined
def root_seed(sampling: Sampling, tree: int) -> int:
    return draw(tree_seed(sampling.seed, tree), 0)


@inlined
def bootstrap_seed(sampling: Sampling, tree: int) -> int:
    return draw(sampling.seed, 2 * tree + 1)


@inlined
def draw_row(sampling: Sampling, seed: int, counter: int) -> int:
    """One row of a bootstrap, with a probability that follows its weight."""
    fraction = draw_fraction(seed, counter)
    cumulative = sampling.weights
    if cumulative.size == 0:
        return truncate(fraction * sampling.n_rows)
    point = truncate(fraction * cumulative[sampling.n_rows - 1])
    return count_at_most(cumulative, 0, sampling.n_rows, point)


@inlined
def sampled_weight(sampling: Sampling, counts: Array, row: int) -> int:
    """A row's weight in a tree whose bootstrap, if it has one, drew each row `counts` times."""
    if sampling.n_draws:
        return int64(counts[row])
    return sampling.weights[row] if sampling.weights.size else 1


@functools.lru_cache(4)
def shuffled_features(n_features: int) -> FeatureOrders:
    """Some thousands of orders, counting rotations: a node draws features at the cost of a load."""
    count = min(max(8192 // n_features, 16), 256)
    keys = draw(n_features, np.arange((count + 4) * n_features)).reshape(-1, n_features)
    # The four spare orders let the CPU load a whole vector from any slot.
    return FeatureOrders(np.tile(keys.argsort(axis=1).astype(np.uint32), 2).ravel(), count)


@inlined
def order_start(task: Task, node: Node) -> int:
    """Where the node's own order of the features starts: a random permutation, randomly rotated."""
    n_features = task.settings.n_features
    order = ((node.seed & 0xFFFFFFFF) * task.feature_orders.n_orders) >> 32
    return 2 * n_features * order + ((((node.seed >> 32) & 0xFFFFFFFF) * n_features) >> 32)


@inlined
def feature_at(task: Task, node: Node, slot: int) -> int:
    return int64(task.feature_orders.features[uint64(order_start(task, node) + slot)])


@inlined
def point_between(low: float, high: float, fraction: float) -> float:
    return multiply(low, 1.0 - fraction) + multiply(high, fraction)


@inlined
def widen_range(least: Numbers, most: Numbers, code: Numbers) -> tuple[Numbers, Numbers]:
    """The extreme codes of values so far; start from MAX_CODE and MISSING."""
    return select(code == MISSING, least, min(least, code)), max(most, code)


@inlined
def draw_cut(bins: Bins, node: Node, feature: int, least: int, most: int) -> int:
    """The last code to go left, under a threshold that is uniform in raw units.

    `least` and `most` are the extreme codes among the node's values.
    """
    if least >= most:
        return most
    first = bins.offsets[feature]
    fraction = draw_fraction(node.seed, FIRST_CUT_DRAW + feature)
    point = point_between(bins.lowest[first + least], bins.highest[first + most], fraction)
    if not math.isfinite(point):
        return least + truncate(fraction * (most - least))
    return least + count_at_most(bins.lowest, first + least + 1, most - least - 1, point)
