"""Giving types to columns of text: from their cells for training, from the model afterwards."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import polars as pl

from gputrees.cli.dates import readings_of
from gputrees.cli.numbers import decimal_evidence, read_numbers, read_plain_numbers
from gputrees.cli.sheets import Sheet
from gputrees.data.columns import kind_of
from gputrees.estimators.base import TreeEstimator

_MISSING = ["na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "—", "?", "."]
_TRUTHS = {"true": 1, "false": 0}
_WITH_UNIT = r"^[-+]?\d[\d.,]*\s?[^\d\s]{1,8}$"
_MOST_CATEGORIES_WITH_UNITS = 12


class Spelling(NamedTuple):
    """What the user has said of a file."""

    encoding: str = "utf-8-sig"
    decimal: str | None = None
    date_format: str | None = None
    missing: Sequence[str] = ()


class CellReader:
    def __init__(self, sheet: Sheet, spelling: Spelling) -> None:
        if spelling.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be '.' or ',', not {spelling.decimal!r}.")
        self._sheet, self._spelling = sheet, spelling
        self._markers = [*_MISSING, *map(str.lower, spelling.missing)]
        self._marks: set[str] | None = None

    def column(self, name: str) -> pl.Series:
        return self._sheet.frame[self._sheet.find(name)].alias(name)

    def _present(self, cells: pl.Series) -> pl.Series:
        return cells.set(cells.str.to_lowercase().is_in(self._markers).fill_null(False), None)

    def _plain(self, cells: pl.Series) -> pl.Series | None:
        """Numbers that need no second look, which would take milliseconds a column."""
        if self._spelling.missing or self._spelling.decimal == ",":
            return None
        return read_plain_numbers(cells)

    def _unmarked(self, cells: pl.Series) -> pl.Series:
        """A number that marks a gap does so however it is written."""
        if not (self._spelling.missing and cells.dtype.is_numeric()):
            return cells
        marks = pl.Series(self._spelling.missing).cast(pl.Float64, strict=False).drop_nulls()
        return cells.set(cells.cast(pl.Float64).is_in(marks.to_list()).fill_null(False), None)

    def guess(self, name: str) -> pl.Series:
        """Numbers, dates or text. A column that is mostly of one of the first two must be all."""
        return self._unmarked(self._guess(self.column(name)))

    def _guess(self, cells: pl.Series) -> pl.Series:
        if self._sheet.separator is None:
            return cells
        if (plain := self._plain(cells)) is not None:
            return plain
        cells = self._present(cells)
        n_present, distinct = cells.count(), cells.drop_nulls().unique()
        numbers = self._number_readings(cells)
        if 2 * max(own.count() for own in numbers.values()) > n_present or not n_present:
            return self._numbers(cells, numbers)
        dates = readings_of(cells, self._spelling.date_format)
        if (
            dates
            and 2
            * pl.select(pl.any_horizontal(own.is_not_null() for own in dates.values()))
            .to_series()
            .sum()
            >= n_present
        ):
            return self._dates(cells, dates)
        if len(distinct) > _MOST_CATEGORIES_WITH_UNITS and distinct.str.contains(_WITH_UNIT).all():
            _refuse(
                cells,
                cells.is_not_null(),
                "which looks like a number with a unit",
                "Remove the units",
            )
        return cells

    def categories(self, name: str) -> pl.Series:
        cells = self.column(name)
        return cells if cells.dtype != pl.String else self._present(cells)

    def numbers(self, name: str) -> pl.Series:
        cells = self.column(name)
        if cells.dtype != pl.String:
            return self._unmarked(cells)
        if (plain := self._plain(cells)) is not None:
            return plain
        cells = self._present(cells)
        return self._unmarked(self._numbers(cells, self._number_readings(cells)))

    def as_fitted(self, model: TreeEstimator, feature: int, name: str) -> pl.Series:
        schema, cells = model._schema, self.column(name)
        if feature in schema.categories:
            return self.among(name, schema.categories[feature])
        unit = schema.units.get(feature)
        if unit is None or cells.dtype != pl.String:
            return self.numbers(name)
        if unit.startswith("timedelta"):
            raise ValueError(f"The model takes durations in column {name!r}. Use a Parquet file.")
        cells = self._present(cells)
        return self._dates(cells, readings_of(cells, self._spelling.date_format))

    def among(self, name: str, categories: Sequence[Any]) -> pl.Series:
        """The cells in the type and the letter case of known categories or classes."""
        cells, kinds = self.column(name), set(map(kind_of, categories)) - {"OtherCategory"}
        if kinds == {"numbers"}:
            return self.numbers(name)
        if kinds == {"text"}:
            cells = cells.cast(pl.String)
            return cells.replace(_respellings(cells.drop_nulls().unique().to_list(), categories))
        if cells.dtype != pl.String:
            return cells
        if kinds <= {"dates", "dates with a time zone"}:
            cells = self._present(cells)
            return self._dates(cells, readings_of(cells, self._spelling.date_format))
        by_text = {str(level): level for level in categories}
        return pl.Series(name, list(map(by_text.get, cells)), pl.Object)

    def _number_readings(self, cells: pl.Series) -> dict[str, pl.Series]:
        if cells.drop_nulls().head(1).str.to_lowercase().is_in(list(_TRUTHS)).any():
            return {
                ".": cells.str.to_lowercase().replace_strict(
                    _TRUTHS, default=None, return_dtype=pl.Int64
                )
            }
        first = read_numbers(cells, self._spelling.decimal or ".")
        if self._spelling.decimal or not cells.str.contains("[.,]").any():
            return {".": first}
        return {".": first, ",": read_numbers(cells, ",")}

    def _file_marks(self) -> set[str]:
        if self._marks is None:
            columns = (own for own in self._sheet.frame if own.dtype == pl.String)
            self._marks = set().union(
                *(decimal_evidence(self._present(own.head(10_000))) for own in columns)
            )
        return self._marks

    def _numbers(self, cells: pl.Series, readings: dict[str, pl.Series]) -> pl.Series:
        whole = {mark: own for mark, own in readings.items() if own.count() == cells.count()}
        if not whole:
            best = max(readings.values(), key=pl.Series.count)
            _refuse(
                cells,
                cells.is_not_null() & best.is_null(),
                "which is not a number",
                "Correct it, or name it with --missing",
            )
        if len(whole) > 1 and len(self._file_marks()) == 1:
            return whole[next(iter(self._file_marks()))]
        if "." in whole and self._sheet.separator == "," and not cells.str.contains(",").any():
            return whole["."]
        _require_agreement(
            cells, list(whole.values()), "Say which mark is decimal: --decimal . or --decimal ,"
        )
        return next(iter(whole.values()))

    def _dates(self, cells: pl.Series, readings: dict[str, pl.Series]) -> pl.Series:
        if not cells.count():
            return cells.cast(pl.Float64)
        whole = {
            spelling: own for spelling, own in readings.items() if own.count() == cells.count()
        }
        if not whole:
            unread = max(readings.values(), key=pl.Series.count).is_null() if readings else True
            _refuse(
                cells,
                cells.is_not_null() & unread,
                "which is not a date like the others",
                "Correct it, or give --date-format",
            )
        _require_agreement(
            cells, list(whole.values()), f"Give --date-format, as in {' or '.join(whole)}"
        )
        return next(iter(whole.values()))


def _respellings(cells: list[str], categories: Sequence[Any]) -> dict[str, str]:
    """For the cells that match one level but for their case, or the form of a number."""

    def key(text: str) -> Any:
        try:
            return float(text.replace(",", "."))
        except ValueError:
            return text.strip().casefold()

    matches: dict[Any, list[str]] = {}
    for level in categories:
        matches.setdefault(key(str(level)), []).append(level)
    unknown = set(cells) - set(categories)
    return {cell: matches[key(cell)][0] for cell in unknown if len(matches.get(key(cell), ())) == 1}


def _require_agreement(cells: pl.Series, readings: list[pl.Series], advice: str) -> None:
    for other in readings[1:]:
        if (differ := (readings[0] != other).fill_null(False)).any():
            row = differ.arg_max() or 0
            raise ValueError(
                f"Column {cells.name!r} has {cells[row]!r} in row {row + 1}, which can be "
                f"{readings[0][row]} or {other[row]}. {advice}"
            )


def _refuse(cells: pl.Series, is_wrong: pl.Series, problem: str, advice: str) -> NoReturn:
    row = is_wrong.arg_max() or 0
    raise ValueError(
        f"Column {cells.name!r} has {cells[row]!r} in row {row + 1}, {problem}. {advice}. "
        "If it holds categories, train with --categorical or, for the target, "
        "--task classification; or use --drop."
    )
