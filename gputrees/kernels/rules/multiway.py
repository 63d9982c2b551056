"""What ID3 and C4.5 add: multiway splits, and the choice of a feature by gain ratio.

A multiway split is grown as a balanced tree of binary ones. Its first carries the whole gain, and
the rest are forced: they halve the range of codes until each branch holds one.
"""

from typing import NamedTuple

from gputrees.kernels.jit.decorators import inlined
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MISSING
from gputrees.kernels.layout.forest import ENTROPY, Arena, Node, Settings, Task
from gputrees.kernels.layout.trees import MULTIWAY
from gputrees.kernels.rules.criteria import class_term, entropy_of, information_score
from gputrees.kernels.rules.primitives import multiply, narrow, to_float
from gputrees.kernels.rules.random import feature_at
from gputrees.kernels.rules.routing import feature_in
from gputrees.kernels.rules.split_key import NO_SPLIT, key_of, score_in, tag_of

NO_FEATURE = -1
_NEARLY_ONE = 1 - 2.0**-20  # gains that differ only by rounding all count as average


class Branches(NamedTuple):
    """Sums over the branches of a multiway split."""

    entropy: int
    terms: int  # of the branches' weights
    n_large: int  # how many could be leaves


@inlined
def add_branch(
    settings: Settings, sums: Branches, size: tuple[int, int], terms: int, scale: float
) -> Branches:
    """`size` is the branch's rows and weight, and `terms` the sum over its classes."""
    n_rows, weight = size
    return Branches(
        sums.entropy + entropy_of(weight, terms, scale),
        sums.terms + class_term(ENTROPY, weight, scale),
        sums.n_large + (n_rows >= settings.min_rows_leaf and weight >= settings.min_weight_leaf),
    )


@inlined
def _halving_tag(settings: Settings, slot: int, codes: tuple[int, int]) -> int:
    least, most = codes
    return tag_of(settings, slot, MISSING if least == MISSING else (least + most) >> 1)


@inlined
def multiway_key(
    settings: Settings, slot: int, codes: tuple[int, int], entropy: int, sums: Branches
) -> int:
    """`codes` are the node's least and greatest, and `entropy` is that of its classes."""
    score = information_score(entropy, sums.entropy)
    return key_of(score, _halving_tag(settings, slot, codes), sums.n_large >= 2)


@inlined
def continued_feature(arena: Arena, node: Node) -> int:
    """The feature of the multiway split that opened the node, or NO_FEATURE."""
    test = arena.splits[node.parent >> 1].test
    return feature_in(test) if test & MULTIWAY else NO_FEATURE


@inlined
def forced_key(task: Task, node: Node, feature: int, codes: tuple[int, int]) -> int:
    slot = 0
    while feature_at(task, node, slot) != feature:
        slot += 1
    return key_of(narrow(0.0), _halving_tag(task.settings, slot, codes), codes[0] < codes[1])


@inlined
def split_information(left_weight: int, weight: int, scale: float) -> int:
    terms = class_term(ENTROPY, left_weight, scale)
    return entropy_of(weight, terms + class_term(ENTROPY, weight - left_weight, scale), scale)


@inlined
def choose_by_ratio(merits: Array) -> int:
    """The key of the best gain ratio among the features of at least average gain.

    `merits[drawn feature]` holds its best key by gain, and that split's information.
    """
    total, count = 0.0, 0
    for drawn in range(merits.shape[0]):
        total += score_in(merits[drawn, 0])
        count += merits[drawn, 0] != NO_SPLIT
    best, best_ratio = NO_SPLIT, -1.0
    for drawn in range(merits.shape[0]):
        key = merits[drawn, 0]
        if key != NO_SPLIT and score_in(key) >= multiply(total / count, _NEARLY_ONE):
            ratio = score_in(key) / to_float(max(merits[drawn, 1], 1))
            if ratio > best_ratio:
                best, best_ratio = key, ratio
    return best
