"""What permutation importance gives the CPU backend."""

from typing import NamedTuple

from gputrees.kernels.layout.arrays import Array, BoolArray, Int64Array

MAX_REPEATS = 63  # at a time: each has a bit of an int64


class Permutations(NamedTuple):
    """Rows, and the shuffles to apply to each of their features in turn."""

    values: Array  # on the host; dense, or SciPy's CSR
    donor_rows: Int64Array  # [row, repeat]: the row whose value it takes
    skip: BoolArray | None  # [tree, row]: the rows that a tree does not predict
    hard_vote: bool
