"""Each library's gradient boosting, at equal settings."""

from typing import Any

from gputrees.bench.forests import Setup

_LEARNING_RATE, _L2, _MIN_HESSIAN, _BINS = 0.1, 1.0, 1.0, 255


def like_sklearn(module: Any, setup: Setup) -> Any:
    """Build our booster, or scikit-learn's, which lacks some of the parameters."""
    model = getattr(module, f"HistGradientBoosting{setup.kind}")()
    options = setup.parameters | {
        "max_iter": setup.parameters["n_estimators"],
        "learning_rate": _LEARNING_RATE,
        "l2_regularization": _L2,
        "min_child_weight": _MIN_HESSIAN,
        "min_samples_leaf": 1,
        "max_leaf_nodes": setup.case.max_leaves,
        "max_bins": _BINS,
        "early_stopping": False,
    }
    return model.set_params(**{name: options[name] for name in options.keys() & model.get_params()})


def _common_options(setup: Setup, factor: float) -> dict[str, Any]:
    """With many classes, the peers multiply the hessians by a factor. This undoes it."""
    return setup.parameters | {
        "learning_rate": _LEARNING_RATE * factor,
        "reg_lambda": _L2 * factor,
        "min_child_weight": _MIN_HESSIAN * factor,
        "max_bin": _BINS,
    }


def _n_classes(setup: Setup) -> int:
    return 0 if setup.kind == "Regressor" else int(setup.data.y.max()) + 1


def xgboost(module: Any, setup: Setup) -> Any:
    """Leaf-wise if the case limits the leaves."""
    options, leaves = (
        _common_options(setup, 2 if _n_classes(setup) > 2 else 1),
        setup.case.max_leaves,
    )
    shape = {"max_leaves": leaves, "grow_policy": "lossguide", "max_depth": 0} if leaves else {}
    return getattr(module, f"XGB{setup.kind}")(**options | shape, enable_categorical=True)


def lightgbm(module: Any, setup: Setup) -> Any:
    """Build LightGBM's booster, without its own floors on the rows in a leaf and in a bin."""
    n_classes, case = _n_classes(setup), setup.case
    options = _common_options(setup, n_classes / (n_classes - 1) if n_classes > 2 else 1)
    options |= {
        "num_leaves": case.max_leaves or 2 ** (case.max_depth or 17),
        "max_depth": case.max_depth or -1,
    }
    return getattr(module, f"LGBM{setup.kind}")(
        **options, min_child_samples=1, min_data_in_bin=1, verbose=-1
    )
