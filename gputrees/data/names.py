"""Finding a model's columns by name, in frames and in dicts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw

from gputrees.data.arrays import library_of
from gputrees.data.tables import as_table, is_record, is_records


def select_columns(data: Any, names: list[Any] | None) -> Any:
    """A frame with just these columns, in this order, if it has them all; else `data` as it is."""
    data = as_table(data)
    if not names or getattr(data, "ndim", 2) != 2:
        return data
    if library_of(data) in ("pandas", "cudf"):  # Narwhals refuses a repeated name, even if unused
        positions = _positions(names, data.columns.tolist())
        return data if positions is None else data.iloc[:, positions]
    if library_of(data) == "polars" and type(data).__name__ == "DataFrame":  # Narwhals is slower
        positions = _positions(names, data.columns)
        return data if positions is None else data[:, positions]
    if (frame := nw.from_native(data, eager_only=True, pass_through=True)) is data:
        return data
    positions = _positions(names, frame.columns)
    return data if positions is None else frame[:, positions].to_native()


def _positions(names: list[Any], given: list[Any]) -> list[int] | None:
    """Of each name among the given ones. None if they are the same, or one is absent."""
    if given == names:
        return None
    positions = {name: position for position, name in enumerate(given)}
    if not all(name in positions for name in names):
        return None
    if len(given) > len(names) and not isinstance(names[0], str):
        return None  # numbers for names are mostly positions, which another column would shift
    if len(positions) < len(given):
        counts = Counter(given)
        if repeated := [name for name in names if counts[name] > 1]:
            raise ValueError(f"X has more than one column named {repeated[0]!r}.")
    return [positions[name] for name in names]


def single_row(data: Any, names: list[Any] | None) -> Sequence[Any] | None:
    """The values of a dict, or of a frame or list of one row, by name. None for anything else."""
    library = library_of(data)
    if library in ("pandas", "polars"):
        shape: tuple[int, ...] = getattr(data, "shape", ())
        if not names or len(shape) != 2 or shape[0] != 1:
            return None
        if library == "pandas":
            given, row = data.columns.tolist(), data.to_numpy(object)[0].tolist()
        elif any(getattr(dtype, "time_unit", "") == "ns" for dtype in data.dtypes):
            return None  # Python's own times would lose the nanoseconds
        else:
            given, row = data.columns, data.row(0)
        if given == names:
            return row
        positions = _positions(names, given)
        return None if positions is None else [row[position] for position in positions]
    if is_record(data):
        return _values_of(data, names, "The row")
    return record_rows(data, names)[0] if is_records(data) and len(data) == 1 else None


def record_rows(records: Sequence[Any], names: list[Any] | None) -> list[list[Any]]:
    """The values of each of a list of dicts, by name."""
    return [_values_of(record, names, f"Row {row}") for row, record in enumerate(records)]


def _values_of(record: Any, names: list[Any] | None, subject: str) -> list[Any]:
    if names is None:
        raise ValueError("A row can be a dict only if the model was fitted with column names.")
    if not isinstance(record, Mapping):
        raise TypeError(f"{subject} is a {type(record).__name__}, but the first row is a dict.")
    if absent := [name for name in names if name not in record]:
        raise ValueError(
            f"{subject} should have a key for each of the feature names that were passed during "
            f"fit, with None for a missing value. Missing: {absent}. "
            f"Unknown: {sorted(record.keys() - names, key=str)}."
        )
    return [record[name] for name in names]
