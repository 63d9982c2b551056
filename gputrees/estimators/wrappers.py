"""Finding one of our estimators inside scikit-learn's pipelines, searches and calibration."""

from typing import Any, NamedTuple

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted


class Unwrapped(NamedTuple):
    """A model as the steps that change its input, and the estimator that then predicts."""

    steps: list[tuple[str, Any]]  # each transformer with its name in the pipeline
    final: Any

    def transform(self, X: Any) -> Any:
        """`X` as the final estimator gets it."""
        for _, step in self.steps:
            X = step.transform(X)
        return X


def unwrap(model: Any) -> Unwrapped:
    """Look inside pipelines, frozen estimators and finished searches, however they are nested."""
    if isinstance(model, FrozenEstimator):
        return unwrap(model.estimator)
    if hasattr(model, "best_estimator_"):
        return unwrap(model.best_estimator_)
    if not isinstance(model, Pipeline):
        return Unwrapped([], model)
    check_is_fitted(model)
    inner = unwrap(model[-1])
    return Unwrapped([*transforming_steps(model.steps[:-1]), *inner.steps], inner.final)


def transforming_steps(steps: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """Without those that are switched off, and the samplers that act only in `fit`."""
    return [
        (name, step.estimator if isinstance(step, FrozenEstimator) else step)
        for name, step in steps
        if step not in (None, "passthrough") and not hasattr(step, "fit_resample")
    ]


def calibrated_folds(model: Any) -> list[Any]:
    """The models that a `CalibratedClassifierCV` averages, each with its calibrators; or none."""
    from sklearn.calibration import CalibratedClassifierCV  # which imports much else

    if not isinstance(model, CalibratedClassifierCV):
        return []
    check_is_fitted(model)
    return model.calibrated_classifiers_
