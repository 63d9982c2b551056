"""Refusing the rows that are totals or subtotals of the others."""

import itertools
from collections.abc import Iterable
from typing import NoReturn

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from gputrees.cli.reading.raw_table import RawTable, refuse_row
from gputrees.kernels.layout.arrays import BoolArray, Float64Array

_LABEL_COLUMNS = 5  # labels stand on the left
_CHECKED_COLUMNS = 20
_MIN_UNLABELED_TERMS = 10  # a sum of fewer could be chance
_SUM_LABEL = (
    r"(?i)^((grand|sub)[- ]?)?(total[es]?|sum|summe|gesamt|somme)\b|\b(sub-?)?total\W?$|^all$"
)
_SURE_LABEL = r"(?i)^(sub[- ]?total|grand total|zwischensumme|sous-total)\b"
_LAST_ROW_LABEL = r"(?i)^((grand )?totals?|sum|average|mean):?$"


def refuse_labeled_sums(table: RawTable) -> None:
    """Where the label is proof enough. This comes before "Total" is found to be no number."""
    for cells in table.frame[:, :_LABEL_COLUMNS]:
        if (is_sum := cells.str.contains(_SURE_LABEL)).any():
            _refuse(table, is_sum.arg_true()[0])
        if cells[-1:].str.contains(_LAST_ROW_LABEL).any() and (cells == cells[-1]).sum() == 1:
            _refuse(table, -1)


def refuse_sums(table: RawTable, typed_columns: Iterable[pl.Series]) -> None:
    """Stop at a row whose numbers add up those of other rows."""
    numeric = (column for column in typed_columns if column.dtype.is_numeric())
    numbers = [
        column.cast(pl.Float64).fill_nan(0).fill_null(0).to_numpy().clip(-1e150, 1e150)
        for column in itertools.islice(numeric, _CHECKED_COLUMNS)
    ]
    for cells in table.frame[:, :_LABEL_COLUMNS]:
        is_labeled = cells.str.contains(_SUM_LABEL).fill_null(False).to_numpy()
        if is_labeled.any() and any(_are_sums(values, is_labeled) for values in numbers):
            _refuse(table, int(is_labeled.argmax()))
    if any(map(_ends_with_its_sum, numbers)):
        _refuse(table, -1)


def _refuse(table: RawTable, row: int) -> NoReturn:
    refuse_row(table.row_numbers[row], "looks like a sum of other rows. Remove it")


def _ends_with_its_sum(values: Float64Array) -> bool:
    others, last = values[:-1], values[-1]
    if np.count_nonzero(others) < _MIN_UNLABELED_TERMS:
        return False
    return bool(abs(last) > abs(others).max() and _are_equal(last, others.sum()))


def _are_sums(values: Float64Array, is_labeled: BoolArray) -> bool:
    """Whether half the labeled rows or more are sums: of the rows above, below, or of all.

    A brand or a treatment may be called "Total", so the label alone proves nothing.
    """
    totals, others = values[is_labeled], np.where(is_labeled, 0, values)
    blocks = np.cumsum(is_labeled)
    sums, n_terms = np.bincount(blocks, others), np.bincount(blocks, others != 0)
    is_sum = _are_equal(totals, others.sum()) & (n_terms.sum() > 1)
    is_sum |= _are_equal(totals, sums[:-1]) & (n_terms[:-1] > 1)
    is_sum |= _are_equal(totals, sums[1:]) & (n_terms[1:] > 1)
    return bool(2 * np.count_nonzero(is_sum & (totals != 0)) >= len(totals))


def _are_equal(total: ArrayLike, computed: ArrayLike) -> BoolArray:
    """But for the rounding of the terms that a file shows."""
    return np.asarray(np.isclose(total, computed, rtol=1e-4, atol=0))
