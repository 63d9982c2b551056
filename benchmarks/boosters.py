"""Each library's gradient boosting, at equal settings."""

from typing import Any

import numpy as np
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.cases import Case, Split, is_regression

_LEARNING_RATE, _L2, _MIN_HESSIAN, _BINS = 0.1, 1.0, 1.0, 255


def build_booster(module: Any, data: Split, case: Case, parameters: dict) -> Any:
    kind = "Regressor" if is_regression(data.y) else "Classifier"
    parameters, leaves = dict(parameters), case.max_leaves
    if module.__name__ == "gputrees":
        return getattr(module, f"HistGradientBoosting{kind}")(
            max_iter=parameters.pop("n_estimators"),
            learning_rate=_LEARNING_RATE,
            l2_regularization=_L2,
            min_child_weight=_MIN_HESSIAN,
            min_samples_leaf=1,
            max_leaf_nodes=leaves,
            max_bins=_BINS,
            early_stopping=False,
            **parameters,
        )
    # With many classes, the peers multiply the hessians by a factor. This undoes it.
    n_classes = 0 if kind == "Regressor" else int(data.y.max()) + 1
    is_xgboost = module.__name__ == "xgboost"
    factor = 1 if n_classes <= 2 else 2 if is_xgboost else n_classes / (n_classes - 1)
    parameters |= {
        "learning_rate": _LEARNING_RATE * factor,
        "reg_lambda": _L2 * factor,
        "min_child_weight": _MIN_HESSIAN * factor,
        "max_bin": _BINS,
    }
    if is_xgboost:
        shape = {"max_leaves": leaves, "grow_policy": "lossguide", "max_depth": 0} if leaves else {}
        return getattr(module, f"XGB{kind}")(**parameters | shape, enable_categorical=True)
    shape = {"num_leaves": leaves, "max_depth": -1} if leaves else {"num_leaves": 2**case.max_depth}
    return getattr(module, f"LGBM{kind}")(**parameters | shape, min_child_samples=1, verbose=-1)


def held_out_loss(model: Any, data: Split) -> float:
    """The root mean squared error, or the log loss."""
    if is_regression(data.y):
        return float(root_mean_squared_error(data.y_test, model.predict(data.X_test)))
    probabilities = model.predict_proba(data.X_test).astype(np.float64)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return float(log_loss(data.y_test, probabilities, labels=model.classes_))
