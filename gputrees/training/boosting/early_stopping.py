"""Which rows are held out, when boosting stops, and which round was its best."""

import math
from numbers import Integral
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import train_test_split

from gputrees.data.arrays import to_host
from gputrees.data.dataset import Dataset
from gputrees.data.queries import Judgments
from gputrees.kernels.layout.arrays import Array, Int32Array

# scikit-learn's stratified split makes a Python object of each row, which can be the peak of a
# fit's memory. Up to this size it is used all the same, so that a seed holds out the same rows.
_MOST_LISTED_ROWS = 50_000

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


def hold_out(data: Dataset, size: float, seed: int) -> list[Int32Array]:
    """The training rows and the validation rows, each in order and with some of the weight."""
    if data.queries is not None:
        return _split_queries(Judgments.of(data), size, seed)
    parts = _split(data, np.arange(len(data.targets), dtype=np.int32), size, seed)
    weights = to_host(data.weights)
    if weights is not None and not all(weights[rows].any() for rows in parts):
        return _split(data, np.flatnonzero(weights).astype(np.int32), size, seed)
    return parts


def _split_queries(judged: Judgments, size: float, seed: int) -> list[Int32Array]:
    """Each query stays whole, and each part has its share of those with an order to learn."""
    has_order, rng = judged.has_order(), np.random.default_rng(seed)
    ordered, others = (rng.permutation(np.flatnonzero(own)) for own in (has_order, ~has_order))
    n_held = size if isinstance(size, Integral) else math.ceil(size * len(has_order))
    n_ordered = math.ceil(n_held * len(ordered) / len(has_order))
    if n_ordered >= len(ordered):
        raise ValueError(
            f"validation_fraction={size} would hold out all {len(ordered)} of the queries whose "
            "rows differ in relevance. Lower it, or set early_stopping=False."
        )
    is_held = np.isin(judged.queries, np.append(ordered[:n_ordered], others[: n_held - n_ordered]))
    return [np.flatnonzero(part).astype(np.int32) for part in (~is_held, is_held)]


def _split(data: Dataset, rows: Int32Array, size: float, seed: int) -> list[Int32Array]:
    """With the classes in proportion, if each part can have them all."""
    labels = None
    if data.n_classes[0]:
        labels = to_host(data.targets)[:, 0].astype(np.uint16)[rows]
        n_held = size if isinstance(size, Integral) else size * len(rows)
        counts = np.bincount(labels)
        if 1 in counts or min(n_held, len(rows) - n_held - 1) < len(counts):
            labels = None
    if labels is not None and len(rows) > _MOST_LISTED_ROWS:
        return _split_many(rows, labels, size, seed)
    parts = train_test_split(rows, test_size=size, stratify=labels, random_state=seed)
    return list(map(np.sort, parts))


def _split_many(rows: Int32Array, labels: Array, size: float, seed: int) -> list[Int32Array]:
    """Hold out evenly spaced rows of an order that is random within each class."""
    n_held = size if isinstance(size, Integral) else math.ceil(size * len(rows))
    # NumPy shuffles int64 twice as fast as int32.
    order = np.random.default_rng(seed).permutation(len(rows)).astype(np.int32)
    by_class = np.argsort(labels[order], kind="stable")
    is_held = np.zeros(len(rows), bool)
    is_held[order[by_class[(2 * np.arange(n_held) + 1) * len(rows) // (2 * n_held)]]] = True
    return [rows[~is_held], rows[is_held]]
