"""Labels, regression targets and row weights."""

import math
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from gputrees.data.arrays import adopt, device_of, gpu_of, namespace_of, to_host
from gputrees.kernels.layout import Array

MAX_TARGET = 1e140  # its square, summed over every row, is still a float64
MAX_CLASSES = 65_535


def read_labels(y: Any, n_rows: int) -> tuple[Array, Array]:
    """The sorted classes, on the host, and each row's index among them as a float64."""
    labels = _read_column(y, n_rows)
    with device_of(labels):
        xp = namespace_of(labels)
        if labels.dtype.kind == "O":
            _check_object_labels(labels)
        classes = xp.unique(labels)
        host_classes = to_host(classes)
        if host_classes.dtype.kind not in "biuU":
            assert_all_finite(host_classes, input_name="y")
            # Each class thrice: scikit-learn warns of labels that are mostly distinct.
            check_classification_targets(np.repeat(host_classes, 3))
        if len(classes) > MAX_CLASSES:
            raise ValueError(f"y has {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")
        return host_classes, xp.searchsorted(classes, labels).astype(np.float64)


def _check_object_labels(labels: Array) -> None:
    kinds = set(map(type, labels))
    if not any(all(issubclass(kind, base) for kind in kinds) for base in (str, Real)):
        names = ", ".join(sorted(kind.__name__ for kind in kinds))
        raise ValueError(f"y has missing labels, or labels of mixed or unknown types: {names}.")


def read_targets(y: Any, n_rows: int) -> Array:
    targets = _read_column(y, n_rows)
    with device_of(targets):
        targets = targets.astype(np.float64) + 0.0  # -0.0 and 0.0 must be one target
        if not float(abs(targets).max()) <= MAX_TARGET:
            raise ValueError(
                f"Input y contains NaN, infinity or a value beyond the limit of ±{MAX_TARGET:g}."
            )
    return targets


def read_weights(sample_weight: Any, n_rows: int) -> Array:
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = adopt(sample_weight)
    if gpu_of(weights) is None:
        weights = check_array(weights, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_rows,)}.")
    with device_of(weights):
        weights = weights.astype(np.float64)
        if not (float(weights.min()) >= 0 and math.isfinite(float(weights.max()))):
            raise ValueError("sample_weight must be finite and not negative.")
        if float(weights.max()) == 0:
            raise ValueError("Sample weights must contain at least one non-zero number.")
    return weights


def integer_weights(weights: Array, bits: int) -> Array:
    """The weights times a power of two, as small integers whose total is about 2**bits at most.

    A positive weight stays positive. The scale comes from a maximum and an integer sum, which
    do not depend on the order of the rows.
    """
    xp = namespace_of(weights)
    fractions = xp.ldexp(weights, -math.frexp(float(weights.max()))[1])
    probe_bits = 62 - len(weights).bit_length()
    total_bits = int((fractions * 2.0**probe_bits).astype(np.int64).sum()).bit_length()
    scaled = xp.rint(fractions * 2.0 ** (probe_bits + bits - total_bits)).astype(np.int64)
    scaled = xp.maximum(scaled, weights > 0)
    positive = scaled[scaled > 0]
    all_equal = int(positive.min()) == int(positive.max())
    return scaled // int((positive if all_equal else positive & -positive).min())


def _read_column(data: Any, n_rows: int) -> Array:
    if data is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    column = adopt(data)
    if gpu_of(column) is None:
        if hasattr(column, "to_numpy"):  # scikit-learn would make nullable types into floats
            column = column.to_numpy()
        is_masked = np.ma.is_masked(column)
        if not (type(column) is np.ndarray and column.ndim == 1):
            column = column_or_1d(column, warn=True)
        if is_masked or (column.dtype.kind in "mM" and np.isnat(column).any()):
            raise ValueError("y has missing values.")
    elif column.shape[1:] in ((), (1,)):
        column = column.reshape(-1)
    else:
        raise ValueError(f"y should be a 1d array, got an array of shape {column.shape}.")
    if column.dtype.kind == "c":
        raise ValueError("Complex data not supported in y.")
    if len(column) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows "
            f"and y has {len(column)}."
        )
    return column
