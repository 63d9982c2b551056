"""What explanations, exports and plots may ask of an estimator. They use none of its privates."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.metrics import check_scoring

from gputrees.backend.selection import host_backend
from gputrees.data.arrays import to_host
from gputrees.data.dataset import Dataset
from gputrees.data.targets import offsets_of_rows
from gputrees.estimators.base import TreeEstimator, fitted
from gputrees.estimators.base_boosting import BaseBoosting
from gputrees.estimators.base_forest import BaseForest
from gputrees.estimators.base_tree import BaseTree
from gputrees.estimators.isolation_forest import IsolationForest
from gputrees.estimators.mixins import Classifier
from gputrees.estimators.ranker import HistGradientBoostingRanker
from gputrees.kernels.layout.arrays import Array, BoolArray, Float64Array, Int64Array
from gputrees.model.fitted import FittedModel
from gputrees.training.boosting.offsets import best_baseline


def fitted_model(estimator: TreeEstimator) -> FittedModel:
    """The estimator's model, in the same memory. Anything but a fitted one of ours is refused."""
    forest = fitted(estimator)._forest
    model = FittedModel(
        kind="tree" if isinstance(estimator, BaseTree) else "forest",
        forest=forest,
        schema=estimator._schema,
        names=estimator._names,
        classes=estimator._class_lists if isinstance(estimator, Classifier) else [],
        baseline=np.zeros(forest.n_columns),
        hard_vote=estimator._hard_vote,
        missing_value=getattr(estimator, "_missing_value", None),
    )
    if isinstance(estimator, IsolationForest):
        link_factor = -math.log(2) / estimator._usual_path_length
        return replace(model, link="exp", link_factor=link_factor, scores_anomalies=True)
    if not isinstance(estimator, BaseBoosting):
        return model
    (link, link_factor), init = estimator._objective.inverse_link, getattr(estimator, "init_", None)
    return replace(
        model,
        kind="booster",
        baseline=estimator._baseline,
        link=link,
        link_factor=link_factor,
        quantiles=estimator._objective.quantiles,
        has_multi_output_trees=estimator._objective.n_multi_output_trees > 0,
        needs_offset=estimator._needs_offset,
        init=None if isinstance(init, str) else init,
    )


class Inspector:
    """An estimator's `model`, and its own ways of reading rows and of predicting.

    *Values* are rows as the schema encodes them. *Targets* are [row, output], with a class as its
    index, or -1 if the model does not know it. *Raw scores* come before the link. Any
    `offset` and `qid` are those of the rows that it will be given.
    """

    is_calibrated = False

    def __init__(self, estimator: TreeEstimator, offset: Any = None, qid: Any = None) -> None:
        self.model, self.has_offset, self._qid = fitted_model(estimator), offset is not None, qid
        self.is_ranker = isinstance(estimator, HistGradientBoostingRanker)
        if self.has_offset and self.model.kind != "booster":
            raise TypeError(f"Only a booster takes an offset, not a {type(estimator).__name__}.")
        if qid is not None and not self.is_ranker:
            raise TypeError(f"Only a ranker takes qid, not a {type(estimator).__name__}.")
        self.estimator = estimator._offset_by(offset) if self.has_offset else estimator

    def values_of(self, X: Any) -> Array:
        """Where `X` is, and sparse if it is."""
        return self.estimator._read_values(X)

    def targets_of(self, y: Any, n_rows: int) -> Float64Array:
        """`y` as the model encodes it, on the host."""
        if self.model.scores_anomalies:
            raise TypeError(
                "An isolation forest has no targets, so this takes no y for it. To see which "
                "columns make rows unusual, use describe(model, X) or shap_values(model, X)."
            )
        return self.estimator._validation_targets(y, n_rows)

    def first_scores(self, X: Any, n_rows: int) -> Float64Array:
        """[row, output column]: the raw scores that the trees add to."""
        scores = self.model.baseline
        if self.model.kind == "booster":
            scores = self.estimator._plus_offsets(self.estimator._init_raw_scores(X), n_rows)
        return np.broadcast_to(scores, (n_rows, self.model.forest.n_columns))

    def scores_without_trees(self, targets: Float64Array, weights: Float64Array) -> Float64Array:
        """[row, output column]: the offsets, plus the constant that suits these rows best."""
        offsets = offsets_of_rows(self.estimator._offsets, len(targets))
        known = (targets >= 0).all(axis=1) if self.model.classes else slice(None)
        no_table: Any = None
        rows = Dataset(no_table, no_table, targets[known], (), weights[known], offsets[known])
        return offsets + best_baseline(self.estimator._objective, rows)

    def ndcg(self, targets: Float64Array, weights: Array) -> Callable[[Float64Array], float]:
        """What a ranker's `score` would give, as a function of the raw scores."""
        return self.estimator._ndcg(targets, weights, self._qid)

    def raw_scores(self, values: Array, first_scores: Float64Array) -> Float64Array:
        """The raw scores of encoded rows, as [row, output column] on the host."""
        sums = to_host(self.estimator._sum_leaves(values, self.model.forest))
        return sums / self.model.divisor + first_scores

    def leaves(self, values: Array) -> Int64Array:
        """The leaf of each [row, tree], on the host. Auxiliary nodes count, as in a `NodeTable`."""
        forest = self.model.forest
        with host_backend(self.estimator.n_jobs) as backend:
            return backend.find_leaves(forest.loaded_on(backend), backend.upload(values))

    def staged_raw_scores(self, X: Any) -> Iterator[Float64Array]:
        """The raw scores after each tree of a forest or round of a booster, on the host."""
        return map(to_host, self.estimator._staged_raw_scores(X))

    def predictions(self, raw: Float64Array) -> Float64Array:
        """[row, output column]: numbers, or the probabilities of the classes."""
        return self.estimator._predictions(raw)

    def score(
        self,
        scoring: Any,
        values: Array,
        raw: Float64Array,
        targets: Float64Array,
        weights: Float64Array | None,
    ) -> float:
        """A scorer's result for rows whose raw scores are known, without predicting them again."""
        if not (isinstance(scoring, str) or callable(scoring)):
            raise TypeError("scoring must be the name of one scorer, or a function.")
        if self.model.classes and targets.min() < 0:
            raise ValueError("y has classes that the model does not.")
        stand_in, y = self.stand_in(values, raw, targets)
        options = {} if weights is None else {"sample_weight": weights}
        return float(check_scoring(scoring=scoring)(stand_in, values, y, **options))

    def stand_in(
        self, values: Array, raw: Float64Array, targets: Float64Array
    ) -> tuple[Any, Array]:
        """What a scorer takes: an estimator that already has the raw scores of `values`, and y."""
        stand_in = self.estimator._with_cached_scores(values, np.ascontiguousarray(raw))
        return stand_in, self.estimator._decode_targets(targets)

    def are_training_rows(self, values: Array, targets: Float64Array) -> bool:
        """Whether these are the rows of the last fit, in the same order."""
        return self.estimator._has_seen(values, targets)

    def in_bag(self, values: Array, targets: Float64Array) -> BoolArray:
        """[tree, row]: whether each tree of a forest drew each of its training rows."""
        if not isinstance(self.estimator, BaseForest):
            raise TypeError("out_of_bag needs a forest that was fitted with a bootstrap.")
        is_encoded = getattr(self.estimator, "is_target_encoded_", None)
        if is_encoded is not None and is_encoded.any():
            names = list(map(self.model.name_of, np.flatnonzero(is_encoded).tolist()))
            raise ValueError(
                f"out_of_bag would flatter {names}, whose categories were ranked by the targets of "
                "all the training rows. Pass held-out rows."
            )
        return self.estimator._in_bag(values, targets)

    def validation_scores(self) -> Float64Array:
        """The score after each round of a booster that held rows out; higher is better."""
        _, validation = getattr(self.estimator, "_history", ([], []))
        return np.array(validation[1:], float)
