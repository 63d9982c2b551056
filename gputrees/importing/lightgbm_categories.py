"""Which columns LightGBM's lists of categories belong to.

It keeps a list for each categorical column of the pandas frame that it was fitted on, but not the
columns' positions. They need not be the columns that it split as categories: it splits an ordered
one as numbers, and `categorical_feature` may name any. The codes that it saw are the only evidence.
"""

import re
from typing import Any, NamedTuple


class _Seen(NamedTuple):
    """What LightGBM recorded of a column."""

    is_categorical: bool
    n_codes: float  # its greatest value plus 1; infinite if its values cannot be codes

    @classmethod
    def of(cls, text: str) -> "_Seen":
        """From "none" for a constant, "[least:greatest]" for numbers, or a list of codes."""
        if text == "none":
            return cls(False, 0)
        if not text.startswith("["):
            return cls(True, max(map(int, text.split(":"))) + 1)
        codes = re.fullmatch(r"\[\d+:(\d+)\]", text)
        return cls(False, int(codes[1]) + 1 if codes else float("inf"))


def match_category_lists(lists: list[list[Any]], feature_infos: list[str]) -> list[int]:
    """The column of each list, or nothing if that is in doubt."""
    columns, sizes = list(map(_Seen.of, feature_infos)), list(map(len, lists))
    earliest = _first_fit(sizes, columns, range(len(columns)))
    latest = _first_fit(sizes[::-1], columns, range(len(columns))[::-1])[::-1]
    if earliest == latest and len(earliest) == len(lists):
        return earliest

    # By default, and unless a column of numbers fits better, they are its categorical columns.
    usual = [j for j, seen in enumerate(columns) if seen.is_categorical]
    if len(usual) != len(lists) or _first_fit(sizes, columns, usual) != usual:
        return []
    for size, column, first, last in zip(sizes, usual, earliest, latest, strict=True):
        rivals = (seen for seen in columns[first : last + 1] if not seen.is_categorical)
        if columns[column].n_codes < size and any(seen.n_codes == size for seen in rivals):
            return []
    return usual


def _first_fit(sizes: list[int], columns: list[_Seen], order: range | list[int]) -> list[int]:
    """Give each list in turn the next column whose values can be its codes."""
    found: list[int] = []
    for j in order:
        if len(found) < len(sizes) and columns[j].n_codes <= sizes[len(found)]:
            found.append(j)
    return found
