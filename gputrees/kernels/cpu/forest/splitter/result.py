"""What every search returns."""

from typing import NamedTuple

from numba import int64

from gputrees.kernels.jit.decorators import inline_function


class SearchResult(NamedTuple):
    """The best split among some features of a node."""

    key: int  # NO_SPLIT if none is allowed
    constant_features: int  # as in `Node`: descendants need not search these


@inline_function
def bit_if_constant(feature: int, is_constant: bool) -> int:
    """A feature's part of `constant_features`."""
    return int64(is_constant & (feature < 64)) << (feature & 63)
