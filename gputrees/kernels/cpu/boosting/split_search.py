"""Finding a node's best split in its histogram, eight candidates at a time."""

from gputrees.kernels.cpu.boosting.feature_bins import FeatureBins
from gputrees.kernels.cpu.boosting.packing import Packing, count_in
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.boosting import GradientSums
from gputrees.kernels.layout.forest import TreeParams
from gputrees.kernels.rules.boosting.gain import ParentStats, QuantizedParams, candidate_key
from gputrees.kernels.rules.monotonic import direction_at
from gputrees.kernels.rules.primitives import ScalarOrVector, select
from gputrees.kernels.rules.split_key import MISSING_RIGHT, NO_SPLIT, candidate_id


@noinline_function
def best_split(
    params: TreeParams,
    quantized: QuantizedParams,
    packing: Packing,
    parent: ParentStats,
    feature: int,
    direction: int,
    bins: FeatureBins,
) -> int:
    """The greatest split key among a feature's candidates, with missing values on either side."""
    pairs, hessian_plane = bins.histogram[0, 2 * bins.first :], bins.histogram[-1, 2 * bins.first :]
    n_missing, best = count_in(packing, pairs[1]), vector.broadcast(NO_SPLIT)
    for missing_right in range(2 if n_missing else 1):
        # Missing values have the first bin. To send them right, start from minus their sums.
        gradients = vector.broadcast(-pairs[0] if missing_right else 0)
        words = vector.broadcast(-pairs[1] if missing_right else 0)
        hessians = vector.broadcast(-hessian_plane[1] if missing_right else 0)
        n_scanned = parent.count - n_missing if missing_right else parent.count
        side, bin_indices = MISSING_RIGHT if missing_right else 0, vector.iota()
        for start in range(0, 2 * bins.n_bins, 2 * WIDTH):
            bin_gradients, bin_words = vector.load_pairs(pairs, start)
            occupied = bin_words != 0
            if vector.bitmask(occupied):
                gradients = _running_sums(gradients, bin_gradients)
                words = _running_sums(words, bin_words)
                if packing.histogram_planes == 1:
                    hessians = words >> packing.count_bits
                else:
                    hessians = _running_sums(hessians, vector.load_pairs(hessian_plane, start)[1])
                left = GradientSums(gradients, hessians, count_in(packing, words))
                candidates = candidate_id(params, feature, bin_indices) + side
                directions = direction_at(direction, bin_indices)
                keys = candidate_key(quantized, parent, directions, left, candidates)
                best = max(best, select(occupied & (left.count != n_scanned), keys, NO_SPLIT))
            bin_indices += WIDTH
    return vector.reduce_max(best)


@inline_function
def _running_sums(before: ScalarOrVector, amounts: ScalarOrVector) -> ScalarOrVector:
    """Carry a prefix sum on from the last lane of `before`."""
    return vector.at(before, WIDTH - 1) + vector.prefix_sum(amounts)
