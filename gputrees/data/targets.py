"""Labels, regression targets and row weights."""

import math
import zlib
from collections.abc import Sequence
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.multiclass import check_classification_targets

from gputrees.data.arrays import array_module, as_array, cast, device_id, device_of, to_host
from gputrees.data.columns import from_objects
from gputrees.data.tables import as_table
from gputrees.kernels.layout.arrays import Array, Float64Array

MAX_TARGET = 1e140  # its square, summed over every row, is still a float64
MAX_CLASSES = 65_535


def read_labels(y: Any, n_rows: int) -> tuple[list[Array], Float64Array]:
    """Each output's sorted classes, on the host, and the rows' indices among them, as float64."""
    columns = _read_columns(y, n_rows)
    with device_of(columns[0]):
        classes, indices = zip(*map(_index_labels, columns), strict=True)
        return list(classes), _side_by_side(indices)


def _side_by_side(columns: Sequence[Array]) -> Float64Array:
    table = array_module(columns[0]).empty((len(columns[0]), len(columns)))
    for output, column in enumerate(columns):
        table[:, output] = cast(column, np.float64) if column.dtype == np.float32 else column
    return table


def index_among(known: list[Array], y: Any, n_rows: int) -> Float64Array:
    """As the indices of `read_labels`, on the host, among `known` classes; -1 for any other."""
    classes, indices = read_labels(y, n_rows)
    check_outputs(len(classes), len(known))
    columns = []
    for given, fitted, column in zip(classes, known, to_host(indices).T, strict=True):
        positions = {label: position for position, label in enumerate(fitted.tolist())}
        found = np.array([positions.get(label, -1) for label in given.tolist()], float)
        columns.append(found[column.astype(np.intp)])
    return np.stack(columns, axis=1)


def checksum(targets: Array) -> int:
    """It tells other rows, or another order, from those of a fit."""
    return zlib.crc32(np.ascontiguousarray(to_host(targets)).data)


def check_outputs(given: int, fitted: int) -> None:
    """A later `y` must have as many outputs as the fitted one."""
    if given != fitted:
        raise ValueError(f"y has {given} outputs, but the model was fitted with {fitted}.")


def _index_labels(labels: Array) -> tuple[Array, Array]:
    if labels.dtype.kind != "O":
        return _index_array(labels)
    _check_object_labels(labels)
    column = from_objects("y", labels.tolist())  # NumPy would sort every row's object
    if None in (column.labels or ()):
        raise ValueError("Input y contains NaN.")
    is_text = isinstance(labels[0], str)
    classes, positions = _index_array(np.array(column.labels, object if is_text else None))
    return classes, positions[column.values]


def _index_array(labels: Array) -> tuple[Array, Array]:
    xp = array_module(labels)
    if xp is np and labels.dtype.kind in "biu" and _are_small(labels):  # counting is the quickest
        is_class = np.bincount(numbers := labels.astype(np.intp, copy=False)) > 0
        indices = is_class.cumsum(dtype=np.int32) - 1
        return np.flatnonzero(is_class).astype(labels.dtype), indices.take(numbers)
    classes = xp.unique(labels)
    host_classes = to_host(classes)
    if host_classes.dtype.kind not in "biuU":
        assert_all_finite(host_classes, input_name="y")
        # Each class thrice: scikit-learn warns of labels that are mostly distinct.
        check_classification_targets(np.repeat(host_classes, 3))
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"y has {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")
    return host_classes, xp.searchsorted(classes, labels).astype(np.int32)


def _are_small(integers: Array) -> bool:
    return len(integers) > 0 and 0 <= int(integers.min()) <= int(integers.max()) < MAX_CLASSES


def _check_object_labels(labels: Array) -> None:
    kinds = set(map(type, labels))
    if not any(all(issubclass(kind, base) for kind in kinds) for base in (str, Real)):
        names = ", ".join(sorted(kind.__name__ for kind in kinds))
        raise ValueError(
            f"y has missing labels, or labels of mixed or unknown types: {names}. Every row needs "
            "a label, and they must be all text or all numbers."
        )


def read_targets(y: Any, n_rows: int) -> Float64Array:
    """A regression's `targets[row, output]` as float64, on the device that they came on."""
    columns = _read_columns(y, n_rows)
    with device_of(columns[0]):
        try:
            targets = _side_by_side(columns)
        except (TypeError, ValueError) as error:
            raise ValueError(f"y must hold numbers, none of them missing: {error}") from None
        targets += 0.0  # -0.0 and 0.0 must be one target
        if not float(abs(targets).max()) <= MAX_TARGET:
            raise ValueError(
                f"Input y contains NaN, infinity or a value beyond the limit of ±{MAX_TARGET:g}."
            )
    return targets


def read_weights(sample_weight: Any, n_rows: int) -> Float64Array:
    """As float64, on the device that they came on."""
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = as_array(sample_weight)
    if device_id(weights) is None:
        weights = check_array(
            weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
        )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_rows,)}.")
    with device_of(weights):
        weights = cast(weights, np.float64)
        if not (float(weights.min()) >= 0 and math.isfinite(float(weights.max()))):
            raise ValueError("sample_weight must be finite and not negative.")
        if float(weights.max()) == 0:
            raise ValueError("Sample weights must contain at least one non-zero number.")
    return weights


def read_offsets(offset: Any, n_columns: int, may_broadcast: bool) -> Float64Array:
    """Read offsets to the host, as [row, column] or, from one number, as [column].

    If `may_broadcast`, one column of offsets may serve all the `n_columns` of the raw scores.
    """
    given = as_array(offset)
    if np.ma.is_masked(given):
        raise ValueError("offset has missing values.")
    try:
        if device_id(given) is not None:
            given = to_host(given)
        offsets = np.array(given, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"offset must hold numbers, none of them missing: {error}") from None
    if not abs(offsets).max(initial=0) <= MAX_TARGET:
        raise ValueError(
            "offset contains NaN or infinity. If it is the logarithm of an exposure, leave out the "
            "rows whose exposure is 0."
        )
    if offsets.ndim == 0:
        return np.full(n_columns, offsets)
    columns = offsets[:, None] if offsets.ndim == 1 else offsets
    if columns.shape[1:] != (n_columns,) and not (may_broadcast and columns.shape[1:] == (1,)):
        wanted = "(n_samples,)" if n_columns == 1 else f"(n_samples, {n_columns})"
        raise ValueError(f"offset has shape {offsets.shape}; it must be a number, or {wanted}.")
    return columns


def offsets_of_rows(offsets: Float64Array, n_rows: int) -> Float64Array:
    """The result of `read_offsets`, with a row for each of `n_rows`."""
    if offsets.ndim == 2 and len(offsets) != n_rows:
        raise ValueError(f"offset has {len(offsets):,} rows, but X has {n_rows:,}.")
    return np.broadcast_to(offsets, (n_rows, offsets.shape[-1]))


def integer_weights(weights: Array, bits: int) -> Array:
    """The weights times a power of two, as small integers whose total is about 2**bits at most.

    A positive weight stays positive. The scale comes from a maximum and an integer sum, which
    do not depend on the order of the rows.
    """
    xp = array_module(weights)
    fractions = xp.ldexp(weights, -math.frexp(float(weights.max()))[1])
    probe_bits = 62 - len(weights).bit_length()
    total_bits = int((fractions * 2.0**probe_bits).astype(np.int64).sum()).bit_length()
    scaled = xp.rint(fractions * 2.0 ** (probe_bits + bits - total_bits)).astype(np.int64)
    scaled = xp.maximum(scaled, weights > 0)
    positive = scaled[scaled > 0]
    all_equal = int(positive.min()) == int(positive.max())
    return scaled // int((positive if all_equal else positive & -positive).min())


def _read_columns(data: Any, n_rows: int) -> list[Array]:
    if data is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if issparse(data):
        raise TypeError("A sparse y is not supported. Use `y.toarray()`.")
    data = as_array(as_table(data))
    if type(data) is np.ndarray or device_id(data) is not None:
        columns = _columns_of(data)
    elif (frame := nw.from_native(data, eager_only=True, pass_through=True)) is not data:
        columns = [series.to_numpy() for series in frame.iter_columns()]
    elif np.ma.is_masked(data):
        raise ValueError("y has missing values.")
    else:  # `asarray` would make nullable types into floats
        is_series = nw.dependencies.is_pandas_like_series(data)
        columns = _columns_of(np.asarray(data.to_numpy() if is_series else data))
    if not columns:
        raise ValueError("y has no columns.")
    for column in columns:
        if column.dtype.kind == "c":
            raise ValueError("Complex data not supported in y.")
        if column.dtype.kind in "mM" and np.isnat(column).any():
            raise ValueError("y has missing values.")
    if len(columns[0]) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows "
            f"and y has {len(columns[0])}."
        )
    return columns


def _columns_of(array: Array) -> list[Array]:
    if array.ndim not in (1, 2):
        raise ValueError(f"y should be a 1d or 2d array, got an array of shape {array.shape}.")
    array = array.astype(object) if array.dtype.kind == "T" else array
    return [array] if array.ndim == 1 else list(array.T)
