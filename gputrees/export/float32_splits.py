"""What becomes of thresholds in a library that rounds every value to float32.

Rounding changes no prediction for a column of float32 values, or of decimals with up to 7 digits.
A model keeps no training values, but its thresholds lie between them, and so show their kind.
"""

import numpy as np

from gputrees.kernels.layout.arrays import BoolArray, Float64Array, Int32Array
from gputrees.kernels.rules.routing import feature_in
from gputrees.model.forest import Forest

_FIRST_GAP = 2.0**24  # from here on, float32 skips whole numbers
# Halfway between two float32 lies a number of at most 40 bits, unless one is 2**15 times the other.
_LAST_13_BITS, _MOST_LONG_MIDPOINTS = (1 << 13) - 1, 1e-3


def thresholds_for_float32(thresholds: Float64Array) -> Float64Array:
    """Halfway between two decimals lies a third. It must go the same way once it is a float32."""
    decimals, is_decimal = _nearest_decimals(thresholds)
    with np.errstate(over="ignore"):
        rounded = decimals.astype(np.float32)
    moved = np.where(decimals <= thresholds, rounded, np.nextafter(rounded, np.float32(-np.inf)))
    return np.where(is_decimal, moved, thresholds)


def features_finer_than_float32(forest: Forest) -> list[int]:
    """Those whose thresholds show values that rounding can move across one."""
    n_long, n_splits, found = np.zeros(forest.n_features), np.zeros(forest.n_features), set[int]()
    for number in range(len(forest)):
        splits = forest.tree(number).splits
        splits = splits[np.isfinite(splits["threshold"])]
        np.add.at(n_splits, feature_in(splits["feature_flags"]), 1)
        splits = splits[~_part_float32_values(splits["threshold"])]
        features, thresholds = feature_in(splits["feature_flags"]), splits["threshold"].copy()
        is_long = (thresholds.view(np.int64) & _LAST_13_BITS != 0) & ~_nearest_decimals(thresholds)[
            1
        ]
        np.add.at(n_long, features[is_long], 1)
        found.update(features[_are_huge_and_fine(thresholds)].tolist())
        order = np.lexsort((thresholds, features))
        found.update(features[order][_are_crowded(features[order], thresholds[order])].tolist())
    return sorted(found.union(np.flatnonzero(n_long > _MOST_LONG_MIDPOINTS * n_splits).tolist()))


def _nearest_decimals(thresholds: Float64Array) -> tuple[Float64Array, BoolArray]:
    """Of 7 digits; and whether each threshold is that decimal, but for the rounding of float64."""
    with np.errstate(all="ignore"):
        scale = 10 ** np.clip(6 - np.floor(np.log10(abs(thresholds))), 0, 22)
        decimals = np.rint(thresholds * scale) / scale
        return decimals, (abs(decimals - thresholds) <= 1e-12 * abs(thresholds)) & (scale > 1)


def _part_float32_values(thresholds: Float64Array) -> BoolArray:
    """Whether rounding changes direction just there, as in a model imported from such a library."""
    with np.errstate(over="ignore"):
        above = np.nextafter(thresholds, np.inf).astype(np.float32)
        return thresholds.astype(np.float32) != above


def _are_huge_and_fine(thresholds: Float64Array) -> BoolArray:
    """A midpoint of two large float32 is one itself, or lies half a step from one."""
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = thresholds.astype(np.float32)
        steps = abs(thresholds - rounded) / abs(np.spacing(rounded))
    return (abs(thresholds) > _FIRST_GAP) & ~np.isin(steps, (0, 0.5))


def _are_crowded(features: Int32Array, thresholds: Float64Array) -> BoolArray:
    """Of sorted splits. Two thresholds that are one float32 can be chance; three cannot."""
    with np.errstate(over="ignore"):
        rounded = thresholds.astype(np.float32)
    differ = np.diff(thresholds) > 4 * abs(np.spacing(thresholds[1:]))
    collide = (features[1:] == features[:-1]) & (rounded[1:] == rounded[:-1]) & differ
    is_third = np.zeros(len(thresholds), bool)
    is_third[2:] = collide[1:] & collide[:-1]
    return is_third
