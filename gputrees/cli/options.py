"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from gputrees.cli.cells import Spelling
from gputrees.cli.tables import LetterCase, Task

Data = Annotated[Path, typer.Argument(help="A CSV, TSV or Parquet file.")]
Model = Annotated[Path, typer.Argument(help="A file from `train`, or from `model.save`.")]
Target = Annotated[
    str | None, typer.Option(help="The column of true values, if not as in `train`.")
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Encoding = Annotated[str, typer.Option(help="Of a text file, such as cp1252 or utf-16.")]
Decimal = Annotated[
    str | None, typer.Option(help="The decimal mark, '.' or ',', if it is unclear.")
]
DateFormat = Annotated[str | None, typer.Option(help="Such as %d/%m/%Y, if it is unclear.")]
Missing = Annotated[
    list[str] | None, typer.Option(help="Another text that marks a gap; repeatable.")
]
UTF8 = Spelling().encoding
TaskOption = Annotated[
    Task, typer.Option(help="auto: classes, unless it has fractions or over 20 numbers.")
]
Drop = Annotated[list[str] | None, typer.Option(help="A column to leave out; repeatable.")]
Categorical = Annotated[
    list[str] | None, typer.Option(help="A column to take as categories; repeatable.")
]
Folding = Annotated[LetterCase, typer.Option(help="Whether 'Yes' and 'yes' are one category.")]
