"""LambdaMART's gradients, and the discounted cumulative gain (DCG) that they raise.

Each of a query's top rows is paired with every row below it. A pair has a logistic loss on the
difference of its scores, weighted by what the NDCG would gain or lose if the two changed places.
Arrays here are those of one query, by position.
"""

from typing import NamedTuple

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Float64Array, Int64Array
from gputrees.kernels.layout.ranking import Queries
from gputrees.kernels.rules.primitives import ScalarOrVector, exp, log2, multiply_unfused, select

_LEAST_DISTANCE = 0.01
_MOST_LOG_ODDS = 300.0  # so that no product overflows


class RankedRow(NamedTuple):
    """What a row brings to its pairs."""

    score: ScalarOrVector
    odds: ScalarOrVector  # `odds_of` its score
    gain: ScalarOrVector  # over the query's ideal DCG
    discount: ScalarOrVector  # of its rank


class PairTerms(NamedTuple):
    """What a pair adds to the derivatives of its rows."""

    gradient: ScalarOrVector  # of the lower row; the upper row's is minus this
    hessian: ScalarOrVector
    size: ScalarOrVector  # the gradient's magnitude


@inline_function
def count_top(queries: Queries, n_rows: int) -> int:
    """How many of a query's `n_rows` are top rows."""
    return min(queries.discounts.size - 1, n_rows)


@inline_function
def find_top(scores: Float64Array, top: Int64Array) -> None:
    """Fill `top[rank]` with the positions of the highest scores. Of equals, the earlier leads."""
    for position in range(scores.size):
        score, rank = scores[position], min(position, top.size)
        while rank > 0 and score > scores[top[rank - 1]]:
            if rank < top.size:
                top[rank] = top[rank - 1]
            rank -= 1
        if rank < top.size:
            top[rank] = position


@inline_function
def dcg_of(
    scores: Float64Array, gains: Float64Array, discounts: Float64Array, top: Int64Array
) -> float:
    """The DCG of the top ranks, averaged over every order of equal scores."""
    total, rank = 0.0, 0
    while rank < top.size:
        score, n_tied, gain, discount = scores[top[rank]], 0, 0.0, 0.0
        while rank < top.size and not scores[top[rank]] < score:
            n_tied, gain, discount = n_tied + 1, gain + gains[top[rank]], discount + discounts[rank]
            rank += 1
        if rank == top.size:  # the tie may go on below the top
            for position in range(top[rank - 1] + 1, scores.size):
                if scores[position] == score:
                    n_tied, gain = n_tied + 1, gain + gains[position]
        total += multiply_unfused(discount, gain / n_tied)
    return total


@inline_function
def odds_of(score: ScalarOrVector, last_top_score: float) -> ScalarOrVector:
    """The ratio of two rows' odds is that of their order, so a pair needs no `exp` of its own."""
    return exp(min(max(score - last_top_score, -_MOST_LOG_ODDS), _MOST_LOG_ODDS))


@inline_function
def pair_terms(upper: RankedRow, lower: RankedRow) -> PairTerms:
    """The derivatives of one pair of rows.

    All are 0 unless `lower` is below `upper`. As in LightGBM and XGBoost, they are divided by the
    distance between the scores, which favours the pairs that one tree can turn round.
    """
    upper_score, upper_odds, upper_gain, upper_discount = upper
    score, odds, gain, discount = lower
    change = multiply_unfused(upper_gain - gain, max(upper_discount - discount, 0.0))
    distance = max(upper_score - score, 0.0) + _LEAST_DISTANCE
    inverse = 1.0 / multiply_unfused(upper_odds + odds, distance)  # the one division serves twice
    is_right = change > 0.0
    wrong_odds, right_odds = select(is_right, odds, upper_odds), select(is_right, upper_odds, odds)
    gradient = multiply_unfused(change, multiply_unfused(wrong_odds, inverse))
    size = max(gradient, 0.0 - gradient)
    chance_of_right = multiply_unfused(right_odds, multiply_unfused(inverse, distance))
    return PairTerms(gradient, multiply_unfused(size, chance_of_right), size)


@inline_function
def query_factor(sizes: Float64Array) -> float:
    """The factor of a query's derivatives, which keeps one of many pairs from swamping the others.

    `sizes[rank]` is the sum of the sizes of that top row's pairs.
    """
    total = 0.0
    for rank in range(sizes.size):
        total += sizes[rank] + sizes[rank]  # a pair moves both its rows
    return log2(1.0 + total) / total if total > 0.0 else 0.0
