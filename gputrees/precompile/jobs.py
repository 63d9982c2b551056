"""Small jobs that between them reach every kernel, with each type of argument that it takes."""

import itertools
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.inspection import partial_dependence

import gputrees
from gputrees.kernels.layout.arrays import Array, Float64Array

Job = Callable[[], None]

_ROWS, _FEATURES = 2000, 6
_LARGE_SHAPE = (210_000, 120)  # of bins that no cache holds, with twice the rows if they are bytes


class _Table(NamedTuple):
    """What the kernels' types depend on in a table."""

    kind: str  # "numbers", "categories" or "sparse"
    max_bins: int = 255

    def parameters(self, device: str) -> dict[str, Any]:
        """Those of an estimator that suit the table."""
        categorical = [1] if self.kind == "categories" else None
        return {
            "max_bins": self.max_bins,
            "categorical_features": categorical,
            "device": device,
            "random_state": 0,
        }

    def make(
        self, n_rows: int = _ROWS, n_features: int = _FEATURES, dtype: type = np.float64
    ) -> tuple[Array, Float64Array]:
        """Columns of many values, of few values and of mostly zeros, and a positive target."""
        rng = np.random.default_rng(0)
        X: Array = np.zeros((n_rows, 200 if self.kind == "sparse" else n_features), dtype)
        X[:, 0], X[:, 1:4] = rng.random(n_rows), rng.integers([40, 2, 2], size=(n_rows, 3))
        X[np.arange(n_rows), rng.integers(4, X.shape[1], size=n_rows)] = 1
        y = 1 + X[:, 0] + X[:, 1] % 3 + rng.random(n_rows)
        return sparse.csr_array(X) if self.kind == "sparse" else X, y


_TABLES = [
    _Table(*each) for each in itertools.product(("numbers", "categories", "sparse"), (255, 1000))
]


def jobs_for(device: str, groups: Iterable[str]) -> list[Job]:
    """The longest come first, so that the processes end together."""
    output_counts = (1, 2) if device == "cuda" else (1,)  # one CPU kernel serves any number
    kinds_of_tree = itertools.product(_TABLES, (False, True), output_counts)
    jobs: dict[str, list[Any]] = {
        "forests": [*(partial(_grow_trees, *kind) for kind in kinds_of_tree), _finish_trees],
        "boosters": [*(partial(_boost, table) for table in _TABLES), _boost_other_losses],
        "prediction": [_predict],
    }
    return [partial(job, device=device) for group in reversed(list(groups)) for job in jobs[group]]


def _grow_trees(table: _Table, is_general: bool, n_outputs: int, device: str) -> None:
    """Depth first and level by level; CUDA also has a search for each criterion."""
    options = table.parameters(device) | {"n_jobs": 1, "max_depth": 6}

    def fit(model: Any, X: Array, y: Array, for_classes: bool = False) -> None:
        y = y.astype(int) if for_classes else y
        model.set_params(**options).fit(X, y if n_outputs == 1 else np.c_[y, y])

    regressor = partial(
        gputrees.DecisionTreeRegressor, criterion="poisson" if is_general else "squared_error"
    )
    for dtype in (np.float32, np.float64):
        fit(regressor(), *table.make(dtype=dtype))
    fit(regressor(max_leaf_nodes=8), *table.make())
    if device == "cpu" and table.kind != "sparse":
        n_rows = _LARGE_SHAPE[0] * (2 if table.max_bins <= 255 else 1)
        fit(regressor(max_features=2), *table.make(n_rows, _LARGE_SHAPE[1], np.float32))
    if device == "cuda":
        X, y = table.make()
        for splitter in ("best", "random"):
            fit(regressor(splitter=splitter), X, y)
            for criterion in ("gini", "entropy"):
                classifier = gputrees.DecisionTreeClassifier(criterion=criterion, splitter=splitter)
                fit(classifier, X, y, for_classes=True)
                fit(classifier, X, y > 3, for_classes=True)


def _finish_trees(device: str) -> None:
    """What is done to trees once they have grown."""
    table = _Table("categories")
    (X, y), options = table.make(), table.parameters(device)
    forest = gputrees.RandomForestRegressor(30, max_depth=4, **options)
    clone(forest).set_params(oob_score=True, ccp_alpha=1e-3).fit(X, y)
    clone(forest).set_params(monotonic_cst=[1] + [0] * (_FEATURES - 1)).fit(X, y)
    gputrees.C45Classifier(**options).fit(X, y > 3)
    gputrees.IsolationForest(n_estimators=3, device=device).fit(X)


def _boost(table: _Table, device: str) -> None:
    booster = gputrees.HistGradientBoostingRegressor(max_iter=2, **table.parameters(device))
    for dtype in (np.float32, np.float64):
        X, y = table.make(dtype=dtype)
        booster.set_params(subsample=1.0, early_stopping=False).fit(X, y)
        booster.set_params(subsample=0.5, early_stopping=True).fit(X, y)


def _boost_other_losses(device: str) -> None:
    table = _Table("numbers")
    X, y = table.make()
    options: dict[str, Any] = table.parameters(device) | {"max_iter": 2}
    gputrees.HistGradientBoostingRegressor(**options).fit(*table.make(n_features=400))
    for labels in (y > 3, y.astype(int), (y * 20).astype(int)):
        gputrees.HistGradientBoostingClassifier(**options).fit(X, labels)
    multi_output = gputrees.HistGradientBoostingRegressor(
        multi_strategy="multi_output_tree", **options
    )
    multi_output.fit(X, y[:, None] * np.arange(30))
    gputrees.HistGradientBoostingRegressor("poisson", **options).fit(X, y, offset=X[:, 0])
    gputrees.GradientBoostingClassifier(n_estimators=2, device=device).fit(X, y > 3)
    gputrees.HistGradientBoostingRegressor("absolute_error", **options).fit(X, y)
    ranker = gputrees.HistGradientBoostingRanker(**options)
    queries = np.arange(len(y)) // 10
    ranker.fit(X, y.astype(int), qid=queries).score(X, y.astype(int), qid=queries)
    gputrees.GradientBoostingRegressor(loss="huber", n_estimators=2, device=device).fit(X, y)


def _predict(device: str) -> None:
    """With deep trees and shallow ones, for a row and for enough to repay the faster ways."""
    for kind in ("numbers", "categories", "sparse"):
        table = _Table(kind)
        (X, y), options = table.make(), table.parameters(device)
        forest = gputrees.RandomForestRegressor(30, keep_targets=True, **options).fit(X, y)
        booster = gputrees.HistGradientBoostingClassifier(max_iter=30, **options).fit(X, y > 3)
        for fitted, targets in ((forest, y), (booster, y > 3)):
            with tempfile.TemporaryDirectory() as folder:
                fitted.save(Path(folder, "model"))
                model = gputrees.load(Path(folder, "model"))
            for dtype in (np.float32, np.float64):
                many = table.make(20 * _ROWS, dtype=dtype)[0]
                for rows in (many[:1], many[:30], many[:200], many):
                    model.predict(rows)
                    model.apply(rows)
                gputrees.explain.shap_values(model, many[:20])
                gputrees.explain.shap_values(model, many[:20], background=many[:20])
                gputrees.explain.permutation_importance(model, X.astype(dtype), targets)
            gputrees.explain.shap_interaction_values(model, X[:2])
            gputrees.explain.describe(model, X, targets)
        forest.decision_path(X[:20])
        forest.predict_quantiles(X[:20], [0.5])
        booster.predict_proba(X)
    X, y = _Table("numbers").make()
    stumps = gputrees.RandomForestRegressor(30, max_depth=1, keep_targets=True, device=device)
    stumps.fit(X, y).predict_quantiles(X, [0.5])  # large leaves are searched, not pooled
    partial_dependence(stumps, X, [0], method="recursion")
