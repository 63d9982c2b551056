"""What ID3 and C4.5 add: multiway splits, and the choice of a feature by gain ratio.

A multiway split is grown as a balanced tree of binary ones. Its first carries the whole gain, and
the rest are forced: they halve the range of bins until each branch holds one.
"""

from typing import NamedTuple

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Int64Array
from gputrees.kernels.layout.bins import MISSING_BIN
from gputrees.kernels.layout.forest import ENTROPY, Arena, ForestContext, Node, TreeParams
from gputrees.kernels.layout.trees import MULTIWAY, NO_FEATURE
from gputrees.kernels.rules.criteria import class_term, entropy_of, information_score
from gputrees.kernels.rules.primitives import multiply_unfused, to_float, to_float32
from gputrees.kernels.rules.random import feature_at
from gputrees.kernels.rules.routing import feature_in
from gputrees.kernels.rules.split_key import NO_SPLIT, candidate_id, score_in, split_key

BEST_KEY, SPLIT_INFORMATION = range(2)  # the columns of `feature_gains`
_NEARLY_ONE = 1 - 2.0**-20  # gains that differ only by rounding all count as average


class Branches(NamedTuple):
    """Sums over the branches of a multiway split."""

    entropy: int
    terms: int  # of the branches' weights
    n_large: int  # how many could be leaves


@inline_function
def add_branch(
    params: TreeParams, sums: Branches, n_rows: int, weight: int, terms: int, scale: float
) -> Branches:
    """`sums` with one branch more. `terms` is the sum of `class_term` over its classes."""
    return Branches(
        sums.entropy + entropy_of(weight, terms, scale),
        sums.terms + class_term(ENTROPY, weight, scale),
        sums.n_large + (n_rows >= params.min_samples_leaf and weight >= params.min_weight_leaf),
    )


@inline_function
def _halving_candidate(params: TreeParams, feature_rank: int, low_bin: int, high_bin: int) -> int:
    bin_threshold = MISSING_BIN if low_bin == MISSING_BIN else (low_bin + high_bin) >> 1
    return candidate_id(params, feature_rank, bin_threshold)


@inline_function
def multiway_key(
    params: TreeParams, feature_rank: int, low_bin: int, high_bin: int, entropy: int, sums: Branches
) -> int:
    """The key of a multiway split, from the node's extreme bins and the entropy of its classes."""
    score = information_score(entropy, sums.entropy)
    candidate = _halving_candidate(params, feature_rank, low_bin, high_bin)
    return split_key(score, candidate, sums.n_large >= 2)


@inline_function
def continued_feature(arena: Arena, node: Node) -> int:
    """The feature of the multiway split that created the node, or NO_FEATURE."""
    feature_flags = arena.splits[node.parent >> 1].feature_flags
    return feature_in(feature_flags) if feature_flags & MULTIWAY else NO_FEATURE


@inline_function
def forced_key(
    context: ForestContext, node: Node, feature: int, low_bin: int, high_bin: int
) -> int:
    """The key that halves the node's bins of `feature`, or NO_SPLIT once it has only one."""
    feature_rank = 0
    while feature_at(context, node, feature_rank) != feature:
        feature_rank += 1
    candidate = _halving_candidate(context.params, feature_rank, low_bin, high_bin)
    return split_key(to_float32(0.0), candidate, low_bin < high_bin)


@inline_function
def split_information(left_weight: int, weight: int, scale: float) -> int:
    """C4.5's divisor for a binary split: the entropy of the two sides' weights."""
    terms = class_term(ENTROPY, left_weight, scale)
    return entropy_of(weight, terms + class_term(ENTROPY, weight - left_weight, scale), scale)


@inline_function
def choose_by_ratio(feature_gains: Int64Array) -> int:
    """The key of the best gain ratio among the features of at least average gain.

    `feature_gains[searched feature]` holds its best key by gain, and that split's information.
    """
    total, count = 0.0, 0
    for index in range(feature_gains.shape[0]):
        total += score_in(feature_gains[index, BEST_KEY])
        count += feature_gains[index, BEST_KEY] != NO_SPLIT
    best, best_ratio = NO_SPLIT, -1.0
    for index in range(feature_gains.shape[0]):
        key = feature_gains[index, BEST_KEY]
        if key != NO_SPLIT and score_in(key) >= multiply_unfused(total / count, _NEARLY_ONE):
            ratio = score_in(key) / to_float(max(feature_gains[index, SPLIT_INFORMATION], 1))
            if ratio > best_ratio:
                best, best_ratio = key, ratio
    return best
