"""The rows that a model is fitted on."""

from typing import NamedTuple

from gputrees.kernels.layout.arrays import Array


class Dataset(NamedTuple):
    values: Array  # dense, on the host or a GPU; SciPy's CSC; `LazyMatrix`; or `RemoteValues`
    n_categories: Array  # [feature]; 0 for a column of numbers
    targets: Array  # [row, output]
    n_classes: tuple[int, ...]
    weights: Array
