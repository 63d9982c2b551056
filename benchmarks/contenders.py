"""Each library's random forest, at equal settings."""

import importlib
import importlib.util
from typing import Any, NamedTuple

import numpy as np

from benchmarks.cases import Split, is_regression


class Contender(NamedTuple):
    module: str
    options: dict

    @property
    def is_ours(self) -> bool:
        return self.module == "gputrees"

    def objection(self, data: Split, max_depth: int | None) -> str | None:
        """Why a run would not be a fair comparison, if it would not."""
        if importlib.util.find_spec(self.module.split(".")[0]) is None:
            return "not installed"
        if self.module == "sklearnex.ensemble" and np.isnan(data.X).any():
            return "would run scikit-learn's code"
        if self.module == "xgboost" and (max_depth is None or max_depth > 16):
            return "compared to depth 16 only"
        return None

    def build(self, data: Split, parameters: dict) -> Any:
        module = importlib.import_module(self.module)
        kind = "Regressor" if is_regression(data.y) else "Classifier"
        if self.module != "xgboost":
            return getattr(module, f"RandomForest{kind}")(**parameters, **self.options)
        n_features = data.X.shape[1]
        drawn = n_features if kind == "Regressor" else int(np.sqrt(n_features))
        # The share of distinct rows in a bootstrap, and the same features for each node.
        sampling = {"subsample": 0.632, "colsample_bynode": min((drawn + 0.5) / n_features, 1)}
        one_round = {"n_estimators": 1, "num_parallel_tree": parameters["n_estimators"]}
        unshrunk = {"learning_rate": 1, "reg_lambda": 1e-5}
        options = parameters | one_round | unshrunk | sampling | self.options
        return getattr(module, f"XGB{kind}")(**options)

    def fell_back(self, model: Any) -> bool:
        """XGBoost moves to the CPU when it finds no GPU."""
        return (
            self.module == "xgboost" and '"device":"cuda' not in model.get_booster().save_config()
        )


CONTENDERS = {
    "gputrees-cpu": Contender("gputrees", {"device": "cpu"}),
    "gputrees-cuda": Contender("gputrees", {"device": "cuda"}),
    "onedal": Contender("sklearnex.ensemble", {}),
    "scikit-learn": Contender("sklearn.ensemble", {}),
    "xgboost-cuda": Contender("xgboost", {"device": "cuda", "tree_method": "hist"}),
}
