"""Rows grouped by query, as the ranking kernels take them."""

from collections.abc import Callable
from typing import NamedTuple

from gputrees.kernels.layout.arrays import Array, Float64Array, Int64Array

# Both backends add up a top row's pairs in this many partial sums, each of every eighth position.
PAIR_LANES = 8


class Queries(NamedTuple):
    """Each query is a run of positions. Its *top* rows are those of the highest scores."""

    bounds: Int64Array  # [query, and one more]: its first position
    rows: Int64Array  # [position]
    gains: Float64Array  # [position]
    # [rank]: one for each of the top ranks, and a last one that all the lower ranks share
    discounts: Float64Array
    longest: int  # the most rows in a query

    def uploaded(self, upload: Callable[[Array], Array]) -> "Queries":
        """The same queries with their arrays on a backend."""
        bounds, rows, gains, discounts = map(upload, self[:-1])
        return Queries(bounds, rows, gains, discounts, self.longest)
