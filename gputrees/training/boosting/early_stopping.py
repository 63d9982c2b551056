"""When boosting stops, and which round was its best."""

import math
from typing import NamedTuple

import numpy as np

# Without noise a loss falls by the same fraction for ever, so what is left counts as at least this
# fraction of what was gained.
_LEAST_LEFT = 1e-3


class StoppingParams(NamedTuple):
    """When to stop early."""

    patience: int  # rounds without an improvement
    tol: float
    keep_best: bool
    tol_is_relative: bool  # for scores that have the unit of y
    zero_is_perfect: bool  # whether a score's size tells how much there is left to gain


class EarlyStopping:
    """Follows one dataset's score from round to round. Higher is better.

    NaN counts as the worst score. A correlation is NaN before the first round, for example.
    """

    def __init__(self, params: StoppingParams, scores: list[float], n_rounds: int) -> None:
        """`scores` are those of the last rounds of a model that has `n_rounds`."""
        self._params, self._scores = params, list(map(_nan_as_worst, scores))
        self._first_round = n_rounds + 1 - len(scores)  # how many the model had at the first score
        self._n_kept = n_rounds

    def add(self, score: float) -> bool:
        """Take the score after one more round. True if boosting should stop."""
        self._scores.append(_nan_as_worst(score))
        patience = self._params.patience
        if len(self._scores) <= patience:
            return False
        reference = self._scores[-patience - 1]
        return not max(self._scores[-patience:]) > reference + self._tolerance(reference)

    def least_rounds_left(self) -> int:
        """How many more scores `add` takes at least, until it returns True."""
        patience, n_scores = self._params.patience, len(self._scores)
        best_later, least = -math.inf, patience
        for index in reversed(range(max(n_scores - patience, 0), n_scores)):
            score = self._scores[index]
            if not best_later > score + self._tolerance(score):
                least = index + patience + 1 - n_scores
            best_later = max(best_later, score)
        return least

    def _tolerance(self, reference: float) -> float:
        """A relative one is a fraction of what was gained, or of what is left if that is less."""
        if not self._params.tol_is_relative:
            return self._params.tol
        if math.isinf(reference):
            return 0.0
        scale = abs(reference - next(filter(math.isfinite, self._scores)))
        if self._params.zero_is_perfect:
            scale = min(scale, max(abs(reference), _LEAST_LEFT * scale))
        return self._params.tol * scale

    def best_round(self) -> int:
        """The fewest rounds that gave the best score.

        A model has at least one round, and never goes back into those of an earlier fit.
        """
        if max(self._scores) == -math.inf:
            raise ValueError(
                "The score that early stopping follows is NaN or infinite in every round, so no "
                "round is the best. An AUC is NaN if the validation rows have only one class."
            )
        fewest = max(self._n_kept if self._params.keep_best else self._first_round, 1)
        return fewest + int(np.argmax(self._scores[fewest - self._first_round :]))


def _nan_as_worst(score: float) -> float:
    return -math.inf if math.isnan(score) else score
