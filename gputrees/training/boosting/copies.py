"""Telling rows that were copied, as by oversampling, from rows that are equal by chance.

A held-out copy of a training row rewards a model that memorizes. Rows that are equal by chance
will come again at prediction, so there the reward is deserved.
"""

import math

import numpy as np
from scipy.sparse import issparse

from gputrees.data.arrays import to_host
from gputrees.data.dataset import Dataset
from gputrees.data.row_hashes import hash_rows
from gputrees.kernels.layout.arrays import Array, Int64Array, ceil_div
from gputrees.training.executor import executor_of

_FETCHED_VALUES = 1 << 22  # at a time
_COMPARED_ROWS = 4096
_LEAST_AGREEMENT = 0.9  # the fraction of the copies that have their original's targets
_LEAST_POSSIBLE = 100  # possible rows, for each distinct one
_MOST_COMMON = 0.1  # a row that is more of the table than this, such as all zeros, will come again


def find_originals(data: Dataset, rows: Int64Array) -> Int64Array | None:
    """For each of `rows`, the position of the first with its values. None if none is a copy."""
    _, firsts, groups, counts = np.unique(
        _hashes_of(data.values, rows), return_index=True, return_inverse=True, return_counts=True
    )
    positions = np.arange(len(rows))
    originals = np.where(counts[groups] > _MOST_COMMON * len(rows), positions, firsts[groups])
    is_copy = originals != positions
    if not is_copy.any():
        return None
    targets = to_host(data.targets)[rows]
    if (targets == targets[originals])[is_copy].all(axis=1).mean() < _LEAST_AGREEMENT:
        return None
    log_possible = _log_possible_rows(data.values, rows[firsts[:_COMPARED_ROWS]])
    return originals if log_possible > math.log(_LEAST_POSSIBLE * len(firsts)) else None


def _hashes_of(values: Array, rows: Int64Array) -> Array:
    n_blocks = 1 if issparse(values) else ceil_div(len(rows) * values.shape[1], _FETCHED_VALUES)
    hashes = np.empty(len(rows), np.uint64)
    for block in np.array_split(rows.argsort(), min(n_blocks, len(rows))):
        hashes[block] = hash_rows(executor_of(values).fetch_rows(rows[block]))
    return hashes


def _log_possible_rows(values: Array, rows: Int64Array) -> float:
    """From distinct rows in a random order, as if the columns were independent.

    A column in which one pair of rows in k is equal counts as k values, so rare values add little.
    """
    table: Array = executor_of(values).fetch_rows(np.sort(rows))
    table = table[rows.argsort().argsort()]
    stored = table.data if issparse(table) else table
    stored[np.isnan(stored)] = np.inf  # which equals itself
    n_unequal = np.asarray((table[1:] != table[:-1]).sum(axis=0))
    return float(-np.log1p(-n_unequal / len(rows)).sum())
