"""What every boosted estimator does: rounds, early stopping, and predictions from raw scores."""

import contextlib
import math
from collections.abc import Callable, Iterator
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import train_test_split
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from gputrees.backend.selection import DeviceRequest
from gputrees.data.arrays import (
    array_module,
    device_id,
    device_of,
    some_rows,
    to_device_of,
    to_host,
)
from gputrees.data.dataset import Dataset
from gputrees.data.targets import read_weights
from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.mixins import Classifier, Regressor, SingleOutput
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.boosting import (
    EXPONENTIAL,
    GAMMA,
    HUBER,
    LOGISTIC,
    POISSON_LOSS,
    QUANTILE,
    SOFTMAX,
    SQUARED,
)
from gputrees.kernels.layout.trees import Tree, join_trees
from gputrees.model.fitted import FittedModel
from gputrees.model.forest import TREE_INFO, Forest
from gputrees.training.boosting.local import ScoredDataset
from gputrees.training.boosting.objectives import Objective
from gputrees.training.boosting.precision import choose_precision
from gputrees.training.boosting.rounds import BoostingInputs, BoostingParams, Rounds
from gputrees.training.executor import executor_of

_SECONDS_PER_CELL = 1.5e-9  # of a tree on one core, roughly; it only steers device="auto"
_MOST_SCORED_ROWS = 10_000
_MOST_LISTED_ROWS = 50_000  # scikit-learn's split makes a Python object of each
_POISSON_DOMAIN = "loss='poisson' requires non-negative y and sum(y) > 0."


class StoppingParams(NamedTuple):
    """How many rounds to grow, and what to watch meanwhile."""

    n_rounds: int
    scoring: Any = "loss"
    scores_training: bool = False
    patience: int | None = None  # None for no early stopping
    tol: float = 0.0
    monitor: Callable[[int], bool] | None = None


class BaseBoosting(TreeEstimator):
    _baseline: Array
    _objective: Objective
    _history: list[list[float]]  # of the training rows and any validation rows; higher is better

    def _new_objective(self, data: Dataset) -> Objective:
        raise NotImplementedError

    def _boosting_params(self, data: Dataset) -> BoostingParams:
        raise NotImplementedError

    def _begin(self, data: Dataset, is_warm: bool) -> None:
        objective = self._new_objective(data)
        if is_warm and not objective.is_like(self._objective):
            raise ValueError("A warm start cannot change the loss.")
        self._objective, self.n_trees_per_iteration_ = objective, objective.n_trees
        if not is_warm:  # drawn as scikit-learn does, so the same rows are held out
            self._seed = int(check_random_state(self.random_state).randint(2**32 - 1, dtype="u8"))

    def _hold_out(self, data: Dataset, size: float) -> list[Array]:
        """The training and the validation rows. Each part has some of the weight."""
        parts = self._split_rows(data, np.arange(len(data.targets), dtype=np.int32), size)
        weights = to_host(data.weights)
        if weights is not None and not all(weights[rows].any() for rows in parts):
            return self._split_rows(data, np.flatnonzero(weights), size)
        return parts

    def _split_rows(self, data: Dataset, rows: Array, size: float) -> list[Array]:
        """With the classes in proportion, if possible."""
        labels = None
        if data.n_classes[0]:
            labels = to_host(data.targets)[rows, 0].astype(np.intp)
            n_held = size if isinstance(size, int) else size * len(rows)
            counts = np.bincount(labels)
            if 1 in counts or min(n_held, len(rows) - n_held - 1) < len(counts):
                labels = None
        if len(rows) > _MOST_LISTED_ROWS:
            return _split_many(rows, labels, size, self._seed)
        parts = train_test_split(rows, test_size=size, stratify=labels, random_state=self._seed)
        return list(map(np.sort, parts))

    def _boost(
        self,
        sets: list[Dataset],
        starts: list[Array] | None,
        schedule: StoppingParams,
        is_warm: bool,
    ) -> None:
        """`sets` are the training and any validation rows; `starts`, raw scores from `init`."""
        data, kept = sets[0], self._forest if is_warm else None
        boosting_params = self._boosting_params(data)
        boosting_params = boosting_params._replace(
            function_takes_gpu=device_id(data.values) is not None,
            precision=choose_precision(
                self._objective,
                boosting_params.gradient_only_splits,
                to_host(data.targets)[:, 0],
                to_host(data.weights),
            ),
        )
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
        history = self._history

        def train(rounds: Rounds) -> None:
            trees = [kept.tree(number) for number in range(len(kept))] if kept else []
            self.device_, self._history = rounds.devices, list(map(list, history))
            self._run(rounds, self._measures(rounds, len(sets), schedule), trees, schedule)
            self._keep(trees)

        cells = (
            (schedule.n_rounds - first_round)
            * self._objective.n_trees
            * np.prod(data.values.shape, dtype=float)
        )
        outset = BoostingInputs(
            boosting_params,
            sets,
            starts or [self._baseline[None]] * len(sets),
            kept.trees if kept else None,
        )
        executor_of(data.values).run_rounds(
            DeviceRequest(
                self.device, self.n_jobs, cells * _SECONDS_PER_CELL, device_id(data.values)
            ),
            outset,
            train,
        )

    def _run(
        self,
        rounds: Rounds,
        measures: list[Callable[[], float]],
        trees: list[Tree],
        schedule: StoppingParams,
    ) -> None:
        numbers = range(len(trees) // self._objective.n_trees, schedule.n_rounds)
        recent: list[float] = []
        for history, measure in zip(self._history, measures, strict=False):
            recent = _resume(history, numbers.start, measure())
        with self._progress(numbers) as bar:
            for number in numbers:
                trees += rounds.grow(number)
                for history, measure in zip(self._history, measures, strict=False):
                    history.append(measure())
                recent += self._history[len(measures) - 1][-1:]
                if bar is not None:
                    bar.set_postfix_str(
                        _describe(recent, len(measures), schedule.scoring), refresh=False
                    )
                    bar.update()
                if schedule.monitor:
                    self._keep(trees)
                    if schedule.monitor(number):
                        break
                if _has_stalled(recent, schedule):
                    break

    def _measures(
        self, rounds: Any, n_sets: int, schedule: StoppingParams
    ) -> list[Callable[[], float]]:
        """A function for each set of rows that is watched."""
        if not schedule.scores_training:
            return []
        if schedule.scoring == "loss":
            return [partial(lambda own: -rounds.loss(own), index) for index in range(n_sets)]
        rows = [self._scored_rows(rounds.parts[0]), slice(None)]
        return [
            partial(self._score, schedule.scoring, *own)
            for own in zip(rounds.parts, rows, strict=False)
        ]

    def _scored_rows(self, part: ScoredDataset) -> Any:
        """A sample of the training rows, with every class in it."""
        targets, weights = to_host(part.scores.targets), to_host(part.scores.weights)
        if len(targets) <= _MOST_SCORED_ROWS:
            return slice(None)
        rows = np.flatnonzero(weights) if len(weights) else np.arange(len(targets))
        rows = np.random.default_rng(self._seed).permutation(rows)
        firsts = np.unique(targets[rows], return_index=True)[1] if is_classifier(self) else [0]
        return np.union1d(rows[:_MOST_SCORED_ROWS], rows[firsts])

    def _progress(self, numbers: range) -> Any:
        if not self.verbose:
            return contextlib.nullcontext()
        from tqdm.auto import tqdm

        return tqdm(total=len(numbers), desc=f"Boosting on {self.device_}", unit="round")

    def _score(self, scoring: Any, part: ScoredDataset, rows: Any) -> float:
        """The scorer gets encoded rows, and a stand-in that knows their raw scores already."""
        with device_of(part.values):
            X = part.values[rows if isinstance(rows, slice) else to_device_of(rows, part.values)]
        stand_in = self._with_cached_scores(X, to_host(part.scores.raw)[:, rows].T.copy())
        y = self._decode_targets(to_host(part.scores.targets)[rows, None])
        weights = to_host(part.scores.weights)
        options = {"sample_weight": weights[rows]} if len(weights) else {}
        return float(check_scoring(stand_in, scoring)(stand_in, X, y, **options))

    def _keep(self, trees: list[Tree]) -> None:
        tree_info, columns = np.zeros(len(trees), TREE_INFO), (0,) * self._objective.n_trees
        tree_info["weight_scale"] = 1.0
        self._forest = Forest(join_trees(trees), tree_info, self.n_features_in_, columns)

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the gain of all the splits. They sum to 1, or are all 0."""
        forest = self._fitted_forest
        return forest.derived("gain shares", forest.gain_fractions).copy()

    def _fitted_model(self) -> FittedModel:
        check_is_fitted(self)
        link, factor = self._objective.inverse_link
        return FittedModel(self._forest, self._baseline, link=link, link_factor=factor)

    def _init_raw_scores(self, X: Any) -> Array:
        return self._baseline

    def _raw_from(self, sums: Array, n_trees: int, start: Array) -> Array:
        if type(sums) is np.ndarray:
            return np.add(sums, start, sums)
        with device_of(sums):
            return sums + to_device_of(start, sums)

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


def _split_many(rows: Array, labels: Array, size: float, seed: int) -> list[Array]:
    """Hold out evenly spaced rows of an order that is random within each class."""
    n_held = size if isinstance(size, Integral) else math.ceil(size * len(rows))
    if n_held >= len(rows):
        raise ValueError(f"validation_fraction={size} leaves none of the {len(rows):,} rows.")
    order = np.random.default_rng(seed).permutation(np.arange(len(rows), dtype=np.int32))
    if labels is not None:
        order = order[np.argsort(labels.astype(np.uint16)[order], kind="stable")]
    is_held = np.zeros(len(rows), bool)
    is_held[order[(2 * np.arange(n_held) + 1) * len(rows) // (2 * n_held)]] = True
    return [rows[~is_held], rows[is_held]]


def _resume(history: list[float], n_rounds: int, score: float) -> list[float]:
    """Give `history` an entry for each round so far. Return those comparable with `score`."""
    if len(history) <= n_rounds:
        history += [math.nan] * (n_rounds - len(history)) + [score]
    if not math.isclose(history[-1], score, rel_tol=1e-9):  # other data, or another scorer
        return [score]
    return [earlier for earlier in history if not math.isnan(earlier)]


def _has_stalled(scores: list[float], schedule: StoppingParams) -> bool:
    patience = schedule.patience
    if patience is None or len(scores) <= patience:
        return False
    return not max(scores[-patience:]) > scores[-patience - 1] + schedule.tol


def _describe(scores: list[float], n_watched: int, scoring: Any) -> str:
    if not n_watched:
        return ""
    name, value = ("loss", -scores[-1]) if scoring == "loss" else ("score", scores[-1])
    return f"{'validation' if n_watched > 1 else 'training'} {name} {value:.5g}"


def subset(data: Dataset, rows: Array) -> Dataset:
    values = executor_of(data.values).subset(rows)
    weights = (
        None if data.weights is None else read_weights(some_rows(data.weights, rows), len(rows))
    )
    return data._replace(
        values=values, targets=some_rows(data.targets[:, 0], rows)[:, None], weights=weights
    )


class BoostedClassifier(SingleOutput, Classifier, BaseBoosting):
    def _check_domain(self, targets: Array) -> None:
        if targets.min() < 0:
            raise ValueError("y_val has classes that y does not.")

    def _new_objective(self, data: Dataset) -> Objective:
        function = self.loss if callable(self.loss) else None
        if data.n_classes[0] <= 2:
            return Objective(
                EXPONENTIAL if self.loss == "exponential" else LOGISTIC, function=function
            )
        if self.loss == "exponential":
            raise ValueError(f"loss='exponential' takes two classes; y has {data.n_classes[0]}.")
        return Objective(SOFTMAX, data.n_classes[0], function=function)

    def _predictions(self, raw: Array) -> Array:
        if self.n_classes_ > 1:
            return self._objective.predictions(raw)
        with device_of(raw):
            return array_module(raw).ones_like(raw)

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
        return map(self._labels_from_proba, self.staged_predict_proba(X))


def _squeezed(raw: Array) -> Array:
    return raw[:, 0] if raw.shape[1] == 1 else raw


class BoostedRegressor(SingleOutput, Regressor, BaseBoosting):
    def _check_domain(self, targets: Array) -> None:
        if self.loss == "gamma" and to_host(targets).min() <= 0:
            raise ValueError("loss='gamma' requires strictly positive y.")
        if self.loss == "poisson" and to_host(targets).min() < 0:
            raise ValueError(_POISSON_DOMAIN)

    def _objective_at(self, data: Dataset, quantile: float | None) -> Objective:
        if callable(self.loss):
            return Objective(SQUARED, function=self.loss)
        if self.loss == "quantile" and quantile is None:
            raise ValueError("loss='quantile' needs `quantile`.")
        self._check_domain(data.targets)
        if self.loss == "poisson" and not to_host(data.targets).any():
            raise ValueError(_POISSON_DOMAIN)
        return {
            "squared_error": Objective(SQUARED),
            "absolute_error": Objective(QUANTILE, factor=2.0),
            "quantile": Objective(QUANTILE, quantile=quantile or 0.5),
            "huber": Objective(HUBER, quantile=quantile or 0.9),
            "poisson": Objective(POISSON_LOSS),
            "gamma": Objective(GAMMA),
        }[self.loss]

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """`predict(X)` after each round."""
        return (self._predictions(raw)[:, 0] for raw in self._staged_raw_scores(X))
