"""The one boosting loop: it serves every loss, on every backend and on clusters."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from gputrees.kernels.layout.trees import Tree
from gputrees.training.boosting.early_stopping import EarlyStopping, StoppingParams
from gputrees.training.boosting.evaluation import Evaluation
from gputrees.training.boosting.rounds import Rounds

Values = list[list[float]]  # [dataset, metric], after one round


class History(NamedTuple):
    """What was measured during a booster's rounds. It has NaN for a round that was not."""

    # [training or validation, rounds so far], from before the first round; higher is better.
    # A dataset that was never scored has no entries.
    scores: list[list[float]]
    metrics: dict[str, dict[str, list[float]]]  # [dataset][metric][round]
    best_round: int | None = None  # under early stopping

    def first(self, n_rounds: int) -> "History":
        """A copy that ends after so many rounds."""
        return History(
            [scores[: n_rounds + 1] for scores in self.scores],
            self._map_metrics(lambda values: values[:n_rounds]),
            self.best_round if (self.best_round or 0) <= n_rounds else None,
        )

    def latest(self) -> dict[str, dict[str, float]]:
        """The last value of each of the metrics."""
        return self._map_metrics(lambda values: values[-1])

    def _map_metrics(self, function: Callable[[list[float]], Any]) -> dict[str, dict[str, Any]]:
        return {
            dataset: {name: function(values) for name, values in metrics.items()}
            for dataset, metrics in self.metrics.items()
        }


class BoostingFit(NamedTuple):
    """A booster after some rounds."""

    trees: list[Tree]
    history: History


class Listener:
    """Is told of each round. The loop goes on changing the `fit` that it passes."""

    def begin_round(self, fit: BoostingFit) -> None:
        """Called before the round's trees are added."""

    def end_round(self, n_rounds: int, fit: BoostingFit) -> bool:
        """True stops the fit."""
        return False


class LoopParams(NamedTuple):
    """How many rounds to grow, and what to watch meanwhile."""

    n_rounds: int  # with those of a warm start
    evaluation: Evaluation | None = None
    # Scores are the first metric's. Early stopping follows those of the last dataset.
    records_scores: bool = False
    stopping: StoppingParams | None = None
    listeners: Sequence[Listener] = ()
    verbose: bool = False


def boost(
    rounds: Rounds, earlier: BoostingFit, params: LoopParams, finish_tree: Callable[[Tree], Tree]
) -> BoostingFit:
    """Add rounds to the `earlier` ones, whose trees are already in the datasets' raw scores.

    `finish_tree` gives the form in which a new tree is kept.
    """
    numbers = range(len(earlier.trees) // rounds.n_trees, params.n_rounds)
    recorder = _Recorder(earlier.history, numbers.start, rounds, params)
    fit = BoostingFit(list(earlier.trees), recorder.history)
    grown = _grow(rounds, numbers, params.evaluation, recorder.stopping)
    with _progress_bar(params, len(numbers), rounds.devices) as bar:
        for number in numbers:
            for listener in params.listeners:
                listener.begin_round(fit)
            new_trees, values = next(grown)
            fit.trees.extend(map(finish_tree, new_trees))
            has_stalled = recorder.add(values)
            if bar is not None:
                bar.set_postfix_str(_describe(fit.history), refresh=False)
                bar.update()
            requests = [listener.end_round(number + 1, fit) for listener in params.listeners]
            if has_stalled or any(requests):
                break
    if recorder.stopping is None or params.stopping is None:
        return fit
    best = recorder.stopping.best_round()
    trees, history = fit.trees, fit.history._replace(best_round=best)
    if params.stopping.keep_best:  # the metrics of the later rounds stay, to show why it stopped
        trees = trees[: best * rounds.n_trees]
        history = history._replace(scores=history.first(best).scores)
    return BoostingFit(trees, history)


def _grow(
    rounds: Rounds, numbers: range, evaluation: Evaluation | None, stopping: EarlyStopping | None
) -> Iterator[tuple[list[Tree], Values]]:
    """Each round's trees and metrics. A device may be some rounds ahead of the reader."""
    needs_raw_scores = evaluation is not None and evaluation.needs_raw_scores
    while numbers:
        size = rounds.rounds_per_staged_call if needs_raw_scores else rounds.rounds_per_call
        if stopping and not rounds.may_overshoot:
            size = min(size, stopping.least_rounds_left())
        batch, numbers = numbers[:size], numbers[size:]
        if evaluation:
            trees, measured = evaluation.grow_and_measure(rounds, batch)
        else:
            trees, measured = rounds.grow_rounds(batch, False)[0], ([] for _ in batch)
        for index, values in enumerate(measured):
            yield trees[index * rounds.n_trees : (index + 1) * rounds.n_trees], values


class _Recorder:
    """Continues the history of a model of `n_rounds`, and tells early stopping of it."""

    def __init__(self, earlier: History, n_rounds: int, rounds: Rounds, params: LoopParams) -> None:
        evaluation, earlier = params.evaluation, earlier.first(n_rounds)
        self.history, self.stopping = History(earlier.scores, {}), None
        self._sign = 0  # of the metric that gives the scores, if they are recorded
        if evaluation is None:
            return
        for dataset in evaluation.set_names:
            known = earlier.metrics.get(dataset, {})
            self.history.metrics[dataset] = {
                metric.name: _padded(known.get(metric.name, []), n_rounds)
                for metric in evaluation.metrics
            }
        if params.records_scores:
            self._sign = evaluation.metrics[0].sign
            for scores, score in self._scored(evaluation.measure(rounds)):
                comparable = _resume(scores, n_rounds, score)
            if params.stopping:
                self.stopping = EarlyStopping(params.stopping, comparable, n_rounds)

    def add(self, values: Values) -> bool:
        """Take the metrics after one more round. True if boosting has stalled."""
        for metrics, of_dataset in zip(self.history.metrics.values(), values, strict=True):
            for so_far, value in zip(metrics.values(), of_dataset, strict=True):
                so_far.append(value)
        if self._sign:
            for scores, score in self._scored(values):
                scores.append(score)
        return self.stopping is not None and self.stopping.add(score)

    def _scored(self, values: Values) -> list[tuple[list[float], float]]:
        """The scores of the first dataset and of any last one, each with its new score."""
        ends = [values[0], *values[1:][-1:]]
        return [
            (self.history.scores[end], self._sign * round_scores[0])
            for end, round_scores in enumerate(ends)
        ]


def _padded(values: list[float], length: int) -> list[float]:
    return values + [math.nan] * (length - len(values))


def _resume(scores: list[float], n_rounds: int, score: float) -> list[float]:
    """Give `scores` an entry for each round so far. Return its last run that `score` continues."""
    if len(scores) <= n_rounds:
        scores[:] = [*_padded(scores, n_rounds), score]
    if not math.isclose(scores[-1], score, rel_tol=1e-9):  # other data, or another metric
        return [score]
    gaps = [index for index, earlier in enumerate(scores) if math.isnan(earlier)]
    return scores[max(gaps, default=-1) + 1 :]


def _progress_bar(params: LoopParams, n_rounds: int, devices: str) -> Any:
    if not params.verbose:
        return contextlib.nullcontext()
    from tqdm.auto import tqdm

    return tqdm(total=n_rounds, desc=f"Boosting on {devices}", unit="round")


def _describe(history: History) -> str:
    """The metrics of the last dataset."""
    return "".join(
        f"{dataset} " + ", ".join(f"{name} {value:.5g}" for name, value in metrics.items())
        for dataset, metrics in list(history.latest().items())[-1:]
    )
