"""The one boosting loop: it serves every loss, on every backend and on clusters."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from gputrees.kernels.layout.trees import Tree
from gputrees.training.boosting.early_stopping import EarlyStopping, StoppingParams
from gputrees.training.boosting.rounds import Rounds, Scorer


class BoostingFit(NamedTuple):
    """A booster after some rounds."""

    trees: list[Tree]
    # [training or validation, rounds so far]: higher is better, and NaN where none was taken.
    # A dataset that was never scored has no entries.
    scores: list[list[float]]
    best_round: int | None = None  # under early stopping


class LoopParams(NamedTuple):
    """How many rounds to grow, and what to watch meanwhile."""

    n_rounds: int  # with those of a warm start
    records_scores: bool = False
    scorer: Scorer | None = None  # by default, a score is minus the loss
    stopping: StoppingParams | None = None  # it follows the last dataset
    monitor: Callable[[int, BoostingFit], bool] | None = None  # after each round; True stops
    verbose: bool = False


def boost(
    rounds: Rounds, earlier: BoostingFit, params: LoopParams, finish_tree: Callable[[Tree], Tree]
) -> BoostingFit:
    """Add rounds to the `earlier` ones, whose trees are already in the datasets' raw scores.

    `finish_tree` gives the form in which a new tree is kept.
    """
    trees, history = list(earlier.trees), [list(scores) for scores in earlier.scores]
    numbers = range(len(trees) // rounds.n_trees, params.n_rounds)
    stopping = None
    if params.records_scores:
        for dataset_history, score in zip(history, rounds.scores(params.scorer), strict=False):
            comparable = _resume(dataset_history, numbers.start, score)
        if params.stopping:
            stopping = EarlyStopping(params.stopping, comparable, numbers.start)
    with _progress_bar(params, len(numbers), rounds.devices) as bar:
        for number, new_trees, scores in _grow(rounds, numbers, params):
            trees += map(finish_tree, new_trees)
            for dataset_history, score in zip(history, scores, strict=False):
                dataset_history.append(score)
            if bar is not None:
                bar.set_postfix_str(_describe(scores, params.scorer is None), refresh=False)
                bar.update()
            has_stalled = stopping is not None and stopping.add(scores[-1])
            is_stopped = params.monitor and params.monitor(number, BoostingFit(trees, history))
            if has_stalled or is_stopped:
                break
    if stopping is None or params.stopping is None:
        return BoostingFit(trees, history)
    best = stopping.best_round()
    if params.stopping.keep_best:
        trees, history = trees[: best * rounds.n_trees], [scores[: best + 1] for scores in history]
    return BoostingFit(trees, history, best)


def _grow(
    rounds: Rounds, numbers: range, params: LoopParams
) -> Iterator[tuple[int, list[Tree], list[float]]]:
    """Each round's number, trees and scores. A device may be some rounds ahead of the reader."""
    needs_each_round = params.scorer is not None or params.monitor is not None
    size, n_trees = 1 if needs_each_round else rounds.rounds_per_call, rounds.n_trees
    for start in range(0, len(numbers), size):
        batch = numbers[start : start + size]
        trees, losses = rounds.grow_rounds(batch, params.records_scores and params.scorer is None)
        for index, number in enumerate(batch):
            scores = list[float]()
            if params.records_scores:
                scores = (
                    rounds.scores(params.scorer) if params.scorer else (-losses[index]).tolist()
                )
            yield number, trees[index * n_trees : (index + 1) * n_trees], scores


def _resume(history: list[float], n_rounds: int, score: float) -> list[float]:
    """Give `history` an entry for each round so far. Return its last run that `score` continues."""
    if len(history) <= n_rounds:
        history += [math.nan] * (n_rounds - len(history)) + [score]
    if not math.isclose(history[-1], score, rel_tol=1e-9):  # other data, or another scorer
        return [score]
    gaps = [index for index, earlier in enumerate(history) if math.isnan(earlier)]
    return history[max(gaps, default=-1) + 1 :]


def _progress_bar(params: LoopParams, n_rounds: int, devices: str) -> Any:
    if not params.verbose:
        return contextlib.nullcontext()
    from tqdm.auto import tqdm

    return tqdm(total=n_rounds, desc=f"Boosting on {devices}", unit="round")


def _describe(scores: list[float], is_loss: bool) -> str:
    if not scores:
        return ""
    name, value = ("loss", -scores[-1]) if is_loss else ("score", scores[-1])
    return f"{'validation' if len(scores) > 1 else 'training'} {name} {value:.5g}"
