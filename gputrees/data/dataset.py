"""The rows that a model is fitted on."""

from typing import NamedTuple

import numpy as np

from gputrees.data.arrays import to_host
from gputrees.kernels.layout.arrays import Array, Float64Array, Int64Array


class Dataset(NamedTuple):
    """Checked and encoded rows, with their targets and weights."""

    values: Array  # dense, on the host or a GPU; SciPy's CSC; a `LazyMatrix`; or a cluster's
    n_categories: Int64Array  # [feature]; 0 for a column of numbers
    targets: Float64Array  # [row, output]; for a classifier, the indices of the classes
    n_classes: tuple[int, ...]  # [output]; 0 for a regression
    weights: Float64Array | None
    offsets: Float64Array | None = None  # [row, column] of a booster's raw scores; on the host
    queries: Int64Array | None = None  # [row]: the number of a ranker's query; on the host
    # Of a booster with `class_weight`: the weights without it, if any were given; on the host
    sample_weights: Float64Array | None = None


def count_weighted(data: Dataset) -> int:
    """How many rows have a positive weight."""
    if data.weights is None:
        return len(data.targets)
    return int(np.count_nonzero(to_host(data.weights)))


def total_weight(data: Dataset) -> float:
    """The sum of the weights, or the number of rows."""
    return float(len(data.targets) if data.weights is None else to_host(data.weights).sum())
