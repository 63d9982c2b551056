"""The commands and their options."""

import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
import typer
from sklearn import metrics
from sklearn.base import is_classifier, is_outlier_detector

import gputrees
from gputrees.backend.gpus import describe_devices, find_problem
from gputrees.cli.benchmark import bench
from gputrees.cli.options import (
    Data,
    Device,
    Keep,
    Model,
    Output,
    Rounds,
    Target,
    reads_a_table,
)
from gputrees.cli.output import check_output, note, write_table
from gputrees.cli.reading.datasets import (
    Arguments,
    read_for_prediction,
    read_for_scoring,
)
from gputrees.cli.reading.raw_table import ReadOptions
from gputrees.cli.shap_table import shap_columns
from gputrees.cli.train import train
from gputrees.estimators.inspection import fitted_model
from gputrees.estimators.several_outputs import MultiLabelBooster
from gputrees.kernels.host.threads import thread_count
from gputrees.storage.files import atomic_write
from gputrees.text import counted

app = typer.Typer(help=gputrees.__doc__, add_completion=False, rich_markup_mode=None)

_PAGE_HEAD = """<!doctype html><meta charset="utf-8"><title>gputrees</title>
<body style="font-family:sans-serif">"""


app.command()(train)


@app.command()
@reads_a_table
def predict(
    model: Model,
    data: Data,
    output: Output = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a column for each class.")
    ] = False,
    keep: Keep = None,
    rounds: Rounds = None,
    device: Device = "auto",
    *,
    options: ReadOptions,
) -> None:
    """Write a prediction for each row, as CSV on stdout or to a file."""
    check_output(output, model, data)
    estimator = _open(model, device, rounds)
    has_matrix = estimator.n_outputs_ == 1 or isinstance(estimator, MultiLabelBooster)
    if probabilities and not (is_classifier(estimator) and has_matrix):
        raise ValueError(
            "--probabilities needs a classifier with one output, or a booster's labels."
        )
    table, X, arguments = read_for_prediction(estimator, data, options)
    columns = [table.frame[table.find(name)] for name in keep or ()]
    predicted = estimator.predict(X, **arguments).reshape(X.height, -1).T
    outputs = _output_names(estimator)
    for suffix, values in zip(outputs, predicted, strict=True):
        name = f"prediction_{suffix}" if len(predicted) > 1 else "prediction"
        columns.append(pl.Series(name, values.tolist() if values.dtype == object else values))
    if is_outlier_detector(estimator):
        columns.append(pl.Series("score", estimator.score_samples(X)))
    if probabilities:
        by_class = estimator.predict_proba(X, **arguments).T
        labels = outputs if len(outputs) > 1 else estimator.classes_
        for label, values in zip(labels, by_class, strict=True):
            columns.append(pl.Series(f"probability_{label}", values))
    _write_columns(columns, output)


def _output_names(estimator: Any) -> Sequence[Any]:
    """For each column of predictions: its quantile, its target, or else its number."""
    targets = getattr(estimator, "target_name_", None)
    numbers = range(estimator.n_outputs_)
    return fitted_model(estimator).quantiles or (targets if isinstance(targets, list) else numbers)


@app.command()
@reads_a_table
def explain(
    model: Model,
    data: Data,
    output: Output = None,
    background: Annotated[
        Path | None, typer.Option(help="Rows to compare with, in place of the training rows.")
    ] = None,
    explained: Annotated[
        Literal["raw", "probability", "prediction"],
        typer.Option(help="What the values add up to. A booster's probability needs --background."),
    ] = "raw",
    interactions: Annotated[
        bool, typer.Option("--interactions", help="Divide the values among pairs of columns.")
    ] = False,
    keep: Keep = None,
    device: Device = "auto",
    *,
    options: ReadOptions,
) -> None:
    """Write SHAP values: how much each column moved each row's prediction."""
    check_output(output, model, data, *filter(None, [background]))
    if interactions and (background or explained != "raw"):
        raise ValueError("--interactions takes neither --background nor --explained.")
    estimator = _open(model, device)
    table, X, arguments = read_for_prediction(estimator, data, options)
    kept = [table.frame[table.find(name)] for name in keep or ()]
    others = read_for_prediction(estimator, background, options).X if background else None
    if "offset" in arguments:
        note("The values explain the prediction at an offset of 0.")
        estimator = estimator.with_offset(0)
    if interactions:
        found = gputrees.explain.shap_interaction_values(estimator, X)
    else:
        found = gputrees.explain.shap_values(estimator, X, background=others, output=explained)
    _write_columns(shap_columns(found, kept), output)


def _write_columns(columns: list[pl.Series], output: Path | None) -> None:
    if len({column.name for column in columns}) < len(columns):
        raise ValueError("--keep names a column twice, or one that the output already has.")
    write_table(pl.DataFrame(columns), output)


def _open(path: Path, device: str, rounds: int | None = None) -> Any:
    warnings.filterwarnings("ignore", "X has feature names")  # a file always has them
    estimator = gputrees.load(path).set_params(device=device)
    if rounds is None:
        return estimator
    if not hasattr(estimator, "first_rounds"):
        raise ValueError(f"--rounds needs a booster, not a {type(estimator).__name__}.")
    return estimator.first_rounds(rounds)


@app.command()
@reads_a_table
def evaluate(
    model: Model,
    data: Data,
    target: Target = None,
    rounds: Rounds = None,
    device: Device = "auto",
    *,
    options: ReadOptions,
) -> None:
    """Score a model on rows whose true values are known."""
    estimator = _open(model, device, rounds)
    X, y, arguments = read_for_scoring(estimator, data, options, target)
    scores = _scores(estimator, X, y, arguments)
    print(f"rows\t{len(y)}")
    for name, score in scores.items():
        print(f"{name}\t{score:.6g}")


def _scores(
    estimator: Any, X: pl.DataFrame, y: np.ndarray, arguments: Arguments
) -> dict[str, float]:
    if isinstance(estimator, gputrees.HistGradientBoostingRanker):
        return {estimator.scoring: estimator.score(X, y, **arguments)}
    if quantiles := fitted_model(estimator).quantiles:
        scores = {"d2_pinball": estimator.score(X, y, **arguments)}
        for quantile, of_quantile in zip(
            quantiles, estimator.predict(X, **arguments).T, strict=True
        ):
            scores[f"pinball_{quantile}"] = metrics.mean_pinball_loss(
                y, of_quantile, alpha=quantile
            )
            scores[f"at_or_below_{quantile}"] = float(np.mean(y <= of_quantile))
        return scores
    if is_classifier(estimator) and estimator.n_outputs_ > 1:
        are_right = estimator.predict(X, **arguments) == np.asarray(y)
        by_output = zip(_output_names(estimator), are_right.mean(axis=0), strict=True)
        scores = {"accuracy": are_right.all(axis=1).mean()}
        return scores | {f"accuracy_{name}": fraction for name, fraction in by_output}
    if not is_classifier(estimator):
        predicted = estimator.predict(X, **arguments)
        return {
            "r2": metrics.r2_score(y, predicted),
            "rmse": metrics.root_mean_squared_error(y, predicted),
            "mae": metrics.mean_absolute_error(y, predicted),
        }
    truth = estimator._validation_targets(y, len(y))[:, 0].astype(int)
    if (truth < 0).any():
        note(f"{y[truth.argmin()]!s} is no class of the model; such rows count as wrong.")
    n_classes = estimator.n_classes_
    truth[truth < 0] = n_classes  # one more class, which has no probability
    probabilities = np.pad(estimator.predict_proba(X, **arguments), ((0, 0), (0, 1)))
    predicted = probabilities.argmax(axis=1)
    scores = {
        "accuracy": metrics.accuracy_score(truth, predicted),
        "balanced_accuracy": metrics.recall_score(
            truth, predicted, labels=np.unique(truth), average="macro"
        ),
        "log_loss": metrics.log_loss(truth, probabilities, labels=range(n_classes + 1)),
    }
    if n_classes == 2 and set(truth.tolist()) == {0, 1}:
        scores["roc_auc"] = metrics.roc_auc_score(truth, probabilities[:, 1])
    return scores


@app.command()
@reads_a_table
def describe(
    model: Model,
    data: Annotated[
        Path | None, typer.Argument(help="Rows with true values, for scores and warnings.")
    ] = None,
    target: Target = None,
    html: Annotated[
        Path | None, typer.Option(help="Also write the description to this page.")
    ] = None,
    device: Device = "auto",
    *,
    options: ReadOptions,
) -> None:
    """Say on one screen what a model learned, and whether to trust it."""
    check_output(html, model, *filter(None, [data]))
    estimator = _open(model, device)
    X, y, arguments = None, None, Arguments()
    if data and is_outlier_detector(estimator):
        X = read_for_prediction(estimator, data, options).X
    elif data:
        X, y, arguments = read_for_scoring(estimator, data, options, target)
    description = gputrees.explain.describe(estimator, X, y, **arguments)
    print(description)
    if html:
        with atomic_write(html) as file:
            file.write((_PAGE_HEAD + description._repr_html_()).encode())


@app.command()
def info() -> None:
    """Show the backends, and why CUDA is or is not in use."""
    problem = find_problem(None)
    print(f"gputrees {gputrees.__version__}")
    print(f"CPU: {counted(thread_count(None), 'thread')}")
    if problem:
        print(f"CUDA: not in use. {problem}")
        print("Backend: cpu")
        return
    print(*describe_devices(), sep="\n")
    print("Backend: cuda for jobs that would take the CPU over a second, and cpu for the rest")


@app.command("compile")
def compile_ahead(
    only: Annotated[
        Literal["forests", "boosters", "prediction"] | None,
        typer.Option(help="One group of kernels. A server needs only prediction."),
    ] = None,
    device: Annotated[
        Literal["auto", "cpu", "cuda"], typer.Option(help="auto is the CPU, and a GPU if any.")
    ] = "auto",
    jobs: Annotated[int | None, typer.Option(min=1, help="By default, one a core.")] = None,
) -> None:
    """Compile the kernels now, so that no later program waits for them."""
    note("Compiling. All the kernels take some minutes.")
    folder = gputrees.compile_kernels(
        only, device=device, n_jobs=jobs, progress=lambda done, total: note(f"{done} of {total}")
    )
    note(f"The kernels are in {folder}.")


app.command()(bench)


def run(arguments: list[str]) -> int:
    """Run one command, and return its exit status."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *where: note(f"warning: {message}")
        try:
            return app(arguments or ["--help"], "gputrees", standalone_mode=False) or 0
        except BrokenPipeError:  # as after `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        except (KeyboardInterrupt, typer.Abort):
            return 130
        except Exception as error:
            message = error.format_message() if hasattr(error, "format_message") else str(error)
            note(f"error: {' '.join(message.split()) or type(error).__name__}")
            return getattr(error, "exit_code", 1)
