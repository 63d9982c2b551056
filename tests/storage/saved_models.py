"""The models in `fixtures`, and what they must still do when a later version opens them.

`write_fixtures` is run once for each format, by a version that writes it.
"""

import datetime
import decimal
import importlib
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import gputrees

FIXTURES = Path(__file__).parent / "fixtures"
N = np.arange(48)
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(N * 11 % 17, "D")
FRAME = pd.DataFrame(
    {
        "number": np.where(N % 9, N * 7 % 23 / 3, np.nan),
        "text": np.array(["red", "green", "blue", None], object)[N * 5 % 7 % 4],
        "code": pd.Categorical(N % 5 * 10),
        "flag": pd.Categorical(N % 3 == 0),
        "band": pd.cut(N * 13 % 29, 3),
        "date": DAYS,
        "instant": DAYS.tz_localize("Asia/Tokyo"),
        "duration": pd.to_timedelta(N % 6, "h"),
        "huge": 2**60 + N * 3 % 11,
        "day": pd.Categorical(DAYS[N % 3]),
        "zoned day": pd.Categorical(DAYS[N // 2 % 3].tz_localize("Asia/Tokyo")),
        "wait": pd.Categorical(pd.to_timedelta(N // 3 % 3, "m")),
        "time": pd.Categorical([datetime.time(n // 4 % 3) for n in N]),
        "price": pd.Categorical([decimal.Decimal(int(n) // 5 % 3) / 10 for n in N]),
        "bytes": [bytes([n // 6 % 2]) for n in N],
    }
)
MIXED = FRAME[["number", "text", "date"]]
MATRIX = np.c_[N * 7 % 23 / 3, N % 4, N * 5 % 13]
Y = 1 + N * 19 % 31 / 4 + N % 4
LABELS = np.array(["low", "middle", "high"])[N * 19 % 31 % 3]
WEIGHTS = 1 + N % 3 / 2


def squared_error(y, raw):
    return raw - y, np.ones_like(raw)


def _imported(library, name, y, fit=None, **parameters):
    def make(X):
        source = getattr(importlib.import_module(library), name)(**parameters)
        return gputrees.import_model(source.fit(X, y, **fit or {}))

    return make


def _fit(name, y, weights=None, **parameters):
    def make(X):
        parameters.setdefault("random_state", 0)
        return getattr(gputrees, name)(**parameters).fit(X, y, weights)

    return make


_FOREST = {"n_estimators": 2, "max_depth": 2}
_CLASSIC = {"n_estimators": 2, "max_depth": 2}
_HIST = {"max_iter": 2, "max_depth": 2, "min_samples_leaf": 3}
_LIGHTGBM = {**_FOREST, "min_child_samples": 3, "min_data_per_group": 3, "verbose": -1}
_INIT = gputrees.DecisionTreeRegressor(max_depth=1, random_state=0)

# The rows of each model, and how it was made from them.
MODELS = {
    "every-column": (FRAME, _fit("DecisionTreeRegressor", Y, max_features=1)),
    "two-outputs": (MIXED, _fit("DecisionTreeClassifier", np.c_[N % 2, N % 3], max_depth=2)),
    "medians": (MATRIX, _fit("DecisionTreeRegressor", Y, criterion="absolute_error", max_depth=2)),
    "id3": (MIXED, _fit("ID3Classifier", FRAME.text.fillna("none"), max_depth=2)),
    "c45": (MIXED, _fit("C45Classifier", LABELS, WEIGHTS, max_depth=2)),
    "out-of-bag": (
        MIXED,
        _fit("RandomForestClassifier", LABELS, WEIGHTS, **_FOREST, oob_score=True),
    ),
    "quantiles": (
        MIXED,
        _fit("RandomForestRegressor", Y, **_FOREST, keep_targets=True, criterion="poisson"),
    ),
    "votes": (MATRIX, _fit("ExtraTreesClassifier", LABELS, **_FOREST, voting="hard")),
    "monotonic": (MATRIX, _fit("ExtraTreesRegressor", Y, **_FOREST, monotonic_cst=[1, 0, 0])),
    "softmax": (
        MIXED,
        _fit("HistGradientBoostingClassifier", LABELS, **_HIST, early_stopping=True),
    ),
    "gamma": (MIXED, _fit("HistGradientBoostingRegressor", Y, **_HIST, loss="gamma")),
    "custom-loss": (MATRIX, _fit("HistGradientBoostingRegressor", Y, **_HIST, loss=squared_error)),
    "exponential": (
        MIXED,
        _fit("GradientBoostingClassifier", Y > 6, **_CLASSIC, loss="exponential"),
    ),
    "init": (MIXED, _fit("GradientBoostingRegressor", Y, **_CLASSIC, init=_INIT, loss="huber")),
    "sklearn-classifier": (
        MATRIX,
        _imported("sklearn.ensemble", "RandomForestClassifier", LABELS, **_FOREST),
    ),
    "sklearn-regressor": (
        MATRIX,
        _imported("sklearn.ensemble", "ExtraTreesRegressor", Y, **_FOREST),
    ),
    "xgboost": (MATRIX, _imported("xgboost", "XGBClassifier", Y > 6, **_FOREST)),
    "lightgbm": (
        MATRIX,
        _imported("lightgbm", "LGBMRegressor", Y, {"categorical_feature": [1]}, **_LIGHTGBM),
    ),
}
_ATTRIBUTES = (
    "feature_importances_",
    "oob_score_",
    "oob_decision_function_",
    "train_score_",
    "validation_score_",
    "n_iter_",
    "estimators_samples_",
)
_NODE_COLUMNS = ("parent", "n_rows", "weight", "gain", "impurity")


def results_of(model, X):
    """What a model gives through its public interface, as plain lists."""
    results = {name: getattr(model, name) for name in _ATTRIBUTES if hasattr(model, name)}
    for method in ("predict", "predict_proba", "apply"):
        if hasattr(model, method):
            found = getattr(model, method)(X)
            results[method] = np.hstack(found) if isinstance(found, list) else found
    if getattr(model, "keep_targets", False):
        results["quantiles"] = model.predict_quantiles(X, 0.3)
    if getattr(model, "init", None) is None:
        table = gputrees.explain.node_table(model)
        results |= {name: table[name] for name in _NODE_COLUMNS if name in table}
    return {name: np.asarray(value).tolist() for name, value in results.items()}


def write_fixtures(version):
    """A file of each model, and one pickle of them all with their results."""
    folder, saved = FIXTURES / f"format-{version}", {}
    folder.mkdir(exist_ok=True)
    for name, (X, make) in MODELS.items():
        model = make(X)
        model.save(folder / f"{name}.gputrees")
        saved[name] = model, results_of(model, X)
    saved["reopened"] = gputrees.load(folder / "custom-loss.gputrees"), saved["custom-loss"][1]
    saved["unfitted"] = gputrees.GradientBoostingRegressor(init=_INIT, max_depth=5), {}
    (folder / "models.pickle").write_bytes(pickle.dumps(saved, protocol=4))
