"""Each library's random forest, at equal settings."""

import importlib
import importlib.util
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import accuracy_score, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from benchmarks.boosters import build_booster
from benchmarks.cases import Case, Split, is_regression


class Contender(NamedTuple):
    module: str
    options: dict
    encodes: bool = False  # it gets a frame through an ordinal encoder, which is timed too

    @property
    def is_ours(self) -> bool:
        return self.module == "gputrees"

    def objection(self, data: Split, case: Case) -> str | None:
        """Why a run would not be a fair comparison, if it would not."""
        if importlib.util.find_spec(self.module.split(".")[0]) is None:
            return "not installed"
        if self.module == "sklearnex.ensemble" and not (self.encodes or _is_plain(data, case)):
            return "would run scikit-learn's code"
        if (
            self.module == "xgboost"
            and not case.rounds
            and (case.max_depth is None or case.max_depth > 16)
        ):
            return "compared to depth 16 only"
        return None

    def build(self, data: Split, case: Case, parameters: dict) -> Any:
        module = importlib.import_module(self.module)
        kind = "Regressor" if is_regression(data.y) else "Classifier"
        if case.rounds:
            return build_booster(module, data, case, parameters | self.options)
        if self.module in _OTHER_FORESTS:
            drawn = data.X.shape[1] if kind == "Regressor" else int(np.sqrt(data.X.shape[1]))
            return _OTHER_FORESTS[self.module](module, kind, data, drawn, parameters | self.options)
        options = (
            parameters | self.options | ({"criterion": case.criterion} if case.criterion else {})
        )
        if hasattr(data.X, "columns") and not self.encodes:
            options["categorical_features"] = "from_dtype"
        if case.single_tree:
            module = module if self.is_ours else importlib.import_module("sklearn.tree")
            tree = getattr(module, f"DecisionTree{kind}")()
            return tree.set_params(
                **{name: options[name] for name in options.keys() & tree.get_params()}
            )
        forest = getattr(module, f"RandomForest{kind}")(**options)
        return self._after_encoding(forest) if self.encodes else forest

    def _after_encoding(self, forest: Any) -> Any:
        encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
        labels = make_column_selector(dtype_exclude=["number", "bool"])
        steps = [make_column_transformer((encoder, labels), remainder="passthrough")]
        if self.module == "sklearnex.ensemble":
            steps.append(SimpleImputer())
        return make_pipeline(*steps, forest)

    def fell_back(self, model: Any) -> bool:
        """XGBoost moves to the CPU when it finds no GPU."""
        if self.module != "xgboost" or self.options.get("device") != "cuda":
            return False
        return '"device":"cuda' not in model.get_booster().save_config()


def _is_plain(data: Split, case: Case) -> bool:
    if issparse(data.X) or hasattr(data.X, "columns") or case.criterion or case.single_tree:
        return False
    return data.y.ndim == 1 and data.weights is None and not np.isnan(data.X).any()


def _sampling(data: Split, drawn: int) -> dict:
    """The share of distinct rows in a bootstrap, and the same features for each node."""
    return {"subsample": 0.632, "colsample_bynode": min((drawn + 0.4) / data.X.shape[1], 1)}


def _xgboost(module: Any, kind: str, data: Split, drawn: int, parameters: dict) -> Any:
    one_round = {"n_estimators": 1, "num_parallel_tree": parameters["n_estimators"]}
    unshrunk = {"learning_rate": 1, "reg_lambda": 1e-5}
    return getattr(module, f"XGB{kind}")(
        **parameters | one_round | unshrunk | _sampling(data, drawn)
    )


def _lightgbm(module: Any, kind: str, data: Split, drawn: int, parameters: dict) -> Any:
    full_trees = {
        "num_leaves": min(len(data.y) // 2, 131_072),
        "min_child_samples": 1,
        "max_depth": -1,
    }
    forest = {
        "boosting_type": "rf",
        "subsample_freq": 1,
        "histogram_pool_size": 2048,
        "verbose": -1,
    }
    return getattr(module, f"LGBM{kind}")(
        **parameters | forest | full_trees | _sampling(data, drawn)
    )


class _Ydf:
    def __init__(self, module: Any, kind: str, data: Split, drawn: int, parameters: dict) -> None:
        module.verbose(0)
        self._is_regression = kind == "Regressor"
        self._learner = module.RandomForestLearner(
            label="target",
            task=module.Task.REGRESSION if self._is_regression else module.Task.CLASSIFICATION,
            num_trees=parameters["n_estimators"],
            num_threads=parameters["n_jobs"],
            random_seed=parameters.get("random_state", 0),
            num_candidate_attributes=drawn,
            max_depth=-1,
            min_examples=1,
            compute_oob_performances=False,
        )

    def fit(self, X: Any, y: np.ndarray) -> "_Ydf":
        self._model = self._learner.train(X.assign(target=y))
        return self

    def predict(self, X: Any) -> np.ndarray:
        if self._is_regression:
            return self._model.predict(X)
        return self._model.predict_class(X).astype(int)


def score(truth: np.ndarray, predicted: np.ndarray) -> float:
    """R², or the accuracy, averaged over the outputs."""
    if is_regression(truth):
        return float(r2_score(truth, predicted))
    return float(accuracy_score(truth.ravel(), predicted.ravel()))


_OTHER_FORESTS = {"xgboost": _xgboost, "lightgbm": _lightgbm, "ydf": _Ydf}

CONTENDERS = {
    "gputrees-cpu": Contender("gputrees", {"device": "cpu"}),
    "gputrees-cuda": Contender("gputrees", {"device": "cuda"}),
    "onedal": Contender("sklearnex.ensemble", {}),
    "onedal-encoded": Contender("sklearnex.ensemble", {}, encodes=True),
    "scikit-learn": Contender("sklearn.ensemble", {}),
    "scikit-learn-encoded": Contender("sklearn.ensemble", {}, encodes=True),
    "lightgbm": Contender("lightgbm", {}),
    "ydf": Contender("ydf", {}),
    "xgboost": Contender("xgboost", {"tree_method": "hist"}),
    "xgboost-cuda": Contender("xgboost", {"device": "cuda", "tree_method": "hist"}),
}
