"""The command that fits a model."""

import ast
import contextlib
import sys
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import polars as pl
import typer
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

import gputrees
from gputrees.cli.options import Categorical, Data, Device, Drop, Folding, TaskOption, reads_a_table
from gputrees.cli.output import check_output, check_table_format, note, write_table
from gputrees.cli.reading.datasets import (
    ColumnRoles,
    TrainingTable,
    read_for_scoring,
    read_for_training,
)
from gputrees.cli.reading.raw_table import ReadOptions
from gputrees.estimators.parameters import REGRESSION_LOSSES
from gputrees.text import counted

ModelName = Literal[
    "forest", "extra-trees", "boosting", "auto", "tree", "id3", "c45", "ranker", "isolation"
]

# A class, or the start of the names of a classifier and a regressor.
_ESTIMATORS = {
    "forest": "RandomForest",
    "extra-trees": "ExtraTrees",
    "boosting": "HistGradientBoosting",
    "auto": "AutoBoosting",
    "tree": "DecisionTree",
    "id3": "ID3",
    "c45": "C45",
    "ranker": "HistGradientBoostingRanker",
    "isolation": "IsolationForest",
}


@reads_a_table
def train(
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    target: Annotated[
        list[str] | None, typer.Option(help="The column to predict; repeat it for several.")
    ] = None,
    model: Annotated[
        ModelName, typer.Option(help="auto: boosting that needs no tuning.")
    ] = "forest",
    task: TaskOption = "auto",
    settings: Annotated[
        list[str] | None, typer.Option("--set", help="NAME=VALUE of a parameter; repeatable.")
    ] = None,
    offset: Annotated[
        str | None, typer.Option(help="A column to add to a booster's raw scores.")
    ] = None,
    query: Annotated[
        str | None, typer.Option(help="For a ranker: the column that names each row's query.")
    ] = None,
    validation: Annotated[
        list[Path] | None,
        typer.Option(help="Rows to watch while boosting; repeatable. The last file stops the fit."),
    ] = None,
    history: Annotated[
        Path | None, typer.Option(help="A file for the metrics after each round of boosting.")
    ] = None,
    drop: Drop = None,
    categorical: Categorical = None,
    letter_case: Folding = "ask",
    seed: int = 0,
    device: Device = "auto",
    *,
    options: ReadOptions,
) -> None:
    """Fit a model to a table, and save it."""
    check_output(output, data, *validation or ())
    check_output(history, data, *validation or ())
    if history and history.resolve() == output.resolve():
        raise ValueError("--history and --output name the same file.")
    check_table_format(history)
    if (target is None) != (model == "isolation"):
        raise typer.BadParameter(
            "--model isolation takes no --target, and every other model needs one."
        )
    if (query is None) == (model == "ranker"):
        raise ValueError("--model ranker needs a --query, and no other model takes one.")
    arguments = {name: column for name, column in (("offset", offset), ("qid", query)) if column}
    parameters = dict(map(_parse_setting, settings or ()))
    if query or (task == "auto" and parameters.get("loss") in REGRESSION_LOSSES):
        task = "regression"  # small counts and grades would pass for classes
    roles = ColumnRoles(target, task, drop or (), categorical or (), letter_case, arguments)
    table = read_for_training(data, options, roles)
    estimator = _new_estimator(model, table, seed, device)
    for option, value, parameter in (
        ("--offset", offset, "offset"),
        ("--validation", validation, "eval_set"),
        ("--history", history, "eval_set"),
    ):
        if value and not has_fit_parameter(estimator, parameter):
            raise ValueError(f"--model {model} takes no {option}. --model boosting does.")
    if validation:
        estimator.set_params(early_stopping=True)
    if history:  # so that something is measured, even with no rows held out
        estimator.set_params(eval_metric=estimator.scoring)
    estimator.set_params(**parameters)
    size = f"{counted(table.X.height, 'row')} of {counted(table.X.width, 'column')}"
    note(f"Fitting {type(estimator).__name__} to {size}.")
    if table.categorical:
        note(f"Categories: {', '.join(table.categorical)}.")
    sets = {"eval_set": _read_sets(validation, estimator, table, options)} if validation else {}
    start = time.perf_counter()
    _fit(estimator, table, **sets).save(output)
    seconds = time.perf_counter() - start
    _report(estimator, history)
    note(f"Fitted on {estimator.device_} in {seconds:.2f} s, and saved to {output}.")


def _new_estimator(model: str, table: TrainingTable, seed: int, device: str) -> Any:
    name, suffix = _ESTIMATORS[model], "Classifier" if table.are_classes else "Regressor"
    kind = getattr(gputrees, name, None) or getattr(gputrees, name + suffix, None)
    if kind is None:
        raise ValueError(
            f"--model {model} predicts classes. Pass --task classification, or another model."
        )
    estimator = kind(
        random_state=seed, device=device, categorical_features=table.categorical or None
    )
    if "verbose" in estimator.get_params():
        estimator.set_params(verbose=int(sys.stderr.isatty()))
    return estimator


def _parse_setting(setting: str) -> tuple[str, Any]:
    name, is_pair, text = setting.partition("=")
    if not is_pair:
        raise ValueError(f"--set takes NAME=VALUE, not {setting!r}.")
    with contextlib.suppress(ValueError, SyntaxError):
        return name, ast.literal_eval(
            text.capitalize() if text in ("true", "false", "none") else text
        )
    return name, text


def _fit(estimator: Any, table: TrainingTable, **sets: Any) -> Any:
    """The model also remembers what the other commands need to read a file for it."""
    estimator.fit(table.X, table.y, **table.arguments, **sets)
    estimator.target_name_, estimator.reading_options_ = table.target, table.kept_options._asdict()
    estimator.argument_columns_ = dict(table.argument_columns)
    return estimator


def _read_sets(
    paths: list[Path], estimator: Any, table: TrainingTable, options: ReadOptions
) -> dict[str, Any]:
    """By the name of each file. A model of one round tells how to read their columns."""
    reader = clone(estimator).set_params(max_iter=1, early_stopping=False, verbose=0)
    reader, sets = _fit(reader, table), {}
    for path in paths:
        X, y, arguments = read_for_scoring(reader, path, options, None)
        sets[str(path)] = {"X": X, "y": y, **arguments}
    return sets


def _report(estimator: Any, history: Path | None) -> None:
    """What a booster chose or measured."""
    for chosen in getattr(estimator, "chosen_params_", ()):
        note(f"Chose {', '.join(f'{name}={value}' for name, value in chosen.items())}.")
    results = getattr(estimator, "evals_result_", {})
    for name, metrics in results.items():
        n_rounds = estimator.n_iter_
        values = ", ".join(
            f"{metric} {series[n_rounds - 1]:.6g}" for metric, series in metrics.items()
        )
        note(f"After {counted(n_rounds, 'round')}, {name}: {values}.")
    if history:
        columns = {
            f"{name} {metric}": values
            for name, metrics in results.items()
            for metric, values in metrics.items()
        }
        write_table(pl.DataFrame(columns).with_row_index("round", offset=1), history)
