"""What each library knows of its model that Treelite leaves out."""

import copy
import json
import os
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sklearn.ensemble
import sklearn.tree
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from gputrees.extras import require
from gputrees.importing.lightgbm_categories import match_category_lists
from gputrees.kernels.layout.arrays import Int64Array


class Source(NamedTuple):
    """Another library's model."""

    library: str
    trees: Any  # a Treelite model
    names: list[str] | None
    classes: Any  # None if the library did not keep them
    categories: dict[int, list[Any]]  # in the order of their codes, for the columns that name them
    in_float32: bool  # the library rounds values to float32 before it compares them
    columns: Int64Array | None = None  # the user's column for each of Treelite's, if they differ
    predicts_classes: bool | None = None  # None for a bare booster, which gives only scores
    ordered: frozenset[int] = frozenset()  # those of `categories` that are split as numbers
    unmatched_categories: list[list[Any]] | None = None  # see `lightgbm_categories`
    missing_value: float | None = None  # other than NaN


def read_source(model: Any, missing: float | None) -> Source:
    """Read a model, or the file of one. `missing` is XGBoost's parameter of that name."""
    if isinstance(model, str | os.PathLike):
        model = _open(Path(model), missing)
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
            return source._replace(
                predicts_classes=is_classifier(model) if is_estimator else None,
                missing_value=_missing_value(library, model, missing),
            )
    raise TypeError(
        f"import_model takes a model of scikit-learn, XGBoost or LightGBM, not a {type(model)}."
    )


def _missing_value(library: str, model: Any, given: float | None) -> float | None:
    if given is not None and library != "xgboost":
        raise ValueError("`missing` is only for XGBoost's models.")
    missing = getattr(model, "missing", None) if given is None and library == "xgboost" else given
    return None if missing is None or np.isnan(missing) else float(np.float32(missing))


def _open(path: Path, missing: float | None) -> Any:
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
        if missing is None:
            warnings.warn(
                "XGBoost's files do not record which value stood for missing, so NaN is assumed. "
                "If the model was fitted with another `missing`, its predictions will be wrong. "
                "Pass that value, or missing=np.nan, to import_model.",
                stacklevel=4,
            )
        best = booster.attr("scikit_learn") and booster.attr("best_iteration")
        return booster[: int(best) + 1] if best else booster  # as the estimator that saved it
    raise ValueError(
        f"{path} is neither LightGBM's text format nor XGBoost's JSON or UBJSON. Open a gputrees "
        "file with gputrees.load. Unpickle a pickle that you trust, and pass the model."
    )


def _xgboost(treelite: Any, model: Any) -> Source:
    booster = model
    if hasattr(model, "get_booster"):
        booster = model.get_booster()
        if hasattr(model, "best_iteration"):  # where its own `predict` stops
            booster = booster[: model.best_iteration + 1]
    if json.loads(booster.save_config())["learner"]["gradient_booster"]["name"] == "gblinear":
        raise ValueError("XGBoost's gblinear has no trees to import.")
    categories = {}
    if "c" in (booster.feature_types or ()):
        known = booster.get_categories(export_to_arrow=True)
        columns = () if known.empty() else known.to_arrow()
        categories = {
            j: labels.to_pylist() for j, (_, labels) in enumerate(columns) if labels is not None
        }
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
    if hasattr(model, "get_params") and model.get_params().get("pred_early_stop"):
        raise ValueError("LightGBM's pred_early_stop cannot be imported.")
    lists = booster.pandas_categorical or []
    ranges = re.findall(r"^feature_infos=(.*)$", text, re.MULTILINE)[0].split()
    matched = dict(zip(match_category_lists(lists, ranges), lists, strict=False))
    return Source(
        "LightGBM",
        treelite.frontend.from_lightgbm(booster),
        None if names == [f"Column_{j}" for j in range(len(names))] else names,
        getattr(model, "classes_", None),
        matched,
        in_float32=False,
        ordered=frozenset(j for j in matched if ranges[j].startswith("[")),
        unmatched_categories=lists if lists and not matched else None,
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
        from gputrees.estimators.sklearn_private_boosting import without_encoder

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
