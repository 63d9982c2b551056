"""Models that another library fitted. They predict, and can be explained, saved and exported."""

from typing import Any, NoReturn

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from gputrees.data.tables import as_table
from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.base_boosting import BoostedClassifier, BoostedRegressor
from gputrees.estimators.mixins import Classifier, Regressor
from gputrees.kernels.layout.arrays import Array


class Imported(TreeEstimator):
    def __init__(
        self, source: str, *, n_jobs: int | None = None, device: str | list[str] = "auto"
    ) -> None:
        self._store(locals())

    def fit(self, X: Any, y: Any) -> NoReturn:
        raise TypeError(f"An imported model cannot be fitted. Fit it in {self.source}.")

    def _read_values(self, X: Any, is_fitting: bool = False, lazily: bool = False) -> Array:
        return super()._read_values(
            X if type(X) is np.ndarray else self._as_stored(X), False, lazily
        )

    def _as_stored(self, X: Any) -> Any:
        if self.source == "XGBoost" and issparse(X):
            raise TypeError(
                "XGBoost takes the absent cells of a sparse table for missing, and gputrees for "
                "zero. Pass a dense table."
            )
        if self.source != "LightGBM" or not self._names:
            return X
        if isinstance(X, dict):
            return {_without_spaces(name): cell for name, cell in X.items()}
        frame = nw.from_native(X := as_table(X), eager_only=True, pass_through=True)
        return (
            X
            if frame is X
            else frame.rename({own: _without_spaces(own) for own in frame.columns}).to_native()
        )


def _without_spaces(name: Any) -> str:
    """As LightGBM stores a column's name."""
    return str(name).replace(" ", "_")


class ImportedForestClassifier(Imported, Classifier):
    pass


class ImportedForestRegressor(Imported, Regressor):
    pass


class ImportedBoostingClassifier(Imported, BoostedClassifier):
    pass


class ImportedBoostingRegressor(Imported, BoostedRegressor):
    pass
