"""A large host table that is converted a piece at a time, and so never copied whole."""

import mmap
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gputrees.kernels.layout.arrays import Array

LEAST_VALUES = 1 << 23  # a smaller table is simply copied


@dataclass(frozen=True)
class LazyMatrix:
    """It can be indexed as `[rows]` or `[:, column]`, which give ordinary arrays."""

    shape: tuple[int, int]
    dtype: np.dtype
    matrix: Array = None  # of any dtype and layout
    columns: dict[int, Array] = field(default_factory=dict)  # in place of its columns, or after
    rows: Array = None  # those of the sources that it holds, if not all

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Array:
        if isinstance(key, tuple):
            column = self.columns[key[1]] if key[1] in self.columns else self.matrix[:, key[1]]
            return (column if self.rows is None else column[self.rows]).astype(
                self.dtype, copy=False
            )
        rows = key if self.rows is None else self.rows[key]
        if self.matrix is None:
            return np.stack(
                [self.columns[j][rows] for j in range(self.shape[1])], 1, dtype=self.dtype
            )
        if self.matrix.flags.c_contiguous and self.rows is not None:
            block = self.matrix.take(rows, axis=0)  # thrice as fast as indexing
        else:
            block = self.matrix[rows]
        if not self.columns:
            return block.astype(self.dtype, order="C", copy=False)
        whole = np.empty((len(block), self.shape[1]), self.dtype)
        whole[:, : block.shape[1]] = block
        for index, column in self.columns.items():
            whole[:, index] = column[rows]
        return whole

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self[:], dtype)


def subset_of(values: Array, rows: Array) -> LazyMatrix:
    """These rows of an array or of a `LazyMatrix`, with no copy."""
    table = (
        values if isinstance(values, LazyMatrix) else LazyMatrix(values.shape, values.dtype, values)
    )
    rows = rows if table.rows is None else table.rows[rows]
    return replace(table, shape=(len(rows), table.shape[1]), rows=rows)


def append_columns(values: LazyMatrix, columns: Array) -> LazyMatrix:
    """The table with `columns[row, column]` at its right."""
    n_rows, n_features = values.shape
    if values.rows is not None:  # a lazy table's columns are indexed by its sources' rows
        spread = np.zeros((values.rows.max() + 1, columns.shape[1]), columns.dtype)
        spread[values.rows], columns = columns, spread
    added = dict(enumerate(columns.T, n_features))
    return replace(values, shape=(n_rows, n_features + len(added)), columns=values.columns | added)


def is_row_subset(values: Any) -> bool:
    """Whether it is some rows of an array whose values need no converting."""
    matrix = getattr(values, "matrix", None)
    is_ready = matrix is not None and matrix.flags.c_contiguous and matrix.dtype == values.dtype
    return is_ready and not values.columns


def is_mapped(values: Any) -> bool:
    """Whether the values lie in a file."""
    owner = getattr(values, "matrix", values)
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(owner, mmap.mmap)
