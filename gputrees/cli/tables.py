"""From a file to the `X` and `y` of an estimator, and from predictions to a file."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from sklearn.base import is_classifier

from gputrees.cli.cells import CellReader, Spelling
from gputrees.cli.sheets import Sheet, read_sheet
from gputrees.data.columns import from_series
from gputrees.estimators.base import TreeEstimator
from gputrees.storage.files import atomic_write
from gputrees.text import counted, printable

Task = Literal["auto", "classification", "regression"]
LetterCase = Literal["ask", "fold", "keep"]

_MOST_NUMBERED_CLASSES = 20
_NO_LABEL = ["na", "n/a", "#n/a", "nan", "null", "?"]  # "None" and "-" are often classes
_FORMULA = r"^\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|^[\t\r\n]"


class Roles(NamedTuple):
    target: str
    task: Task = "auto"
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    letter_case: LetterCase = "ask"


class Labelled(NamedTuple):
    X: Any
    y: np.ndarray
    target: str
    are_classes: bool
    categorical: Sequence[str] = ()


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def read_for_training(path: Path, spelling: Spelling, roles: Roles) -> Labelled:
    sheet = read_sheet(path, spelling.encoding, [roles.target])
    reader, target = CellReader(sheet, spelling), sheet.find(roles.target)
    dropped, categorical = (
        set(map(sheet.find, names)) for names in (roles.drop, roles.categorical)
    )
    names = [name for name in sheet.frame.columns if name != target and name not in dropped]
    if not names:
        raise ValueError("The file has no column but the target.")
    columns = [
        reader.categories(name) if name in categorical else reader.guess(name) for name in names
    ]
    X = pl.DataFrame([_in_one_case(column, roles.letter_case) for column in columns])
    y, are_classes = _read_target(reader, target, roles.task, spelling)
    X, y = _with_targets(X, _in_one_case(y, roles.letter_case))
    if len(y) > 50 and are_classes and y.n_unique() > len(y) / 2:
        raise ValueError(
            f"Most rows have a {target!r} of their own, so its values are not classes."
        )
    listed = [
        own.name
        for own in X
        if own.name in categorical or own.dtype in (pl.String, pl.Categorical, pl.Enum)
    ]
    return Labelled(X, y.to_numpy(), target, are_classes, listed)


def _read_target(
    reader: CellReader, name: str, task: Task, spelling: Spelling
) -> tuple[pl.Series, bool]:
    labels = reader.column(name)
    if task == "regression":
        return reader.numbers(name), False
    if task == "auto" and (guess := reader.guess(name)).dtype.is_numeric() and guess.count():
        numbers = guess.cast(pl.Float64).fill_nan(None).drop_nulls()
        if numbers.n_unique() > _MOST_NUMBERED_CLASSES or (numbers != numbers.floor()).any():
            return guess, False
        labels = labels.set(guess.is_null(), None)
    if labels.dtype != pl.String:
        return labels, True
    markers = [*_NO_LABEL, *map(str.lower, spelling.missing)]
    labels = labels.set(labels.str.to_lowercase().is_in(markers).fill_null(False), None)
    integers = labels.cast(pl.Int64, strict=False)
    if integers.cast(pl.String).equals(labels):
        return integers, True
    numbers = labels.cast(pl.Float64, strict=False)
    if numbers.count() == labels.count():  # "1" and "1.0" are one class
        labels = labels.to_frame().select(pl.first().first().over(numbers)).to_series()
    return labels, True


def _in_one_case(column: pl.Series, letter_case: LetterCase) -> pl.Series:
    if column.dtype != pl.String or letter_case == "keep":
        return column
    commonest: dict[str, str] = {}
    respelt = {}
    counts = column.drop_nulls().alias("text").value_counts().sort("count", "text", descending=True)
    for text in counts["text"]:
        if (usual := commonest.setdefault(text.casefold(), text)) != text:
            if letter_case == "ask":
                raise ValueError(
                    f"Column {column.name!r} has both {usual!r} and {text!r}. Say whether they are "
                    "the same, with --letter-case fold, or not, with --letter-case keep."
                )
            respelt[text] = usual
    return column.replace(respelt)


def _with_targets(X: Any, y: pl.Series) -> tuple[Any, pl.Series]:
    known = (y.fill_nan(None) if y.dtype.is_float() else y).is_not_null()
    if not known.any():
        raise ValueError(f"Column {y.name!r} is empty.")
    if not known.all():
        note(f"Left out {counted(int((~known).sum()), 'row')} with no {y.name!r}.")
    return X.filter(known), y.filter(known)


def read_for_model(
    model: TreeEstimator, path: Path, spelling: Spelling, target: str | None
) -> tuple[Sheet, pl.DataFrame]:
    """Columns are found by name; for a model without names, they are all but the target."""
    names = list(map(str, model._names or ()))
    sheet = read_sheet(path, spelling.encoding, [*names, *filter(None, [target])])
    if not names:
        names = [name for name in sheet.frame.columns if not target or name != sheet.find(target)]
        if len(names) != model.n_features_in_:
            raise ValueError(
                f"The model takes {model.n_features_in_} unnamed columns, not {len(names)}."
            )
    if sheet.n_empty_rows:
        note(f"Skipped {counted(sheet.n_empty_rows, 'row')} with nothing in any cell.")
    reader = CellReader(sheet, spelling)
    X = pl.DataFrame([reader.as_fitted(model, *column) for column in enumerate(names)])
    for feature in model._schema.categories:
        column = from_series(nw.from_native(X[:, feature], series_only=True))
        is_given = reader.categories(names[feature]).is_not_null().to_numpy()
        if (is_new := is_given & np.isnan(model._schema.encode(feature, column))).any():
            note(
                f"Column {names[feature]!r} has categories that the model has not seen, such as "
                f"{X[int(is_new.argmax()), feature]!r}, in {counted(is_new.sum(), 'row')}. "
                "They count as missing."
            )
    return sheet, X


def read_for_scoring(
    model: TreeEstimator, path: Path, spelling: Spelling, target: str | None
) -> Labelled:
    target = target or getattr(model, "target_name_", None)
    if target is None or model.n_outputs_ > 1:
        raise ValueError("This needs a model with one output, and --target to name its column.")
    sheet, X = read_for_model(model, path, spelling, target)
    reader = CellReader(sheet, spelling)
    y = (
        reader.among(target, model.classes_.tolist())
        if is_classifier(model)
        else reader.numbers(target)
    )
    X, y = _with_targets(X, y)
    return Labelled(X, y.to_numpy(), target, is_classifier(model))


def write_table(table: pl.DataFrame, path: Path | None) -> None:
    """In CSV, text that a spreadsheet would take for a formula gets an apostrophe before it."""
    suffix = path.suffix.lower() if path else ""
    if suffix in (".xlsx", ".xls", ".ods", ".json", ".gz", ".zip"):
        raise ValueError(f"The output can be CSV, TSV or Parquet, not {suffix}.")
    if suffix != ".parquet":
        names = _as_text(pl.Series(table.columns))
        table = pl.DataFrame(
            [_as_text(own).alias(name) for own, name in zip(table, names, strict=True)]
        )
    if path is None:
        sys.stdout.write(table.write_csv())
        return
    with atomic_write(path) as file:
        if suffix == ".parquet":
            table.write_parquet(file)
        else:
            table.write_csv(file, separator="\t" if suffix == ".tsv" else ",")


def _as_text(column: pl.Series) -> pl.Series:
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    text = column.cast(pl.String)
    is_inert = ~text.str.contains(_FORMULA) | text.str.contains(
        r"^[+-](\d[\d.,]*([eE][+-]?\d+)?)?$"
    )
    return text.zip_with(is_inert.fill_null(True), "'" + text)
