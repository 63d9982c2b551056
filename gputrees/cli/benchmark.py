"""The `bench` command."""

from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from gputrees.cli.options import Categorical, Drop, Folding, TaskOption, reads_a_table
from gputrees.cli.output import note
from gputrees.cli.reading.datasets import ColumnRoles, TrainingTable, read_for_training
from gputrees.cli.reading.raw_table import ReadOptions
from gputrees.data.schema import Schema
from gputrees.data.tables import read_table
from gputrees.extras import require
from gputrees.kernels.host.threads import thread_count
from gputrees.storage.files import atomic_write

Count = Annotated[int, typer.Option(min=1)]


@reads_a_table
def bench(
    data: Annotated[
        Path | None, typer.Argument(help="A table to use in place of the generated ones.")
    ] = None,
    target: Annotated[str | None, typer.Option(help="Its column to predict.")] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder for the reports.")
    ] = Path("results"),
    rows: Annotated[int, typer.Option(min=100, help="Of the generated tables.")] = 50_000,
    trees: Count = 50,
    threads: Annotated[int | None, typer.Option(min=1, help="By default, every core.")] = None,
    seconds: Annotated[
        float, typer.Option(help="Repeat each fit for this long, and three times.")
    ] = 2,
    contender: Annotated[
        list[str] | None, typer.Option(help="Run only this one; repeatable.")
    ] = None,
    section: Annotated[
        list[str] | None, typer.Option(help="Only times, scaling or startup; repeatable.")
    ] = None,
    task: TaskOption = "auto",
    drop: Drop = None,
    categorical: Categorical = None,
    letter_case: Folding = "ask",
    *,
    options: ReadOptions,
) -> None:
    """Time both backends and the installed peers; write JSON, Markdown and HTML."""
    require("matplotlib", "cli")
    from gputrees.bench import cases, page, report, study
    from gputrees.bench.libraries import LIBRARIES
    from gputrees.bench.measure import TimingConfig

    for given, known in ((contender, LIBRARIES), (section, study.SECTIONS)):
        if unknown := set(given or ()) - set(known):
            raise ValueError(f"{min(unknown)!r} is not one of {', '.join(known)}.")
    if (data is None) != (target is None):
        raise ValueError("A table and --target go together.")
    chosen = cases.built_in_cases(rows, trees)
    if data and target:
        roles = ColumnRoles(target, task, drop or (), categorical or (), letter_case)
        table = read_for_training(data, options, roles)
        chosen = cases.both_families(data.stem, partial(cases.hold_out, *_as_numbers(table)), trees)
    output.mkdir(parents=True, exist_ok=True)
    config = TimingConfig(threads or thread_count(None), trees, seconds=seconds, min_fits=3)
    libraries = [LIBRARIES[name] for name in contender or LIBRARIES]
    results = study.run_study(chosen, libraries, config, section or study.SECTIONS, note)
    for suffix, render in (
        ("json", report.to_json),
        ("md", report.to_markdown),
        ("html", page.to_html),
    ):
        with atomic_write(output / f"benchmark.{suffix}") as file:
            file.write(render(results).encode())
    print(report.to_markdown(results))
    note(f"Wrote benchmark.json, benchmark.md and benchmark.html in {output}.")


def _as_numbers(training: TrainingTable) -> tuple[np.ndarray, np.ndarray]:
    """Every library gets the same float32 matrix, with categories as codes."""
    table = read_table(training.X)
    schema = Schema.of(table, np.isin(training.X.columns, training.categorical), None)
    X = np.ascontiguousarray(schema.values_of(table), np.float32)
    if training.are_classes:
        return X, np.unique_inverse(training.y).inverse_indices
    return X, training.y.astype(float)
