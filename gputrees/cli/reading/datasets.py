"""A file's columns in their roles: as the features and the target of an estimator."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from sklearn.base import is_classifier, is_outlier_detector

from gputrees.cli.output import note
from gputrees.cli.reading.column_types import ColumnReader, KeptOptions
from gputrees.cli.reading.files import read_raw_table
from gputrees.cli.reading.labels import (
    MISSING_CLASSES,
    LetterCase,
    are_two_letter_codes,
    in_one_number_form,
    in_one_spelling,
)
from gputrees.cli.reading.raw_table import RawTable, ReadOptions
from gputrees.cli.reading.rows import is_saved_index
from gputrees.cli.reading.sums import refuse_sums
from gputrees.data.categories import UnseenCategoryWarning
from gputrees.data.schema import Schema
from gputrees.data.series import from_series
from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.imported import Imported
from gputrees.estimators.inspection import fitted_model
from gputrees.kernels.layout.arrays import Array
from gputrees.text import counted

Task = Literal["auto", "classification", "regression"]
Targets = str | list[str] | None  # the name of a column, or of several
Arguments = dict[str, Array]  # of an estimator's methods, with a value for each row

_MAX_NUMBERED_CLASSES = 20
_MIN_ROWS_TO_DOUBT_CLASSES = 50


class ColumnRoles(NamedTuple):
    """The command's options of the same names."""

    target: Targets
    task: Task = "auto"
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    letter_case: LetterCase = "ask"
    arguments: Mapping[str, str] = {}  # the columns of `offset` and the like


class TrainingTable(NamedTuple):
    """The rows that have a target, and what a model should know of their file."""

    X: pl.DataFrame
    y: Array  # a frame, for several targets
    target: Targets
    are_classes: bool
    categorical: Sequence[str]
    kept_options: KeptOptions
    argument_columns: Mapping[str, str]
    arguments: Arguments


class PredictionTable(NamedTuple):
    """A file's table as it is written, and what a model takes from it."""

    table: RawTable
    X: pl.DataFrame
    arguments: Arguments


class _RowsWithTargets(NamedTuple):
    X: pl.DataFrame
    targets: list[pl.Series]
    arguments: Arguments


class ScoringTable(NamedTuple):
    """What a model is scored on: the rows of a file that have a target."""

    X: pl.DataFrame
    y: Array  # a frame, for several targets
    arguments: Arguments


def read_for_training(path: Path, options: ReadOptions, roles: ColumnRoles) -> TrainingTable:
    """The cells decide each column's type."""
    given = [*_listed(roles.target), *roles.arguments.values()]
    table = read_raw_table(path, options, given)
    reader, wanted = (
        ColumnReader(table, options, None),
        list(map(table.find, _listed(roles.target))),
    )
    if len(set(wanted)) < len(wanted):
        raise ValueError("--target names a column twice.")
    left_out, declared = (
        set(map(table.find, names)) for names in ([*roles.drop, *given], roles.categorical)
    )
    left_out.update(column.name for column in table.frame if is_saved_index(column))
    names = [name for name in table.frame.columns if name not in left_out]
    if not names:
        raise ValueError("The file has no column but the target.")
    columns = [
        reader.read_labels(name) if name in declared else reader.guess(name) for name in names
    ]
    targets, are_classes = _read_targets(reader, wanted, declared, roles.task)
    _check_for_sums(table, options, [*targets, *columns])
    targets, columns = (
        [in_one_spelling(table, column, roles.letter_case) for column in group]
        for group in (targets, columns)
    )
    X, arguments = pl.DataFrame(columns), _read_arguments(reader, roles.arguments)
    X, targets, arguments = _rows_with_targets(table, X, targets, arguments)
    for y in targets:
        if are_classes and len(y) > _MIN_ROWS_TO_DOUBT_CLASSES and y.n_unique() > len(y) / 2:
            raise ValueError(
                f"Most rows have a {y.name!r} of their own, so its values are not classes. Choose "
                "another --target; or, to predict a date or a duration, write it as a number."
            )
    categorical = [
        column.name
        for column in columns
        if column.name in declared or column.dtype in (pl.String, pl.Categorical, pl.Enum)
    ]
    return TrainingTable(
        X=X,
        y=_as_y(targets),
        target=wanted if len(wanted) > 1 else next(iter(wanted), None),
        are_classes=are_classes,
        categorical=categorical,
        kept_options=reader.options_to_keep(),
        argument_columns=roles.arguments,
        arguments=arguments,
    )


def _read_arguments(reader: ColumnReader, columns: Mapping[str, str]) -> Arguments:
    return {
        argument: (reader.read_numbers if argument == "offset" else reader.read_labels)(
            name
        ).to_numpy()
        for argument, name in columns.items()
    }


def _listed(target: Targets) -> list[str]:
    return [target] if isinstance(target, str) else target or []


def _as_y(targets: list[pl.Series]) -> Array:
    if len(targets) > 1:
        return pl.DataFrame(targets)
    return targets[0].to_numpy() if targets else None


def _read_targets(
    reader: ColumnReader, names: list[str], declared: set[str], task: Task
) -> tuple[list[pl.Series], bool]:
    """The targets, and whether they hold classes. If one holds numbers, all must."""
    found = [
        (_as_classes(reader.read_labels(name)), True)
        if name in declared
        else _read_target(reader, name, task)
        for name in names
    ]
    if len(kinds := {are_classes for _, are_classes in found}) > 1:
        return list(map(reader.read_numbers, names)), False
    return [y for y, _ in found], kinds == {True}


def _read_target(reader: ColumnReader, name: str, task: Task) -> tuple[pl.Series, bool]:
    """The target, and whether it holds classes."""
    if task == "regression":
        return reader.read_numbers(name), False
    cells = reader.table.column(name)
    has_codes = cells.dtype == pl.String and are_two_letter_codes(cells)
    labels = reader.read_labels(name, MISSING_CLASSES, ["NA"] if has_codes else [])
    if task == "auto" and (guess := reader.guess(name)).dtype.is_numeric() and guess.count():
        numbers = guess.cast(pl.Float64).fill_nan(None).drop_nulls()
        if numbers.n_unique() > _MAX_NUMBERED_CLASSES or (numbers != numbers.floor()).any():
            return guess, False
        labels = labels.set(guess.is_null(), None)
    return _as_classes(in_one_number_form(reader.table, labels)), True


def _as_classes(labels: pl.Series) -> pl.Series:
    """As integers, if they would be written back the same."""
    if labels.dtype != pl.String:
        return labels
    integers = labels.cast(pl.Int64, strict=False)
    return integers if integers.cast(pl.String).equals(labels) else labels


def _check_for_sums(table: RawTable, options: ReadOptions, columns: Sequence[pl.Series]) -> None:
    if table.is_text and not options.all_rows:
        refuse_sums(table, columns)


def _rows_with_targets(
    table: RawTable, X: pl.DataFrame, targets: list[pl.Series], arguments: Arguments
) -> _RowsWithTargets:
    has_all = pl.repeat(True, X.height, eager=True)
    for y in targets:
        has_all &= _known_rows(table, y)
    if has_all.all():
        return _RowsWithTargets(X, targets, arguments)
    arguments = {name: values[has_all.to_numpy()] for name, values in arguments.items()}
    return _RowsWithTargets(X.filter(has_all), [y.filter(has_all) for y in targets], arguments)


def _known_rows(table: RawTable, y: pl.Series) -> pl.Series:
    """Which rows have a target. It tells the user of the others."""
    is_known = (y.fill_nan(None) if y.dtype.is_float() else y).is_not_null()
    if not is_known.any():
        raise ValueError(f"Column {y.name!r} is empty.")
    if is_known.all():
        return is_known
    cells = table.column(y.name).filter(~is_known)
    markers = cells.drop_nulls().unique().sort().to_list() if table.is_text else []
    note(
        f"Left out {counted(len(cells), 'row')} with no {y.name!r}"
        + (f", where it is {' or '.join(map(repr, markers))}." if markers else ".")
    )
    return is_known


def read_for_prediction(model: TreeEstimator, path: Path, options: ReadOptions) -> PredictionTable:
    """The file's table as it is written, and the model's features and any offsets from it."""
    reader, X = _read_features(model, path, options, [])
    _check_for_sums(reader.table, options, X.get_columns())
    columns = getattr(model, "argument_columns_", {})
    return PredictionTable(
        reader.table,
        X,
        _read_arguments(reader, {n: columns[n] for n in columns.keys() & {"offset"}}),
    )


def read_for_scoring(
    model: TreeEstimator, path: Path, options: ReadOptions, target: Targets
) -> ScoringTable:
    """The model's features, target and other arguments, in the rows that have a target."""
    if is_outlier_detector(model):
        raise ValueError("An isolation forest has no target to be scored on. Use `predict`.")
    names = _listed(target or getattr(model, "target_name_", None))
    if len(names) != model.n_outputs_:
        raise ValueError(
            f"This model needs --target to name {counted(model.n_outputs_, 'column')}."
        )
    reader, X = _read_features(model, path, options, names)
    if is_classifier(model):
        pairs = zip(names, fitted_model(model).classes, strict=True)
        targets = [reader.among(name, known.tolist(), MISSING_CLASSES) for name, known in pairs]
    else:
        targets = list(map(reader.read_numbers, names))
    _check_for_sums(reader.table, options, [*targets, *X])
    arguments = _read_arguments(reader, getattr(model, "argument_columns_", {}))
    X, targets, arguments = _rows_with_targets(reader.table, X, targets, arguments)
    return ScoringTable(X, _as_y(targets), arguments)


def _read_features(
    model: TreeEstimator, path: Path, options: ReadOptions, targets: list[str]
) -> tuple[ColumnReader, pl.DataFrame]:
    """Columns are found by name; for a model without names, they are all but the target."""
    names = list(map(str, model._names or ()))
    table = read_raw_table(path, options, [*names, *targets])
    if not names:
        names = table.frame.columns
        for target in targets:
            names.remove(table.find(target))
        if len(names) != model.n_features_in_:
            raise ValueError(
                f"The model takes {model.n_features_in_} unnamed columns, not {len(names)}."
            )
    if table.n_empty_rows:
        note(f"Skipped {counted(table.n_empty_rows, 'row')} with nothing in any cell.")
    reader = ColumnReader(table, options, KeptOptions(**getattr(model, "reading_options_", {})))
    columns = [reader.as_fitted(name, model._schema, j) for j, name in enumerate(names)]
    warnings.filterwarnings("ignore", category=UnseenCategoryWarning)  # the note says more
    for feature in model._schema.categories:
        _note_unseen(table, columns[feature], model._schema, feature)
        # Other libraries take a column of numbers for codes, and Polars has no categories of them.
        if isinstance(model, Imported) and (cells := columns[feature]).dtype.is_numeric():
            columns[feature] = pl.Series(cells.name, cells.to_list(), pl.Object)
    return reader, pl.DataFrame(columns)


def _note_unseen(table: RawTable, cells: pl.Series, schema: Schema, feature: int) -> None:
    column = from_series(nw.from_native(cells, series_only=True)).as_categorical()
    is_unseen = pl.Series(~column.missing_mask() & np.isnan(schema.encode(feature, column)))
    if is_unseen.any():
        first = table.describe_first(table.column(cells.name), is_unseen)
        note(
            f"{first}, a category that the model has not seen. Those count as missing, in "
            f"{counted(int(is_unseen.sum()), 'row')}."
        )
