"""Each library's random forest, at equal settings."""

import math
from typing import Any, NamedTuple

import sklearn.tree

from gputrees.bench.cases import Case, TrainTest, is_regression


class Setup(NamedTuple):
    """What it takes to build any library's estimator for a case."""

    data: TrainTest
    case: Case
    parameters: dict[str, Any]  # n_estimators, max_depth, n_jobs, random_state and any device

    @property
    def kind(self) -> str:
        """The end of the estimator's name."""
        return "Regressor" if is_regression(self.data.y) else "Classifier"

    @property
    def n_drawn(self) -> int:
        """How many features a node tries."""
        return features_drawn(self.data)


def features_drawn(data: TrainTest) -> int:
    """As scikit-learn's forests do by default."""
    return data.X.shape[1] if is_regression(data.y) else math.isqrt(data.X.shape[1])


def like_sklearn(module: Any, setup: Setup) -> Any:
    """Build the forest of a library that takes scikit-learn's parameters."""
    options = setup.parameters | (
        {"criterion": setup.case.criterion} if setup.case.criterion else {}
    )
    if setup.case.max_features and not module.__name__.startswith("sklearnex"):
        options["max_features"] = setup.case.max_features
    if hasattr(setup.data.X, "columns"):
        options["categorical_features"] = "from_dtype"
    if not setup.case.single_tree:
        return getattr(module, f"RandomForest{setup.kind}")(**options)
    name = f"DecisionTree{setup.kind}"
    tree = getattr(module, name, getattr(sklearn.tree, name))()
    return tree.set_params(**{name: options[name] for name in options.keys() & tree.get_params()})


def _sampling(setup: Setup) -> dict[str, float]:
    """The fraction of distinct rows in a bootstrap, and the same features for each node."""
    return {
        "subsample": 0.632,
        "colsample_bynode": min((setup.n_drawn + 0.4) / setup.data.X.shape[1], 1),
    }


def xgboost(module: Any, setup: Setup) -> Any:
    """One unshrunk round of parallel trees."""
    one_round = {"n_estimators": 1, "num_parallel_tree": setup.parameters["n_estimators"]}
    unshrunk = {"learning_rate": 1, "reg_lambda": 1e-5}
    return getattr(module, f"XGB{setup.kind}")(
        **setup.parameters | one_round | unshrunk | _sampling(setup)
    )


def lightgbm(module: Any, setup: Setup) -> Any:
    """Its random forest mode, with full trees."""
    full_trees = {
        "num_leaves": min(len(setup.data.y) // 2, 131_072),
        "min_child_samples": 1,
        "max_depth": -1,
    }
    forest = {
        "boosting_type": "rf",
        "subsample_freq": 1,
        "histogram_pool_size": 2048,
        "verbose": -1,
    }
    return getattr(module, f"LGBM{setup.kind}")(
        **setup.parameters | forest | full_trees | _sampling(setup)
    )
