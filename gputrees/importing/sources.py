"""What each library knows of its model that Treelite leaves out."""

import copy
import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sklearn.ensemble
import sklearn.tree
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from gputrees.estimators.sklearn_private import without_encoder
from gputrees.extras import require
from gputrees.kernels.layout.arrays import Array


class Source(NamedTuple):
    library: str
    trees: Any  # a Treelite model
    names: list[str] | None
    classes: Any  # None if the library did not keep them
    categories: dict[int, list[Any]]  # in the order of their codes, for the columns that name them
    in_float32: bool  # the library rounds values to float32 before it compares them
    columns: Array = None  # the user's column for each of Treelite's, if they differ
    predicts_classes: bool | None = None  # None for a bare booster, which gives only scores


def read_source(model: Any) -> Source:
    if isinstance(model, str | os.PathLike):
        model = _open(Path(model))
    libraries = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    for library, read in (("xgboost", _xgboost), ("lightgbm", _lightgbm), ("sklearn", _sklearn)):
        if library in libraries and "gputrees" not in libraries:
            treelite = require("treelite", "export")
            try:
                source = read(treelite, model)
            except (treelite.TreeliteError, NotImplementedError) as error:
                raise ValueError(
                    f"This {type(model).__name__} cannot be imported: {error}"
                ) from error
            is_estimator = hasattr(model, "get_params")
            return source._replace(predicts_classes=is_classifier(model) if is_estimator else None)
    raise TypeError(
        f"import_model takes a model of scikit-learn, XGBoost or LightGBM, not a {type(model)}."
    )


def _open(path: Path) -> Any:
    with path.open("rb") as file:
        start = file.read(64).lstrip()
    if start.startswith(b"tree"):
        import lightgbm

        if "\nend of parameters" not in (text := path.read_text("utf-8")):
            raise ValueError(f"{path} is cut short.")  # LightGBM would abort the process
        return lightgbm.Booster(model_str=text)
    if start.startswith(b"{"):
        import xgboost

        booster = xgboost.Booster(model_file=bytearray(path.read_bytes()))
        best = booster.attr("scikit_learn") and booster.attr("best_iteration")
        return booster[: int(best) + 1] if best else booster  # as the estimator that saved it
    raise ValueError(
        f"{path} is neither LightGBM's text format nor XGBoost's JSON or UBJSON. Open a gputrees "
        "file with gputrees.load. Unpickle a pickle that you trust, and pass the model."
    )


def _xgboost(treelite: Any, model: Any) -> Source:
    booster = model
    if hasattr(model, "get_booster"):
        if model.missing is not None and not np.isnan(model.missing):
            raise ValueError(f"XGBoost's missing={model.missing} cannot be imported; only NaN can.")
        booster = model.get_booster()
        if hasattr(model, "best_iteration"):  # where its own `predict` stops
            booster = booster[: model.best_iteration + 1]
    if json.loads(booster.save_config())["learner"]["gradient_booster"]["name"] == "gblinear":
        raise ValueError("XGBoost's gblinear has no trees to import.")
    categories = {}
    if "c" in (booster.feature_types or ()):
        known = booster.get_categories(export_to_arrow=True)
        columns = () if known.empty() else known.to_arrow()
        categories = {j: own.to_pylist() for j, (_, own) in enumerate(columns) if own is not None}
    if categories:  # Treelite takes only models that know their categories by code
        saved = json.loads(booster.save_raw("json"))
        saved["learner"]["gradient_booster"]["model"].pop("cats")
        trees = treelite.frontend.from_xgboost_json(json.dumps(saved))
    else:
        trees = treelite.frontend.from_xgboost(booster)
    classes = getattr(model, "classes_", None)
    return Source("XGBoost", trees, booster.feature_names, classes, categories, in_float32=True)


def _lightgbm(treelite: Any, model: Any) -> Source:
    booster = getattr(model, "booster_", model)
    text, names = booster.model_to_string(), booster.feature_name()
    for option in ("linear_tree", "zero_as_missing"):
        if f"[{option}: 1]" in text:
            raise ValueError(f"LightGBM's {option} cannot be imported.")
    if re.search(r"^objective=.*\bsqrt\b", text, re.MULTILINE):
        raise ValueError("LightGBM's reg_sqrt cannot be imported.")
    listed = re.findall(r"^\[categorical_feature: (.*)\]$", text, re.MULTILINE)
    columns = sorted(map(int, re.findall(r"\d+", "".join(listed))))
    named = booster.pandas_categorical
    seen = re.findall(r"^feature_infos=(.*)$", text, re.MULTILINE)[0].split()
    sizes = [max(map(int, re.findall(r"-?\d+", seen[j])), default=0) + 1 for j in columns]
    if named and (len(named) != len(columns) or any(map(int.__gt__, sizes, map(len, named)))):
        raise ValueError(
            "LightGBM has not recorded which columns its lists of categories belong to. That "
            "happens with ordered categories, or if categorical_feature differs from the dtypes."
        )
    return Source(
        "LightGBM",
        treelite.frontend.from_lightgbm(booster),
        None if names == [f"Column_{j}" for j in range(len(names))] else names,
        getattr(model, "classes_", None),
        dict(zip(columns, named, strict=True)) if named else {},
        in_float32=False,
    )


def _sklearn(treelite: Any, model: Any) -> Source:
    check_is_fitted(model)
    names = getattr(model, "feature_names_in_", None)
    source = Source(
        "scikit-learn",
        None,
        None if names is None else names.tolist(),
        getattr(model, "classes_", None),
        {},
        in_float32=True,
    )
    ensemble = sklearn.ensemble
    if isinstance(
        model, ensemble.HistGradientBoostingClassifier | ensemble.HistGradientBoostingRegressor
    ):
        if not isinstance(model.loss, str):
            raise ValueError("A loss object cannot be imported.")
        model, columns, categories = without_encoder(model)
        source = source._replace(categories=categories, in_float32=False, columns=columns)
    elif getattr(model, "is_categorical_", None) is not None:
        raise ValueError("Treelite cannot read categorical splits in scikit-learn's trees.")
    elif isinstance(model, sklearn.tree.BaseDecisionTree):
        model = _as_forest(model)
    elif isinstance(model, ensemble.IsolationForest):
        raise ValueError("An IsolationForest cannot be imported.")
    elif getattr(model, "loss", None) == "exponential":
        raise ValueError("Treelite cannot read scikit-learn's loss='exponential'.")
    return source._replace(trees=treelite.sklearn.import_model(_with_true_size(model)))


def _as_forest(tree: Any) -> Any:
    kind = "Classifier" if is_classifier(tree) else "Regressor"
    forest = getattr(sklearn.ensemble, f"RandomForest{kind}")()
    fitted = {name: value for name, value in vars(tree).items() if name.endswith("_")}
    vars(forest).update(fitted, estimators_=[tree])
    return forest


def _with_true_size(model: Any) -> Any:
    """Treelite trusts `n_estimators`, which early stopping and `set_params` make wrong."""
    if not hasattr(model, "estimators_"):
        return model
    model = copy.copy(model)
    model.n_estimators = len(model.estimators_)
    return model
