"""Giving types to columns of text: from their cells for training, from the model afterwards."""

import datetime
import shlex
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from gputrees.cli.reading import dates, labels, numbers
from gputrees.cli.reading.durations import TWO_PART_CLOCKS, parse_durations, unclear_clocks
from gputrees.cli.reading.raw_table import RawTable, ReadOptions
from gputrees.data.columns import OtherCategory, kind_of
from gputrees.data.schema import Schema

_SAMPLED_CELLS = 1000
# Not a word, nor a code such as "B12": this spares a wide table of labels the slow tests.
_MAY_BE_VALUE = r"(?i)^(true|false)$|(^|\W)([PQ]|\p{L}{2,})?\d"
_FEW_LABELS = 12  # so few can be categories, even if most look like amounts or times


class KeptOptions(NamedTuple):
    """What a model remembers of how its training file was read.

    Another file may be written differently, so `decimal` and `date_format` settle only what
    that file leaves unclear.
    """

    decimal: str | None = None
    date_format: Sequence[str] = ()
    first_year: int | None = None
    missing: Sequence[str] = ()
    units: Mapping[str, str] = {}  # by column, of amounts such as "5 kg" or "$5"


class ColumnReader:
    """Reads one table's columns. `kept` is None while there is no model yet."""

    def __init__(self, table: RawTable, options: ReadOptions, kept: KeptOptions | None) -> None:
        if options.decimal not in (None, *numbers.DECIMAL_MARKS):
            raise ValueError(f"--decimal must be '.' or ',', not {options.decimal!r}.")
        self.table, self._options, self._kept = table, options, kept or KeptOptions()
        self._is_training = kept is None
        self._missing = [*options.missing, *self._kept.missing]
        self._marks = [options.decimal] if options.decimal else numbers.DECIMAL_MARKS
        self._units = dict(self._kept.units)
        self._found_formats: dict[str, tuple[list[str], int]] = {}  # by column

    def options_to_keep(self) -> KeptOptions:
        """Once the training file has been read."""
        options = self._options
        return KeptOptions(
            options.decimal,
            list(options.date_format),
            options.first_year,
            self._missing,
            self._units,
        )

    def guess(self, name: str) -> pl.Series:
        """Numbers, times or text. A column that is mostly of one of the first two must be all."""
        cells = self.table.column(name)
        if not self.table.is_text:
            return self._without_marked(cells)
        if (plain := self._plain_numbers(cells)) is not None and plain.count():
            return plain
        present = self._present(cells)
        # An empty column is taken for labels, so that later files may hold anything there.
        if present.count() and (read := self._choose_parser(present)):
            return read(present)
        is_na_a_label = cells.has_nulls() or labels.are_two_letter_codes(cells)
        return self.read_labels(name, labels.MISSING_CATEGORIES, ["NA"] if is_na_a_label else [])

    def _choose_parser(self, cells: pl.Series) -> Callable[[pl.Series], pl.Series] | None:
        """By what most of a sample is. None for labels."""
        sample = _sample(cells)
        if 2 * sample.str.contains(_MAY_BE_VALUE).sum() < len(sample):
            return None
        amounts = numbers.split_amounts(sample)
        is_amount = numbers.are_numbers(amounts.figures)
        if _most(is_amount & amounts.units.is_null()):
            return self._numbers
        if 2 * self._date_formats(sample)[1] >= len(sample):
            return self._dates
        is_duration = parse_durations(sample).is_not_null()
        if is_amount.all() and amounts.units.n_unique() == 1:
            return self._durations if amounts.units[0].lower() in ("am", "pm") else self._numbers
        if cells.n_unique() <= _FEW_LABELS:
            return self._durations if is_duration.all() else None
        if _most(is_duration):
            return self._durations
        if _most(is_amount | sample.str.contains(numbers.IN_TWO_UNITS)):
            return self._numbers  # which names a cell with another unit
        return self._dates if _most(dates.look_like_times(sample)) else None  # asks for the format

    def read_labels(
        self, name: str, markers: Sequence[str] = (), kept: Sequence[Any] = ()
    ) -> pl.Series:
        """As written, but for the user's markers, and those of `markers` that are not `kept`."""
        cells = self._without_marked(self.table.column(name))
        return labels.without_markers(cells, markers, kept) if cells.dtype == pl.String else cells

    def read_numbers(self, name: str) -> pl.Series:
        """Every cell must be a number, or missing."""
        cells = self.table.column(name)
        if cells.dtype != pl.String:
            return self._without_marked(cells)
        plain = self._plain_numbers(cells)
        return self._numbers(self._present(cells)) if plain is None else plain

    def as_fitted(self, name: str, schema: Schema, feature: int) -> pl.Series:
        """Read a column in the type that the model has for this feature."""
        if feature in schema.categories:
            return self.among(name, schema.categories[feature], labels.MISSING_CATEGORIES)
        cells, unit = self.table.column(name), schema.units.get(feature)
        if unit is None or cells.dtype != pl.String:
            return self.read_numbers(name)
        read = self._durations if unit.startswith("timedelta") else self._dates
        return read(self._present(cells))

    def among(self, name: str, known: Sequence[Any], markers: Sequence[str]) -> pl.Series:
        """Read a column in the type and the spelling of known categories or classes."""
        kinds = set(map(kind_of, known)) - {kind_of(OtherCategory())}
        if kinds == {"numbers"}:
            return self.read_numbers(name)
        cells = self.read_labels(name)
        if kinds == {"text"}:
            respelled = labels.as_known(cells.cast(pl.String), known)
            return labels.without_markers(respelled, markers, set(known))
        if cells.dtype != pl.String or not kinds:
            return cells
        if kinds <= {"dates", "dates with a time zone"}:
            return self._dates(self._present(cells))
        if kinds == {"durations"}:
            return self._durations(self._present(cells))
        by_text = {str(label): label for label in known}
        return pl.Series(name, list(map(by_text.get, cells)), pl.Object)

    def _present(self, cells: pl.Series) -> pl.Series:
        return labels.without_markers(cells, [*labels.MISSING_NUMBERS, *self._missing])

    def _without_marked(self, cells: pl.Series) -> pl.Series:
        """Null where the user's markers are. A number is one however it is written."""
        if cells.dtype == pl.String:
            return labels.without_markers(cells, self._missing)
        if not (self._missing and cells.dtype.is_numeric()):
            return cells
        marks = pl.Series(self._missing).str.replace(",", ".").cast(pl.Float64, strict=False)
        is_marked = cells.cast(pl.Float64).is_in(marks.drop_nulls().to_list())
        return cells.set(is_marked.fill_null(False), None)

    def _plain_numbers(self, cells: pl.Series) -> pl.Series | None:
        """Numbers that need no second look, which would take milliseconds a column."""
        for mark in self._marks:
            if (plain := numbers.parse_plain_numbers(cells, mark)) is not None:
                return self._without_marked(plain)
        return None

    def _numbers(self, cells: pl.Series) -> pl.Series:
        if (plain := self._plain_numbers(cells)) is not None:
            return plain
        amounts = numbers.split_amounts(cells)
        marks = ["."] if self.table.find(cells.name) in self.table.with_fractions else self._marks
        parses = {mark: numbers.parse_numbers(amounts.figures, mark) for mark in marks}
        advice = "which is not a number. Correct it, or name it with --missing."
        parses = self._complete(cells, parses, advice)
        self._check_units(cells, amounts)
        if len(parses) > 1 and not parses["."].equals(parses[","]):
            mark = self._file_decimal or self._kept.decimal
            if not mark and self.table.separator == "," and not cells.str.contains(",").any():
                mark = "."
            parses = {mark: parses[mark]} if mark else parses
        advice = "Say which mark is decimal: --decimal . or --decimal ,"
        return self._without_marked(self._agreed(cells, parses, advice))

    @cached_property
    def _file_decimal(self) -> str | None:
        """The decimal mark, if the columns that show one all show the same."""
        texts = (column for column in self.table.frame if column.dtype == pl.String)
        marks = set().union(
            *(numbers.decimal_evidence(self._present(_sample(column))) for column in texts)
        )
        return marks.pop() if len(marks) == 1 else None

    def _check_units(self, cells: pl.Series, amounts: numbers.Amounts) -> None:
        """All must have the same unit, and the one of training. A currency may be left out."""
        is_percentage = cells.str.ends_with("%")
        if is_percentage.any() and (is_bare := ~is_percentage & (cells != "0")).any():
            self.table.refuse(cells, is_bare, "among percentages. Write all or none with a % sign.")
        has_units = amounts.units.count() > 0
        if not has_units and not amounts.currencies.count():
            return
        units = amounts.currencies.fill_null("") + amounts.units.fill_null("")
        is_checked = (units != "") | (has_units & cells.is_not_null() & (amounts.figures != "0"))
        usual = units.filter(is_checked).mode().sort()[0]
        if self._is_training:
            self._units[cells.name] = usual
        expected = self._units.get(cells.name, "" if has_units else usual)
        if (is_wrong := is_checked & (units != expected)).any():
            others = "most rows have" if expected == usual else "the model was fitted on"
            unit = f"the unit {expected!r}" if expected else "numbers without a unit"
            self.table.refuse(cells, is_wrong, f"but {others} {unit}. Give all in one unit.")

    def _date_formats(self, sample: pl.Series) -> tuple[list[str], int]:
        """The formats that read the most cells of the sample, and how many that is."""
        if sample.name not in self._found_formats:
            best = dates.best_formats(sample, self._options.date_format)
            if 2 * best[1] <= len(sample):
                best = dates.best_formats(sample, [*self._kept.date_format, *dates.KNOWN_FORMATS])
            self._found_formats[sample.name] = best
        return self._found_formats[sample.name]

    def _dates(self, cells: pl.Series) -> pl.Series:
        if not cells.count():
            return cells.cast(pl.Float64)
        parses = {
            day: dates.parse_dates(cells, day) for day in self._date_formats(_sample(cells))[0]
        }
        advice = "which is not a date in a known format, or not like the others. "
        advice += "Correct it, or give --date-format."
        parses = self._complete(cells, parses, advice)
        kept = [day for day in parses if any(day in format for format in self._kept.date_format)]
        parses = {day: parses[day] for day in kept or parses}
        choices = " or ".join(f"--date-format {shlex.quote(day)}" for day in parses)
        parsed = self._agreed(cells, parses, f"Say which: {choices}")
        return self._in_century(cells, parsed) if "%y" in next(iter(parses)) else parsed

    def _in_century(self, cells: pl.Series, parsed: pl.Series) -> pl.Series:
        """Years of two digits are taken for 1970 or later, as long as that is not the future."""
        if first_year := self._options.first_year or self._kept.first_year:
            return dates.in_century(parsed, first_year)
        if (is_unclear := parsed.dt.year() > datetime.date.today().year + 1).any():
            year = parsed.filter(is_unclear)[0].year
            raise ValueError(
                f"{self.table.describe_first(cells, is_unclear)}, which can be in {year - 100} or "
                f"{year}. Give the earliest year that two digits can mean, as in --first-year 1930."
            )
        return parsed

    def _durations(self, cells: pl.Series) -> pl.Series:
        formats = self._options.date_format or self._kept.date_format
        if not TWO_PART_CLOCKS.intersection(formats) and (unclear := unclear_clocks(cells)).any():
            raise ValueError(
                f"{self.table.describe_first(cells, unclear)}, among times of three parts. Say "
                "which two it has: --date-format %H:%M or --date-format %M:%S"
            )
        parses = {"": parse_durations(cells, minutes_first="%M:%S" in formats)}
        advice = "which is not a duration or a time of day. Write it as 1:30:00 or as 1h 30m."
        return self._complete(cells, parses, advice)[""]

    def _complete(
        self, cells: pl.Series, parses: dict[str, pl.Series], problem: str
    ) -> dict[str, pl.Series]:
        """The candidate parses that read every cell. There must be one."""
        complete = {key: parse for key, parse in parses.items() if parse.count() == cells.count()}
        if not complete:
            is_unread = max(parses.values(), key=pl.Series.count).is_null() if parses else True
            self.table.refuse(cells, cells.is_not_null() & is_unread, problem)
        return complete

    def _agreed(self, cells: pl.Series, parses: dict[str, pl.Series], advice: str) -> pl.Series:
        """What all the candidate parses give. They must not differ."""
        first, *others = parses.values()
        for other in others:
            if (differs := first != other).any():
                values = (
                    str(parse.filter(differs)[0]).removesuffix(" 00:00:00")
                    for parse in (first, other)
                )
                raise ValueError(
                    f"{self.table.describe_first(cells, differs)}, which can be "
                    f"{' or '.join(values)}. {advice}"
                )
        return first


def _sample(cells: pl.Series) -> pl.Series:
    """Cells that are not null, from all over the column."""
    present = cells.drop_nulls()
    return present.sample(_SAMPLED_CELLS, seed=0) if len(present) > _SAMPLED_CELLS else present


def _most(mask: pl.Series) -> bool:
    return 2 * mask.sum() > len(mask)
