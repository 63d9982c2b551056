"""A column's categories: which they are, whether they have an order, and the code of each."""

import math
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.stats import rankdata

from gputrees.data.columns import Column, OtherCategory, kind_of
from gputrees.kernels.layout.arrays import BoolArray, Float32Array, Float64Array, Int64Array
from gputrees.kernels.layout.bins import MAX_BIN

# So few categories cannot show an order to be wrong, and trees single any out in a few splits.
MAX_TRUSTED_ORDER = 12
_MIN_Z_SCORE = 4  # neighbors differ by more than noise
_MIN_ROUGHNESS = 0.2  # 0 if the target follows the order smoothly, 1 if it ignores the order
_MAX_JUMPS = 2  # the ends of a range that differs from the rest are no fault of the order
_MAX_TESTED_CLASSES = 8


def seen_categories(column: Column, counted: BoolArray | None) -> set[Any]:
    """The labels of the `counted` rows, or of all."""
    labels = [*(column.labels or ()), None]
    is_seen = np.zeros(len(labels), bool)
    is_seen[column.values if counted is None else column.values[counted]] = True
    return {labels[position] for position in np.flatnonzero(is_seen).tolist()} - {None}


def sorted_categories(name: Any, categories: set[Any]) -> list[Any]:
    """Sort categories in a way that does not depend on the rows. Too many are refused."""
    if len(categories) > MAX_BIN:
        raise ValueError(
            f"Column {name!r} has {len(categories):,} categories; the limit is {MAX_BIN:,}. "
            "If it is an identifier or free text, drop it."
        )
    return _sorted(categories)


def _sorted(categories: set[Any]) -> list[Any]:
    try:
        return sorted(categories)
    except TypeError:
        return sorted(categories, key=lambda category: (kind_of(category), str(category)))


def common_order(orders: Sequence[list[Any]]) -> list[Any] | None:
    """One order that agrees with those of all the parts of a column, if there plainly is one."""
    union = set().union(*orders)
    if not 0 < len(union) <= MAX_BIN:
        return None
    for candidate in (max(orders, key=len), _sorted(union)):
        if all(_is_subsequence(order, candidate) for order in orders):
            return candidate
    return None


def _is_subsequence(part: list[Any], whole: list[Any]) -> bool:
    members = set(part)
    return part == [category for category in whole if category in members]


def is_order_arbitrary(
    codes: Int64Array, targets: Float64Array, n_classes: Sequence[int], weights: Float64Array | None
) -> bool:
    """Whether the targets show that neighboring categories have little in common.

    A Polars Enum is often just a list of shops or products, and split as numbers, those would
    share bins with strangers. With `weights[row, output]`, weighted means are compared, not ranks.
    """
    codes = np.unique_inverse(codes).inverse_indices
    if not MAX_TRUSTED_ORDER <= codes.max(initial=0) < len(codes) - 1:
        return False
    if weights is None:
        ones = np.ones(len(codes))
        return any(_is_rough(codes, scores, ones) for scores in _scores(targets, n_classes))
    outputs = zip(targets.T, (weights / weights.max(axis=0)).T, strict=True)
    return any(_is_rough(codes, *output) for output in outputs)


def _scores(targets: Float64Array, n_classes: Sequence[int]) -> Iterator[Float64Array]:
    """Ranks, which outliers cannot sway, or indicators of the commonest classes."""
    for column, count in zip(targets.T, n_classes, strict=True):
        if count:
            commonest = np.argsort(-np.bincount(column.astype(np.intp)), kind="stable")
            for label in commonest[: min(count - 1, _MAX_TESTED_CLASSES)]:
                yield (column == label).astype(np.float64)
        else:
            yield rankdata(column)


def _is_rough(codes: Int64Array, scores: Float64Array, weights: Float64Array) -> bool:
    """Compare the variance of means between neighbors with that among all, each less its noise."""
    totals, total = np.bincount(codes, weights), weights.sum()
    means = np.bincount(codes, weights * scores) / totals
    # The variance of a mean of weight 1, whether or not heavier rows are less noisy.
    degrees_of_freedom = (weights * (1 - weights / totals[codes])).sum()
    noise = np.square(weights * (scores - means[codes])).sum() / degrees_of_freedom
    step_weights = 1 / (1 / totals[1:] + 1 / totals[:-1])
    squared_steps = step_weights * np.square(np.diff(means))
    kept = np.argsort(squared_steps, kind="stable")[:-_MAX_JUMPS]
    excess = squared_steps[kept].sum() - noise * len(kept)
    spread = totals @ np.square(means - totals @ means / total) - noise * (len(totals) - 1)
    variance_of_neighbors = excess / (2 * step_weights[kept].sum())
    variance_of_all = spread / (total - totals @ totals / total)
    is_significant = excess > _MIN_Z_SCORE * noise * math.sqrt(3 * len(kept))
    return is_significant and variance_of_neighbors > _MIN_ROUGHNESS * variance_of_all


class CategoryEncoder:
    """Gives each value its code, which is its position among a column's fitted categories."""

    def __init__(self, categories: list[Any]) -> None:
        self.codes = {category: code for code, category in enumerate(categories)}
        self._other = self.codes.get(OtherCategory())

    def encode(self, column: Column) -> Float32Array:
        """NaN for a missing value, and for one that is not among the categories."""
        labels = column.labels or []
        codes = list(map(self.codes.get, labels))
        if None in codes:
            unseen = []
            for position, label in enumerate(labels):
                if codes[position] is None and label is not None:
                    self._check_kind(column, label)
                    codes[position] = self._code_in_other_precision(label)
                    if codes[position] is None:
                        unseen.append(label)
            if unseen and self.codes:
                self._warn(column, unseen, are_all=codes.count(None) == len(codes))
        return np.array([*codes, None], np.float32)[column.values]

    def _code_in_other_precision(self, label: Any) -> int | None:
        """0.1 is one category, whether it came as float32 or as float64."""
        if _is_rounded(label):
            candidates = self._codes_by_float32.get(label, [])
            return candidates[0] if len(candidates) == 1 else self._other
        if _is_fraction(label) and _is_rounded(rounded := float(np.float32(label))):
            return self.codes.get(rounded, self._other)
        return self._other

    @cached_property
    def _codes_by_float32(self) -> dict[float, list[int]]:
        codes: dict[float, list[int]] = {}
        for category in filter(_is_fraction, self.codes):
            codes.setdefault(float(np.float32(category)), []).append(self.codes[category])
        return codes

    @cached_property
    def _kinds(self) -> set[str]:
        return set(map(kind_of, self.codes)) - {kind_of(OtherCategory())}

    def _check_kind(self, column: Column, label: Any) -> None:
        if self._kinds and kind_of(label) not in self._kinds:
            fitted = " and ".join(sorted(self._kinds))
            raise ValueError(
                column.message(f"holds {kind_of(label)}, but its categories are {fitted}.")
            )

    def _warn(self, column: Column, unseen: list[Any], are_all: bool) -> None:
        """A few new categories are normal; a new spelling, or nothing else, is likely a mistake."""
        respelled = next((label for label in unseen if _folded(label) in self._by_folded), None)
        if respelled is not None:
            known = self._by_folded[_folded(respelled)]
            problem = f"has {respelled!r} where fit saw {known!r}, and it counts as missing."
        elif are_all:
            # Without the new values, so that Python shows it once to a server that meets many.
            problem = (
                "has only categories that fit did not see, and they count as missing. "
                f"It saw others, such as {next(iter(self.codes))!r}."
            )
        else:
            return
        warnings.warn(column.message(problem), UnseenCategoryWarning, stacklevel=2)

    @cached_property
    def _by_folded(self) -> dict[str, Any]:
        return {_folded(category): category for category in self.codes}


class UnseenCategoryWarning(UserWarning):
    """A column's values count as missing because they are not the categories that were fitted."""


def _folded(label: Any) -> str:
    return " ".join(str(label).casefold().split())


def _is_fraction(label: Any) -> bool:
    return isinstance(label, float) and math.isfinite(label) and label % 1 != 0


def _is_rounded(label: Any) -> bool:
    """Whether it is a fraction that float32 has rounded, as it does 0.1 but not 0.5."""
    return _is_fraction(label) and float(np.float32(label)) == label != float(
        str(np.float32(label))
    )
