"""Which columns of many categories tell something that the other columns do not.

A node can rank a category only from enough rows. How many are enough depends on how much the
categories really differ, which is measured here, on a sample, after the other columns have
explained what they can.
"""

import itertools
from typing import NamedTuple

import numpy as np

from gputrees.backend.selection import host_backend
from gputrees.data.binning import bin_table
from gputrees.data.dataset import Dataset
from gputrees.kernels.host.group_effects import sum_group_effects
from gputrees.kernels.layout.arrays import Array, BinArray, Float64Array, Int64Array, ValueArray
from gputrees.training.features.sample import Effect, Sample, draw_sample, target_signals

MOST_SIGNALS = 16
_MIN_CATEGORIES = 16
_FREQUENT_ROWS = 500  # nodes rank such a category well without help
_MIN_Z_SCORE, _MIN_SLOPE_Z_SCORE = 3.5, 5.0  # a slope is the best of many tests
# An effect matters beside the noise, or beside what the other columns explain.
_FRACTION_OF_NOISE, _FRACTION_OF_SIGNAL = 0.02, 0.1
_COARSE_BINS = 32  # in which another column's effect is estimated
_MOST_SLOPES = 64
_ONE_BIN = np.array([np.finfo(float).max])


class CategoryEffects(NamedTuple):
    """What a sample says of one column's infrequent categories."""

    feature: int
    # The noise ratio of a category's mean target: shrinking it as if the category had so many more
    # average rows is best. None if the means do not differ enough to matter.
    prior_rows: float | None
    # The least noise ratio of its mean or its slopes, once the other columns are accounted for.
    noise_ratio: float


def find_category_effects(
    data: Dataset, n_jobs: int | None, slopes_from: int | None = None
) -> list[CategoryEffects]:
    """The effects of those columns whose categories differ.

    Columns of `slopes_from` categories or more are also tested for a slope of each category's own.
    """
    candidates = np.flatnonzero(data.n_categories >= _MIN_CATEGORIES).tolist()
    if not candidates:
        return []
    sample = draw_sample(data, 16_384 + len(data.targets) // 32)
    signals = target_signals(sample.targets, data.n_classes, MOST_SIGNALS)
    keys = {j: _infrequent_keys(sample, j, data.n_categories[j]) for j in candidates}
    marginal = {j: _effect(keys[j], signals) for j in candidates}
    may_slope = {j for j in candidates if slopes_from and data.n_categories[j] >= slopes_from}
    tested = may_slope | {j for j in candidates if marginal[j].z_score > _MIN_Z_SCORE / 2}
    if not tested:
        return []

    with host_backend(n_jobs) as host:
        table = bin_table(host, sample.values, _COARSE_BINS, n_categories=data.n_categories)
    bins = np.ascontiguousarray(table.binned.by_row[:, : table.n_features].T)
    residuals = signals - signals.mean(axis=1, keepdims=True)
    total, found = residuals.var(axis=1).sum(), []
    # Fewest categories first, so that an aircraft gets no credit for its carrier.
    for feature in np.argsort(data.n_categories, kind="stable").tolist():
        if feature in tested:
            noise = residuals.var(axis=1).sum()
            effect = _effect(keys[feature], residuals)
            least = min(_FRACTION_OF_NOISE * noise, _FRACTION_OF_SIGNAL * (total - noise))
            means_differ = effect.z_score > _MIN_Z_SCORE and effect.fraction * noise > least
            ratios = [effect.noise_ratio] if means_differ else []
            if feature in may_slope:
                others = np.flatnonzero(data.n_categories <= 2)[:_MOST_SLOPES]
                ratios += _slope_noise_ratios(keys[feature], residuals[0], bins[others])
            if ratios:
                prior_rows = marginal[feature].noise_ratio if means_differ else None
                found.append(CategoryEffects(feature, prior_rows, min(ratios)))
            tested.remove(feature)
            if not tested:
                break
        _subtract_means(bins[feature].astype(np.intp), residuals)
    return sorted(found)


def frequent_rows(n_categories: Array) -> Array:
    """How many rows make a category frequent, in a column of so many categories."""
    return np.maximum(_FREQUENT_ROWS, n_categories // 4)


def _infrequent_keys(sample: Sample, feature: int, n_categories: int) -> Float64Array:
    """Each row's category, or infinity if that is missing or frequent."""
    categories = category_indices(sample.values[:, feature], n_categories)
    counts = np.bincount(categories) / sample.fraction
    is_frequent = counts >= frequent_rows(n_categories)
    return np.where(is_frequent[categories] | (categories == n_categories), np.inf, categories)


def category_indices(column: ValueArray, n_categories: int) -> Int64Array:
    """An encoded column as integers, with `n_categories` where it is missing."""
    return np.fmin(column, n_categories).astype(np.int64)


def _effect(keys: Float64Array, signals: Float64Array) -> Effect:
    sums = sum_group_effects(keys, _ONE_BIN, 1, signals)
    return Effect.of(sums, signals.var(axis=1).sum(), len(keys))


def _slope_noise_ratios(keys: Float64Array, residual: Float64Array, bins: BinArray) -> list[float]:
    """Of those other columns, given as `bins[column, row]`, whose slope depends on the category."""
    products = (bins - bins.mean(axis=1, keepdims=True)) * residual
    sums = sum_group_effects(keys, _ONE_BIN, 1, products)
    effects = map(Effect.of, sums[:, None], products.var(axis=1), itertools.repeat(len(keys)))
    return [
        effect.noise_ratio
        for effect in effects
        if effect.z_score > _MIN_SLOPE_Z_SCORE and effect.fraction > _FRACTION_OF_NOISE
    ]


def _subtract_means(bins: Int64Array, residuals: Float64Array) -> None:
    """Those of each row's bin, shrunk by the part of the means' spread that chance would give."""
    counts = np.bincount(bins)
    divisors = np.maximum(counts, 1)
    chance_spreads = np.count_nonzero(counts) * residuals.var(axis=1)
    for residual, by_chance in zip(residuals, chance_spreads, strict=True):
        means = np.bincount(bins, residual) / divisors
        if (spread := (counts * means**2).sum()) > by_chance:
            residual -= (means * (1 - by_chance / spread))[bins]
