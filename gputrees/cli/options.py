"""The arguments and options that several commands take."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from gputrees.cli.reading.datasets import Task
from gputrees.cli.reading.labels import LetterCase
from gputrees.cli.reading.raw_table import ReadOptions

Data = Annotated[Path, typer.Argument(help="A CSV, TSV, Excel or Parquet file.")]
Model = Annotated[Path, typer.Argument(help="A file from `train`, or from `model.save`.")]
Target = Annotated[
    list[str] | None,
    typer.Option(help="The column of true values, if not as in `train`; repeatable."),
]
Rounds = Annotated[int | None, typer.Option(help="Use only a booster's first rounds.")]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="A .csv, .tsv or .parquet file.")
]
Keep = Annotated[
    list[str] | None, typer.Option(help="A column to copy, such as an ID; repeatable.")
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
TaskOption = Annotated[
    Task, typer.Option(help="auto: classes, unless it has fractions or over 20 numbers.")
]
Drop = Annotated[list[str] | None, typer.Option(help="A column to leave out; repeatable.")]
Categorical = Annotated[
    list[str] | None, typer.Option(help="A column to take as categories; repeatable.")
]
Folding = Annotated[LetterCase, typer.Option(help="Whether 'Yes' and 'yes' are one category.")]

_READ_OPTIONS = {
    "separator": Annotated[str | None, typer.Option(help="Between cells, such as ';' or tab.")],
    "encoding": Annotated[str | None, typer.Option(help="If not UTF-8, such as cp1252 or utf-16.")],
    "sheet": Annotated[str | None, typer.Option(help="The name of a workbook's sheet.")],
    "decimal": Annotated[
        str | None, typer.Option(help="The decimal mark, '.' or ',', if it is unclear.")
    ],
    "date_format": Annotated[
        list[str] | None, typer.Option(help="Such as %d/%m/%Y, if it is unclear; repeatable.")
    ],
    "first_year": Annotated[
        int | None, typer.Option(min=1000, max=9900, help="The earliest year that two digits mean.")
    ],
    "missing": Annotated[
        list[str] | None, typer.Option(help="Another text that marks a missing value; repeatable.")
    ],
    "all_rows": Annotated[
        bool | None, typer.Option("--all-rows", help="Take short rows, sums and the like as data.")
    ],
}


def reads_a_table(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command an option for each field of `ReadOptions`, which it gets as `options`."""

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        given = {name: value for name in _READ_OPTIONS if (value := arguments.pop(name))}
        command(**arguments, options=ReadOptions(**given))

    parameters = dict(inspect.signature(command).parameters)
    del parameters["options"]
    for name, annotation in _READ_OPTIONS.items():
        parameters[name] = inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )
    with_options.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    return with_options
