"""What `describe` looks at: a model of ours, perhaps inside a pipeline or under calibration."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from gputrees.data.targets import index_among
from gputrees.estimators.inspection import Inspector, fitted_model
from gputrees.estimators.wrappers import Unwrapped, calibrated_folds, unwrap
from gputrees.kernels.layout.arrays import Array, Float64Array
from gputrees.model.fitted import FittedModel


class DescribedModel(NamedTuple):
    """A model, and the rows as it takes them."""

    inspector: Inspector
    X: Any
    importances: Float64Array | None  # None if the splits give none
    notes: list[str]  # sentences on what surrounds the trees


def unwrap_for_description(model: Any, X: Any, offset: Any, qid: Any) -> DescribedModel:
    """Apply any steps of a pipeline, and name the columns as they do."""
    outer = unwrap(model)
    X, folds = None if X is None else outer.transform(X), calibrated_folds(outer.final)
    inner = [unwrap(fold.estimator) for fold in folds] or [Unwrapped([], outer.final)]
    members = [Unwrapped([*outer.steps, *member.steps], member.final) for member in inner]
    first, notes = members[0], []
    inspector = Inspector(first.final, offset, qid)
    if folds:
        if offset is not None:
            raise TypeError("A calibrated model takes no offset.")
        inspector = CalibratedInspector(outer.final, inner[0])
        notes.append(f"Its probabilities are calibrated, by the {outer.final.method} method.")
    if len(folds) > 1:
        notes.append(f"It averages {len(folds)} models, and the size above is that of the first.")
    if first.steps:
        names = ", ".join(repr(name) for name, _ in first.steps)
        notes.append(f"Columns and thresholds are as the pipeline leaves them, after {names}.")
    inspector.model = replace(inspector.model, names=_named(first).names)
    importances = None if inspector.model.scores_anomalies else _mean_importances(members)
    return DescribedModel(inspector, X, importances, notes)


def _named(member: Unwrapped) -> FittedModel:
    """Steps usually hand on an array, but know what its columns are."""
    model, names = fitted_model(member.final), None
    if model.names or not member.steps:
        return model
    for _, step in member.steps:
        given = None if hasattr(step, "feature_names_in_") else names
        try:
            names = list(step.get_feature_names_out(given))
        except AttributeError:  # it, or a step inside it, does not name its columns
            names = None
    return replace(model, names=names)


def _mean_importances(members: list[Unwrapped]) -> Float64Array:
    """Of the first one's columns. Another may have other columns, as after one-hot encoding."""
    names = _named(members[0]).feature_names
    total = members[0].final.feature_importances_.copy()
    for member in members[1:]:
        by_name = dict(
            zip(_named(member).feature_names, member.final.feature_importances_, strict=True)
        )
        total += [by_name.get(name, 0.0) for name in names]
    return total / len(members)


class CalibratedInspector(Inspector):
    """Its trees and values are the first fold's. Its raw scores are the final probabilities."""

    is_calibrated = True

    def __init__(self, calibrated: Any, first: Unwrapped) -> None:
        super().__init__(first.final)
        self._calibrated, self._first = calibrated, first
        self.model = replace(self.model, classes=[np.asarray(calibrated.classes_)])

    def values_of(self, X: Any) -> Array:
        """As the first fold's trees take them."""
        return super().values_of(self._first.transform(X))

    def targets_of(self, y: Any, n_rows: int) -> Float64Array:
        """Each label's index among all the classes, of which a fold may lack some."""
        targets = index_among(self.model.classes, y, n_rows)
        return targets if targets.max() >= 0 else super().targets_of(y, n_rows)  # which refuses

    def first_scores(self, X: Any, n_rows: int) -> Float64Array:
        """These are final."""
        return self._calibrated.predict_proba(X)

    def raw_scores(self, values: Array, first_scores: Float64Array) -> Float64Array:
        """The trees add nothing more."""
        return first_scores

    def staged_raw_scores(self, X: Any) -> Iterator[Float64Array]:
        """Only the whole model is calibrated, so there are none."""
        return iter(())

    def predictions(self, raw: Float64Array) -> Float64Array:
        """The raw scores themselves."""
        return raw

    def stand_in(
        self, values: Array, raw: Float64Array, targets: Float64Array
    ) -> tuple[Any, Array]:
        """As `Inspector.stand_in`."""
        stand_in = _KnownProbabilities()
        stand_in.classes_, stand_in.probabilities_ = self.model.classes[0], raw
        return stand_in, stand_in.classes_[targets[:, 0].astype(np.intp)]


class _KnownProbabilities(ClassifierMixin, BaseEstimator):
    classes_: Array
    probabilities_: Float64Array

    def predict_proba(self, X: Any) -> Float64Array:
        return self.probabilities_

    def predict(self, X: Any) -> Array:
        return self.classes_[self.probabilities_.argmax(axis=1)]
