"""What users call."""

import copy
from functools import partial
from numbers import Real
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, default_client
from sklearn.base import is_classifier, is_outlier_detector

from gputrees.dask.pairing import pair_rows
from gputrees.dask.table import ClusterTable
from gputrees.dask.tasks import keep_busy
from gputrees.data.arrays import to_host
from gputrees.estimators.base import TreeEstimator, fitted
from gputrees.estimators.eval_sets import Rows, named_sets
from gputrees.estimators.ranker import HistGradientBoostingRanker
from gputrees.estimators.several_outputs import MultiLabelBooster
from gputrees.estimators.sklearn_private import is_scorer
from gputrees.kernels.layout.arrays import Array


def fit(
    estimator: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    client: Client | None = None,
    *,
    eval_set: Any = None,
    **by_row: Any,
) -> Any:
    """Fit `estimator` to a Dask array or data frame, and return it.

    `y` and `sample_weight` may be Dask collections too, partitioned in any way. They are gathered
    here; the rows of `X` are not. They are matched to `X` by position, and refused if Dask may have
    put their rows in another order.

    A booster's other arguments, such as `offset`, `X_val`, `y_val` and `eval_set`, are taken in the
    same way. Each table of validation rows must be a Dask collection.
    """
    if not isinstance(estimator, TreeEstimator):
        raise TypeError(f"This takes a gputrees estimator, not a {type(estimator).__name__}.")
    if isinstance(estimator, HistGradientBoostingRanker):
        raise ValueError(
            "A ranker cannot be fitted with Dask: it needs each query's rows in one place. Fit it "
            "on one machine; gputrees.dask.predict then takes it."
        )
    _refuse_what_needs_all_rows(estimator.get_params(deep=False))
    client = client or default_client()
    validation = {
        name.removesuffix("_val"): by_row.pop(name)
        for name in list(by_row)
        if name.endswith("_val")
    }
    with client.as_current(), keep_busy(client):
        arguments = _on_cluster(client, X, y=y, sample_weight=sample_weight, **by_row)
        if validation.get("X") is not None:
            validation = _on_cluster(client, **validation)
        arguments |= {f"{name}_val": part for name, part in validation.items()}
        if sets := named_sets(eval_set):
            arguments["eval_set"] = {name: _on_cluster(client, **sets[name]) for name in sets}
        return estimator.fit(**arguments)


def _on_cluster(client: Client, X: Any, **others: Any) -> Rows:
    """`X` as a table that stays on the workers, and the rest gathered."""
    rows = pair_rows(client, _by_rows(X), others)
    return {"X": ClusterTable(client, rows.blocks, rows.lengths), **rows.others}


def _refuse_what_needs_all_rows(parameters: dict[str, Any]) -> None:
    loss, init, scoring = map(parameters.get, ("loss", "init", "scoring"))
    refused = {
        "loss": callable(loss) or loss in ("absolute_error", "huber", "quantile"),
        "scoring": callable(scoring) and not is_scorer(scoring),
        "init": not (init is None or isinstance(init, str)),
        "keep_targets": parameters.get("keep_targets"),
    }
    for name in filter(refused.get, refused):
        raise ValueError(
            f"{name}={parameters[name]!r} cannot be used with Dask: it needs the rows in one place."
        )


def _by_rows(X: Any) -> Any:
    if not dask.is_dask_collection(X) or getattr(X, "ndim", 0) != 2:
        raise TypeError(f"X must be a 2-D Dask array or a Dask data frame, not {type(X).__name__}.")
    return X.rechunk({1: -1}) if isinstance(X, da.Array) and X.numblocks[1] > 1 else X


def predict(model: TreeEstimator, X: Any, *, offset: Any = None) -> Any:
    """Lazily: a Dask array for an array, and a series or frame with the same index for a frame.

    A booster's `offset` is one number; or for an array, an array with the same rows; or for a
    frame, the name of its column of offsets, or a list of those names for several classes.
    """
    model, labels = fitted(model), getattr(model, "_class_lists", [np.empty(0)])
    if is_classifier(model):
        example = model._labels([np.zeros(0, int)] * len(labels))
    elif is_outlier_detector(model):
        example = np.empty(0, int)
    else:
        example = model._as_returned(np.empty((0, model._forest.n_columns)))
    return _lazily(model, "predict", X, offset, example, None)


def predict_proba(model: TreeEstimator, X: Any, *, offset: Any = None) -> Any:
    """As `predict`, with a column for each class, or for each of a booster's several labels."""
    if isinstance(fitted(model), MultiLabelBooster) and model.n_outputs_ > 1:
        return _lazily(model, "predict_proba", X, offset, np.empty((0, model.n_outputs_)), None)
    if not is_classifier(model) or model.n_outputs_ > 1:
        raise TypeError("predict_proba takes a classifier with one output, or a booster's labels.")
    example = np.empty((0, len(model.classes_)))
    return _lazily(model, "predict_proba", X, offset, example, model.classes_)


def _lazily(
    model: TreeEstimator, method: str, X: Any, offset: Any, example: Array, columns: Array
) -> Any:
    X, lazy_model = _by_rows(X), dask.delayed(copy.copy(model), pure=False, traverse=False)
    apply = partial(_apply, method=method, example=example)
    if isinstance(X, da.Array):
        shape = (
            {"drop_axis": 1} if example.ndim == 1 else {"chunks": (X.chunks[0], example.shape[1:])}
        )
        return X.map_blocks(apply, lazy_model, _in_blocks_of(X, offset), meta=example, **shape)
    if not (offset is None or isinstance(offset, Real | str | list)):
        raise TypeError(
            "Dask may put a separate column's rows in another order, so name a column of X: "
            "predict(model, X.assign(log_exposure=...), offset='log_exposure')."
        )
    label = partial(_with_index, offset=offset, apply=apply, columns=columns)
    return X.map_partitions(label, lazy_model, meta=label(X._meta, None))


def _in_blocks_of(X: Any, offset: Any) -> Any:
    if not np.ndim(offset):
        return offset
    offset = da.asarray(offset)
    return (offset[:, None] if offset.ndim == 1 else offset).rechunk((X.chunks[0], -1))


def _apply(block: Any, model: Any, offset: Any, method: str, example: Array) -> Array:
    keywords = {} if offset is None else {"offset": offset}
    return to_host(getattr(model, method)(block, **keywords)) if block.shape[0] else example


def _with_index(frame: Any, model: Any, offset: Any, apply: Any, columns: Array) -> Any:
    import pandas

    found = apply(frame, model, frame[offset] if isinstance(offset, str | list) else offset)
    if found.ndim == 1:
        return pandas.Series(
            found, frame.index, found.dtype if found.dtype == object else None, "prediction"
        )
    return pandas.DataFrame(found, frame.index, columns)
