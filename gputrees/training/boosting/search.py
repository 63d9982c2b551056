"""Choosing boosters for a table, by quick fits at high rates on some folds of its rows.

A *candidate* is a size of tree and a way to draw its splits. The search climbs to the best size,
and then tries the other ways. The best few candidates are to be fitted on all the rows, at lower
rates, and averaged: that is more accurate than the best alone, and forgives a wrong choice.
Nothing here reads a clock, so a seed gives the same choice on any machine.
"""

import math
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gputrees.data.arrays import to_host
from gputrees.data.dataset import Dataset
from gputrees.kernels.layout.arrays import Array, Float64Array, Int64Array
from gputrees.training.boosting.copies import find_originals

Params = dict[str, Any]  # of a `HistGradientBoosting*`

MIN_ROWS = 50  # with fewer, held-out rows tell nothing
_PARTS = 5  # a fold holds out one of them
_MOST_SEARCHED_ROWS = 50_000
# The rows that the folds should hold out between them, and the most folds. A table of many columns
# gives luck more chances, and so takes more.
_HELD_OUT, _HELD_OUT_IF_WIDE, _WIDE = (1000, 3), (2000, _PARTS), 20

_RATE_OF_SIZE = {2: 0.6, 5: 0.3, 12: 0.25, 32: 0.25, 80: 0.25, 200: 0.25}  # by number of leaves
_FIRST_SIZE, _LEAST_SAMPLED_SIZE, _ROWS_PER_LEAF = 12, 5, 10
_RANDOM_SPLITS = {"split_randomness": 40.0}
_PATIENCE = 15
_CLEAR_GAIN = 0.015  # of the loss, which larger trees must gain for yet larger ones to be tried
_CLOSE = 1.8  # over the root of the held-out rows: the fraction by which a chosen loss may trail
# Of the rate, from the search to the final fit. A further booster must leave room for the least.
_LEAST_SLOWDOWN, _MOST_SLOWDOWN, _MOST_AVERAGED = 2.0, 6.0, 4


class Fold(NamedTuple):
    """Rows to fit on and rows to validate on, each in rising order."""

    training: Int64Array
    validation: Int64Array


def draw_folds(data: Dataset, seed: int) -> list[Fold]:
    """A few folds of a small table, or one of a sample of a large one.

    Classes are in proportion, and the copies of a row stay together.
    """
    rows = np.arange(len(data.targets))
    rows = rows if data.weights is None else np.flatnonzero(to_host(data.weights))
    labels = np.zeros(len(data.targets), np.uint16)  # a regression is as one class
    if data.n_classes[0]:
        labels[:] = to_host(data.targets)[:, 0]
    rows = np.random.default_rng(seed).permutation(rows)
    rows = rows[labels[rows].argsort(kind="stable")]
    size, is_alone = _effective_size(labels[rows]), _is_alone(labels[rows])
    unique, rows = rows[is_alone], rows[~is_alone]
    rows = rows[np.arange(0, len(rows), max(size / _MOST_SEARCHED_ROWS, 1)).astype(np.intp)]
    parts = np.arange(len(rows)) % _PARTS
    if len(rows) and (originals := find_originals(data, rows)) is not None:
        firsts, groups = np.unique(originals, return_inverse=True)
        size, is_alone = _effective_size(labels[rows[firsts]]), _is_alone(labels[rows[firsts]])
        parts = np.where(is_alone, -1, ((~is_alone).cumsum() - 1) % _PARTS)[groups]
    # With many classes, a fold takes longer and each of its rows tells more.
    takes_more = data.values.shape[1] >= _WIDE and data.n_classes[0] <= 2
    wanted, most_folds = _HELD_OUT_IF_WIDE if takes_more else _HELD_OUT
    n_folds = min(math.ceil(wanted * _PARTS / size), most_folds, parts.max(initial=-1) + 1)
    return [
        Fold(np.sort(np.append(rows[parts != part], unique)), np.sort(rows[parts == part]))
        for part in range(n_folds)
    ]


def _effective_size(labels: Array) -> int:
    """Where one class is most of the rows, it is the others that tell candidates apart."""
    return min(_PARTS * (len(labels) - np.bincount(labels).max()) or len(labels), len(labels))


def _is_alone(labels: Array) -> Array:
    """Whether each row is the only one of its class, which could not be learned without it."""
    return np.bincount(labels)[labels] == 1


class FoldResult(NamedTuple):
    """Of one fit on one fold."""

    curve: Float64Array  # the validation loss before and after each round
    importances: Float64Array  # [feature]


class Trial(NamedTuple):
    """How a candidate did on the folds."""

    params: Params
    n_rounds: int  # that gave the least loss
    loss: float
    first_loss: float  # before any round
    importances: Float64Array

    @classmethod
    def of(cls, params: Params, results: list[FoldResult]) -> "Trial":
        """The mean of its results."""
        curves, importances = zip(*results, strict=True)
        # Past the point where most folds stopped, their overfitting would go unseen.
        length = statistics.median_high(map(len, curves))
        rounds = np.arange(length)
        mean = np.mean([curve[np.minimum(rounds, len(curve) - 1)] for curve in curves], axis=0)
        n_rounds = int(np.nan_to_num(mean[1:], nan=np.inf).argmin()) + 1
        return cls(
            params, n_rounds, float(mean[n_rounds]), float(mean[0]), np.mean(importances, axis=0)
        )


class ParameterSearch(NamedTuple):
    """What a search needs to know of a table and its loss."""

    validate: Callable[[Params], list[FoldResult]]
    strategies: list[Params]  # of which all the boosters that are averaged must have the same
    n_searched_rows: int  # that a fold trains on
    n_held_out_rows: int  # by all the folds
    n_rows: int
    n_features: int
    n_columns: int  # of the raw scores
    is_classification: bool
    may_constrain: bool  # whether `interaction_cst` is the search's to set
    zero_is_perfect: bool  # whether the size of a loss tells how much there is left to gain

    def run(self) -> list[Trial]:
        """Every trial, with the best first."""
        firsts = [self._try(_FIRST_SIZE, option | _RANDOM_SPLITS) for option in self.strategies]
        strategy, first = min(
            zip(self.strategies, firsts, strict=True), key=lambda pair: pair[1].loss
        )
        by_size = self._climb(first, strategy | _RANDOM_SPLITS)
        best_size = min(by_size, key=lambda size: by_size[size].loss)
        samplings: list[Params] = [
            _RANDOM_SPLITS | {"max_features": _rounded(min(self.n_features**-0.5, 0.5))},
            {"colsample_bytree": _rounded(min(max(2 / self.n_features, 0.3), 1)), "subsample": 0.8},
        ]
        if self.may_constrain and (strong := _strong_features(by_size[best_size].importances)):
            # The others can then be used only in trees of their own, so they fit less noise.
            samplings.append(_RANDOM_SPLITS | {"interaction_cst": [strong]})
        others = [
            self._try(max(best_size, _LEAST_SAMPLED_SIZE), strategy | sampling)
            for sampling in samplings
        ]
        return sorted([*by_size.values(), *others], key=lambda trial: trial.loss)

    def _climb(self, first: Trial, others: Params) -> dict[int, Trial]:
        """By size: larger trees while they gain or, if the first of them do not, smaller ones."""
        most = self.n_searched_rows // _ROWS_PER_LEAF
        larger = [size for size in _RATE_OF_SIZE if _FIRST_SIZE < size <= most]
        smaller = [size for size in reversed(_RATE_OF_SIZE) if size < _FIRST_SIZE]
        by_size, best = {_FIRST_SIZE: first}, first
        for sizes, needed in ((larger, _CLEAR_GAIN), (smaller, 0.0)):
            for size in sizes:
                by_size[size] = self._try(size, others)
                if not self._trails(best, by_size[size], needed):
                    break
                best = by_size[size]
            if best is not first:
                break
        return by_size

    def _try(self, size: int, others: Params) -> Trial:
        params = {"max_leaf_nodes": size, "learning_rate": _RATE_OF_SIZE[size], **others}
        limits = {"max_iter": self._trial_rounds(size), "n_iter_no_change": _PATIENCE}
        return Trial.of(params, self.validate(params | limits))

    def _trial_rounds(self, size: int) -> int:
        return self._round_budget(size) // 4

    def _trails(self, trial: Trial, other: Trial, margin: float) -> bool:
        scale = other.loss if self.zero_is_perfect else max(other.first_loss - other.loss, 0)
        return not trial.loss <= other.loss + margin * scale

    def _round_budget(self, size: int) -> int:
        """The most rounds of a whole model, which keeps its time in proportion to the table.

        A round takes time for each leaf, and for each row at each level. A wide table needs more
        rounds, as each of them improves the fit of fewer of its columns.
        """
        cost = (2.5 + size + self.n_rows * math.log2(size) / 1700) * self.n_columns**0.3
        allowance = (22_000 + 2.2 * self.n_rows) * min(max(self.n_features / 10, 1), 4) ** 0.5
        return round(min(max(allowance / cost, 450), 3000))

    def _final_size(self, trial: Trial) -> int:
        """Larger if the search saw only a sample, and more so if the trial was still gaining."""
        size, growth = trial.params["max_leaf_nodes"], self.n_rows / self.n_searched_rows
        exponent = 0.7 if trial.n_rounds > 0.95 * self._trial_rounds(size) else 0.3
        return round(size * max(growth * (_PARTS - 1) / _PARTS, 1) ** exponent)

    def choose(self, trials: list[Trial]) -> list[Params]:
        """The boosters to fit on all the rows and average, from the result of `run`."""
        # More rows, a lower rate and averaging each put off overfitting. A classifier overfits
        # sooner, by growing too sure.
        growth = self.n_rows / self.n_searched_rows
        stretch = (1.2 if self.is_classification else 1.6) * growth**0.25
        margin = _CLOSE / math.sqrt(self.n_held_out_rows)
        chosen, used = list[tuple[Trial, int]](), 0.0  # of the budget, at the rates of the search
        for trial in trials[:_MOST_AVERAGED]:
            size = self._final_size(trial)
            needed = stretch * trial.n_rounds / self._round_budget(size)
            is_too_slow = (used + needed) * _LEAST_SLOWDOWN > 1
            if chosen and (is_too_slow or self._trails(trial, trials[0], margin)):
                break
            chosen.append((trial, size))
            used += needed
        slowdown = min(1 / used, _MOST_SLOWDOWN)
        return [
            trial.params
            | {
                "max_leaf_nodes": size,
                "learning_rate": _rounded(_rate_at(size, trial.params) / max(slowdown, 1)),
                "max_iter": math.ceil(stretch * trial.n_rounds * slowdown),
            }
            for trial, size in chosen
        ]


def _rate_at(size: int, params: Params) -> float:
    """A larger tree fits more in one round, so it takes a lower rate."""
    return params["learning_rate"] * math.sqrt(params["max_leaf_nodes"] / size)


def _strong_features(importances: Float64Array) -> list[int]:
    """Those that gain clearly more than the weakest, if there are several of each kind."""
    floor = np.quantile(importances[importances > 0], 0.2) if importances.any() else 0.0
    strong = np.flatnonzero(importances > 2 * floor).tolist()
    return strong if 2 <= len(strong) <= 0.75 * np.count_nonzero(importances) else []


def _rounded(value: float) -> float:
    """To two digits, for people to read."""
    return float(f"{value:.2g}")
