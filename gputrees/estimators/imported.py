"""Models that another library fitted. They predict, and can be explained, saved and exported."""

from typing import Any, NoReturn

import narwhals.stable.v2 as nw
from scipy.sparse import issparse

from gputrees.data.tables import Table, as_table
from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.booster import BoostedClassifier, BoostedRegressor
from gputrees.estimators.responses import Classifier, Regressor


class Imported(TreeEstimator):
    def __init__(
        self, source: str, *, n_jobs: int | None = None, device: str | list[str] = "auto"
    ) -> None:
        self._store(locals())

    def fit(self, X: Any, y: Any) -> NoReturn:
        raise TypeError(f"An imported model cannot be fitted. Fit it in {self.source}.")

    def _read_table(self, X: Any, reset: bool) -> Table:
        if self.source == "XGBoost" and issparse(X):
            raise TypeError(
                "XGBoost takes the absent cells of a sparse table for missing, and gputrees for "
                "zero. Pass a dense table."
            )
        frame = nw.from_native(X := as_table(X), eager_only=True, pass_through=True)
        if self.source == "LightGBM" and frame is not X:  # it has stored the names this way
            X = frame.rename({name: str(name).replace(" ", "_") for name in frame.columns})
            X = X.to_native()
        return super()._read_table(X, reset)


class ImportedForestClassifier(Imported, Classifier):
    pass


class ImportedForestRegressor(Imported, Regressor):
    pass


class ImportedBoostingClassifier(Imported, BoostedClassifier):
    pass


class ImportedBoostingRegressor(Imported, BoostedRegressor):
    pass
