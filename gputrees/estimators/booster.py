"""What every boosted estimator does: rounds, early stopping, and predictions from raw scores."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import check_scoring
from sklearn.model_selection import train_test_split
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from gputrees.backend import Backend, Job, run_job
from gputrees.data.arrays import beside, device_of, gpu_of, namespace_of, to_host
from gputrees.data.targets import read_weights
from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.responses import Classifier, Regressor, SingleOutput
from gputrees.kernels.boosting_layout import (
    EXPONENTIAL,
    GAMMA,
    HUBER,
    LOGISTIC,
    PINBALL,
    POISSON_LOSS,
    SOFTMAX,
    SQUARED,
)
from gputrees.kernels.layout import Array, Tree
from gputrees.model.forest import FACTS, Forest, join_trees
from gputrees.training.boosting import Part, Recipe, Rounds, add_trees, new_part
from gputrees.training.fitting import Data
from gputrees.training.objectives import Objective

_SECONDS_PER_CELL = 1.5e-9  # of a tree on one core, roughly; it only steers device="auto"
_MOST_SCORED_ROWS = 10_000


class Schedule(NamedTuple):
    """How many rounds to grow, and what to watch meanwhile."""

    n_rounds: int
    scoring: Any = "loss"
    scores_training: bool = False
    patience: int | None = None  # None for no early stopping
    monitor: Callable[[int], bool] | None = None


class Booster(TreeEstimator):
    _baseline: Array
    _objective: Objective
    _history: list[list[float]]  # of the training rows and any validation rows; higher is better

    def _new_objective(self, data: Data) -> Objective:
        raise NotImplementedError

    def _recipe(self, data: Data) -> Recipe:
        raise NotImplementedError

    def _begin(self, data: Data, is_warm: bool) -> None:
        objective = self._new_objective(data)
        if is_warm and objective.kind != self._objective.kind:
            raise ValueError("A warm start cannot change the loss.")
        self._objective, self.n_trees_per_iteration_ = objective, objective.n_trees
        if not is_warm:  # drawn as scikit-learn does, so the same rows are held out
            self._seed = int(check_random_state(self.random_state).randint(2**32 - 1, dtype="u8"))

    def _hold_out(self, data: Data, size: float) -> list[Array]:
        """The training and the validation rows, with the classes in proportion if possible."""
        rows, labels = np.arange(len(data.targets)), None
        if data.n_classes[0]:
            labels = to_host(data.targets)[:, 0].astype(np.intp)
            n_held = size if isinstance(size, int) else size * len(rows)
            counts = np.bincount(labels)
            if 1 in counts or min(n_held, len(rows) - n_held - 1) < len(counts):
                labels = None
        return list(
            map(
                np.sort,
                train_test_split(rows, test_size=size, stratify=labels, random_state=self._seed),
            )
        )

    def _boost(
        self, sets: list[Data], starts: list[Array] | None, schedule: Schedule, is_warm: bool
    ) -> None:
        """`sets` are the training and any validation rows; `starts`, raw scores from `init`."""
        data, kept = sets[0], self._forest if is_warm else None
        recipe = self._recipe(data)._replace(function_takes_gpu=gpu_of(data.values) is not None)
        first_round = len(kept) // self._objective.n_trees if kept else 0
        if schedule.n_rounds < first_round:
            raise ValueError(
                f"warm_start=True keeps {first_round} rounds, so it cannot fit {schedule.n_rounds}."
            )
        if not is_warm:
            self._baseline = self._objective.baseline(
                to_host(data.targets)[:, 0], to_host(data.weights)
            )
            self._baseline, self._history = self._baseline * (starts is None), [[], []]
        self._history = [list(scores) for scores in self._history]

        def train(backend: Backend) -> None:
            firsts = starts or [self._baseline[None]] * len(sets)
            parts = [
                new_part(backend, own, self._objective, start)
                for own, start in zip(sets, firsts, strict=True)
            ]
            trees = [kept.tree(number) for number in range(len(kept))] if kept else []
            for part in parts if kept else ():
                add_trees(backend, join_trees(trees), part)
            self.device_ = backend.name
            self._run(backend, Rounds(backend, recipe, data.n_levels, parts), trees, schedule)
            self._keep(trees)

        cells = (
            (schedule.n_rounds - first_round)
            * self._objective.n_trees
            * np.prod(data.values.shape, dtype=float)
        )
        run_job(
            Job(self.device, self.n_jobs, cells * _SECONDS_PER_CELL, gpu_of(data.values)), train
        )

    def _run(self, backend: Backend, rounds: Rounds, trees: list[Tree], schedule: Schedule) -> None:
        watched = rounds.parts if schedule.scores_training else []

        def note_scores() -> None:
            for index, part in enumerate(watched):
                by_loss = schedule.scoring == "loss"
                score = (
                    -rounds.loss(part)
                    if by_loss
                    else self._score(part, trees, schedule.scoring, index)
                )
                self._history[index].append(score)

        if not self._history[len(watched) - 1]:
            note_scores()
        numbers = range(len(trees) // self._objective.n_trees, schedule.n_rounds)
        with self._progress(numbers, backend) as bar:
            for number in numbers:
                trees += rounds.grow(number)
                note_scores()
                scores = self._history[len(watched) - 1]
                if bar is not None:
                    bar.set_postfix_str(
                        _describe(scores, len(watched), schedule.scoring), refresh=False
                    )
                    bar.update()
                if schedule.monitor:
                    self._keep(trees)
                if (schedule.monitor and schedule.monitor(number)) or self._has_stalled(
                    scores, schedule
                ):
                    break

    def _progress(self, numbers: range, backend: Backend) -> Any:
        if not self.verbose:
            return contextlib.nullcontext()
        from tqdm.auto import tqdm

        return tqdm(total=len(numbers), desc=f"Boosting on {backend.name}", unit="round")

    def _has_stalled(self, scores: list[float], schedule: Schedule) -> bool:
        patience = schedule.patience
        if patience is None or len(scores) <= patience:
            return False
        return not max(scores[-patience:]) > scores[-patience - 1] + self.tol

    def _score(self, part: Part, trees: list[Tree], scoring: Any, index: int) -> float:
        """The scorer gets encoded rows, and a stand-in that knows their raw scores already."""
        rows = slice(None, None, 1 if index else -(-len(part.scores.targets) // _MOST_SCORED_ROWS))
        X, raw, stand_in = (
            part.values[rows],
            to_host(part.scores.raw)[:, rows].T.copy(),
            copy.copy(self),
        )

        def raw_scores(given: Any) -> Array:
            if given is not X:
                raise ValueError(
                    "During early stopping, a scorer can predict only the X that it is given."
                )
            return raw

        stand_in._raw_scores, stand_in._forest = raw_scores, None  # type: ignore[method-assign,assignment]
        y, weights = to_host(part.scores.targets)[rows], to_host(part.scores.weights)[rows]
        y = self.classes_[y.astype(np.intp)] if isinstance(self, Classifier) else y
        options = {"sample_weight": weights} if len(weights) else {}
        return float(check_scoring(stand_in, scoring)(stand_in, X, y, **options))

    def _keep(self, trees: list[Tree]) -> None:
        facts, columns = np.zeros(len(trees), FACTS), (0,) * self._objective.n_trees
        facts["unit"] = 1.0
        self._forest = Forest(join_trees(trees), facts, self.n_features_in_, columns)

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the gain of all the splits. They sum to 1, or are all 0."""
        check_is_fitted(self)
        return self._forest.gain_shares()

    def _start_of(self, X: Any) -> Array:
        return self._baseline

    def _raw_scores(self, X: Any) -> Array:
        """[row, tree of a round], where `X` is."""
        check_is_fitted(self)
        return self._add_start(X, self._infer(X, self._forest.sum_leaves))

    def _add_start(self, X: Any, sums: Array) -> Array:
        with device_of(sums):
            return sums + namespace_of(sums).asarray(self._start_of(X))

    def _staged_raw_scores(self, X: Any) -> Iterator[Array]:
        values, size = self._read_values(X), self._objective.n_trees
        with device_of(values):
            sums = beside(np.zeros((values.shape[0], size)), values)
        start = self._add_start(X, sums)
        for first in range(0, len(self._forest), size):
            trees = self._forest.part(range(first, first + size))
            added = self._infer_values(values, trees.sum_leaves, size)
            with device_of(sums):
                sums = sums + added
                raw = sums + start
            yield raw

    def _mean_leaves(self, X: Any) -> Array:
        return self._predictions(self._raw_scores(X))

    def _predictions(self, raw: Array) -> Array:
        return self._objective.predictions(raw)

    def apply(self, X: Any) -> Array:
        """The number of each row's leaf, depth first, by round and, for classifiers, by tree."""
        leaves = self._leaves(X)
        return (
            leaves.reshape(len(leaves), -1, self._objective.n_trees)
            if isinstance(self, Classifier)
            else leaves
        )


def _describe(scores: list[float], n_watched: int, scoring: Any) -> str:
    if not n_watched:
        return ""
    name, value = ("loss", -scores[-1]) if scoring == "loss" else ("score", scores[-1])
    return f"{'validation' if n_watched > 1 else 'training'} {name} {value:.5g}"


def some_rows(data: Data, rows: Array) -> Data:
    def take(array: Array) -> Array:
        with device_of(array):
            return array[namespace_of(array).asarray(rows)]

    weights = None if data.weights is None else read_weights(take(data.weights), len(rows))
    return data._replace(values=take(data.values), targets=take(data.targets), weights=weights)


class BoostedClassifier(SingleOutput, Classifier, Booster):
    def _new_objective(self, data: Data) -> Objective:
        function = self.loss if callable(self.loss) else None
        if data.n_classes[0] <= 2:
            return Objective(
                EXPONENTIAL if self.loss == "exponential" else LOGISTIC, function=function
            )
        if self.loss == "exponential":
            raise ValueError(f"loss='exponential' takes two classes; y has {data.n_classes[0]}.")
        return Objective(SOFTMAX, data.n_classes[0], function=function)

    def _predictions(self, raw: Array) -> Array:
        probabilities = super()._predictions(raw)
        with device_of(raw):
            return probabilities if self.n_classes_ > 1 else namespace_of(raw).ones_like(raw)

    def decision_function(self, X: Any) -> Array:
        """The raw scores: of the second of two classes, or a column for each of more."""
        return _squeezed(self._raw_scores(X))

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """`decision_function(X)` after each round."""
        return map(_squeezed, self._staged_raw_scores(X))

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """`predict_proba(X)` after each round."""
        return map(self._predictions, self._staged_raw_scores(X))

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """`predict(X)` after each round."""
        return map(self._likeliest, self.staged_predict_proba(X))


def _squeezed(raw: Array) -> Array:
    return raw[:, 0] if raw.shape[1] == 1 else raw


class BoostedRegressor(SingleOutput, Regressor, Booster):
    def _objective_at(self, data: Data, quantile: float | None) -> Objective:
        if callable(self.loss):
            return Objective(SQUARED, function=self.loss)
        if self.loss == "quantile" and quantile is None:
            raise ValueError("loss='quantile' needs `quantile`.")
        if self.loss in ("poisson", "gamma"):
            targets = to_host(data.targets)
            if self.loss == "gamma" and targets.min() <= 0:
                raise ValueError("loss='gamma' requires strictly positive y.")
            if targets.min() < 0 or not targets.any():
                raise ValueError("loss='poisson' requires non-negative y and sum(y) > 0.")
        return {
            "squared_error": Objective(SQUARED),
            "absolute_error": Objective(PINBALL, factor=2.0),
            "quantile": Objective(PINBALL, quantile=quantile or 0.5),
            "huber": Objective(HUBER, quantile=quantile or 0.9),
            "poisson": Objective(POISSON_LOSS),
            "gamma": Objective(GAMMA),
        }[self.loss]

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """`predict(X)` after each round."""
        return (self._predictions(raw)[:, 0] for raw in self._staged_raw_scores(X))
