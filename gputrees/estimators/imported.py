"""Models that another library fitted. They predict, and can be explained, saved and exported."""

from typing import Any, NoReturn, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gputrees.data.names import record_rows, select_columns
from gputrees.data.tables import is_record, is_records, read_rows
from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.base_boosting import BaseBoosting
from gputrees.estimators.boosting_mixins import BoostedClassifier, BoostedRegressor
from gputrees.estimators.imported_rows import FLOATS, SourceRules
from gputrees.estimators.mixins import Classifier, Regressor
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.boosting import LOGISTIC, POISSON_LOSS, SOFTMAX, SQUARED
from gputrees.model.fitted import FittedModel
from gputrees.training.boosting.objectives import Objective

_LOSS_OF_LINK = {"identity": SQUARED, "exp": POISSON_LOSS, "logistic": LOGISTIC, "softmax": SOFTMAX}


class Imported(TreeEstimator):
    """It reads rows as the library `source` does."""

    _missing_value: float | None = None
    _unmatched_categories: list[list[Any]] | None = None

    def __init__(
        self, source: str, *, n_jobs: int | None = None, device: str | list[str] = "auto"
    ) -> None:
        self._store(locals())

    def fit(self, X: Any, y: Any) -> NoReturn:
        """Raises TypeError."""
        raise TypeError(f"An imported model cannot be fitted. Fit it in {self.source}.")

    def _read_values(self, X: Any, is_fitting: bool = False, lazily: bool = False) -> Array:
        if not hasattr(self, "_forest"):  # scikit-learn's own check is slow
            check_is_fitted(self)
        has_categories = self._schema.categories or self._unmatched_categories
        reads_floats_alike = not has_categories and self._missing_value is None
        if reads_floats_alike and type(X) is np.ndarray and X.dtype in FLOATS:
            return super()._read_values(X, lazily=lazily)
        rules = SourceRules(
            self.source, self._schema, self._names, self._missing_value, self._unmatched_categories
        )
        if is_record(X) or is_records(X):
            records = [rules.renamed_record(record) for record in ([X] if is_record(X) else X)]
            if reads_floats_alike:
                return super()._read_values(records)
            table = read_rows(record_rows(records, self._names), self._names or [])
            return rules.values_of_records(table)
        X = select_columns(rules.renamed_frame(X), self._names)
        return rules.values_of(X, self._read_table(X, reset=False))


class ImportedForestClassifier(Imported, Classifier):
    """A tree or a forest of scikit-learn's, from `import_model`."""


class ImportedForestRegressor(Imported, Regressor):
    """A tree or a forest of scikit-learn's, from `import_model`."""


class _ImportedBoosting(Imported, BaseBoosting):
    def _offset_by(self, offset: Any) -> Self:
        model = super()._offset_by(offset)
        if offset is not None and self.source == "XGBoost":  # base_margin replaces base_score
            model._baseline = np.zeros_like(self._baseline)
        return model


class ImportedBoostingClassifier(BoostedClassifier, _ImportedBoosting):
    """A boosted model from `import_model`."""


class ImportedBoostingRegressor(BoostedRegressor, _ImportedBoosting):
    """A boosted model from `import_model`."""


def wrap_model(
    model: FittedModel, source: str, unmatched_categories: list[list[Any]] | None
) -> Imported:
    """An estimator around `model`. It is the inverse of `inspection.fitted_model`."""
    estimator: Any
    if model.kind == "booster":
        estimator = (ImportedBoostingClassifier if model.classes else ImportedBoostingRegressor)(
            source
        )
        estimator.n_trees_per_iteration_ = size = model.forest.n_columns
        estimator._objective = Objective(_LOSS_OF_LINK[model.link], size)
        estimator._baseline = model.baseline
    else:
        estimator = (ImportedForestClassifier if model.classes else ImportedForestRegressor)(source)
    estimator._forest, estimator._schema, estimator._names = model.forest, model.schema, model.names
    estimator._missing_value = model.missing_value
    estimator._unmatched_categories = unmatched_categories
    estimator.n_features_in_, estimator.n_outputs_ = model.n_features, model.n_outputs
    is_categorical = np.isin(np.arange(model.n_features), list(model.schema.categories))
    estimator.is_categorical_ = is_categorical if is_categorical.any() else None
    if model.names:
        estimator.feature_names_in_ = np.array(model.names, object)
    if len(model.classes) > 1:
        estimator.classes_, estimator.n_classes_ = model.classes, np.array(model.forest.n_classes)
    elif model.classes:
        estimator.classes_, estimator.n_classes_ = model.classes[0], len(model.classes[0])
    return estimator
