"""The steps of a scikit-learn pipeline as ONNX operators, a column at a time.

Arithmetic is in scikit-learn's order, so that a value on a threshold goes the same way.
"""

import warnings
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gputrees.estimators.wrappers import transforming_steps
from gputrees.export.onnx_graph import Graph, Vector, category_codes, stack_vectors
from gputrees.kernels.layout.arrays import Float64Array

_NO_TEXT = np.array("", object)  # a missing value, as a tensor of strings has no other


class _NoOperators(ValueError):
    """Why a step cannot be exported. It is raised before the step's name is known."""


def pipeline_inputs(graph: Graph, first: tuple[str, Any]) -> list[Vector]:
    """The graph's inputs, for a pipeline with this first step."""
    name, step = first
    if hasattr(step, "feature_names_in_"):
        return list(map(graph.vector, step.feature_names_in_))
    if not hasattr(step, "n_features_in_"):
        raise _refusal(name, step, "it does not say which columns it takes")
    matrix = graph.input("X", np.float64, step.n_features_in_)
    return _columns_of(graph, matrix, step.n_features_in_)


def apply_steps(graph: Graph, steps: list[tuple[str, Any]], vectors: list[Vector]) -> list[Vector]:
    """The columns that come out of the last of these named steps."""
    for name, step in steps:
        try:
            vectors = _converter_of(step)(graph, step, vectors)
        except _NoOperators as reason:
            raise _refusal(name, step, str(reason)) from None
    return vectors


def _refusal(name: str, step: Any, reason: str) -> ValueError:
    return ValueError(
        f"ONNX cannot hold the step {name!r}, a {type(step).__name__}: {reason}. Export the steps "
        "after it, and apply this one before you call the graph."
    )


def _converter_of(step: Any) -> Callable[[Graph, Any, list[Vector]], list[Vector]]:
    """By the class that defines `transform`, since a user's subclass may do anything there."""
    method = getattr(type(step), "transform", None)
    module = getattr(method, "__module__", None) or ""
    owner = getattr(method, "__qualname__", "").partition(".")[0]
    if not module.startswith("sklearn.") or owner not in _CONVERTERS:
        raise _NoOperators("gputrees has no operators for it")
    return _CONVERTERS[owner]


def _computed(graph: Graph, name: str, own_dtype: Any = np.float64) -> Vector:
    def read(dtype: Any) -> str:
        if np.dtype(dtype) == own_dtype:
            return name
        if object in (np.dtype(dtype), own_dtype):
            raise _NoOperators("ONNX has text only for a data frame's columns of text")
        return graph.add("Cast", name, to=graph.type_code(dtype))

    return read


def _columns_of(graph: Graph, matrix: str, n_columns: int) -> list[Vector]:
    return [_computed(graph, graph.add("Gather", matrix, j, axis=1)) for j in range(n_columns)]


def _arithmetic(graph: Graph, vectors: list[Vector], *operations: tuple[str, Any]) -> list[Vector]:
    """Each operation is an operator, and None or a number for each column."""
    results = []
    for index, vector in enumerate(vectors):
        value = vector(np.float64)
        for operator, numbers in operations:
            if numbers is not None:
                value = graph.add(
                    operator, value, float(np.broadcast_to(numbers, len(vectors))[index])
                )
        results.append(_computed(graph, value))
    return results


def _standard_scaler(graph: Graph, step: Any, vectors: list[Vector]) -> list[Vector]:
    means = step.mean_ if step.with_mean else None
    return _arithmetic(graph, vectors, ("Sub", means), ("Div", step.scale_))


def _robust_scaler(graph: Graph, step: Any, vectors: list[Vector]) -> list[Vector]:
    return _arithmetic(graph, vectors, ("Sub", step.center_), ("Div", step.scale_))


def _min_max_scaler(graph: Graph, step: Any, vectors: list[Vector]) -> list[Vector]:
    scaled = _arithmetic(graph, vectors, ("Mul", step.scale_), ("Add", step.min_))
    return _clipped(graph, scaled, *step.feature_range) if step.clip else scaled


def _max_abs_scaler(graph: Graph, step: Any, vectors: list[Vector]) -> list[Vector]:
    scaled = _arithmetic(graph, vectors, ("Div", step.scale_))
    return _clipped(graph, scaled, -1, 1) if step.clip else scaled


def _clipped(graph: Graph, vectors: list[Vector], low: float, high: float) -> list[Vector]:
    """Missing values stay missing, which the runtime's Clip does not promise."""
    results = []
    for vector in vectors:
        value = vector(np.float64)
        for operator, bound in (("Less", float(low)), ("Greater", float(high))):
            value = graph.add("Where", graph.add(operator, value, bound), bound, value)
        results.append(_computed(graph, value))
    return results


def _pca(graph: Graph, step: Any, vectors: list[Vector]) -> list[Vector]:
    axes = step.components_.T.astype(float)
    matrix = stack_vectors(graph, [vector(np.float64) for vector in vectors])
    projected = graph.add("Sub", graph.add("MatMul", matrix, axes), step.mean_ @ axes)
    if step.whiten:
        spread = np.sqrt(step.explained_variance_.astype(float))
        projected = graph.add("Div", projected, np.maximum(spread, np.finfo(float).eps))
    return _columns_of(graph, projected, axes.shape[1])


def _is_missing(value: Any) -> bool:
    """None, NaN and pandas' NA are neither text nor a number that equals itself."""
    return not isinstance(value, str) and not (
        isinstance(value, Real | np.bool_) and value == value
    )


def _imputer(graph: Graph, step: Any, vectors: list[Vector]) -> list[Vector]:
    filled, flags, marker = [], [], step.missing_values
    with_flags = step.indicator_.features_.tolist() if step.add_indicator else []
    for index, (vector, fill) in enumerate(zip(vectors, step.statistics_.tolist(), strict=True)):
        dtype = np.dtype(object if isinstance(fill, str) else float)
        value = vector(dtype)
        if not _is_missing(marker):
            is_missing = graph.add("Equal", value, np.array(marker, dtype))
        elif isinstance(fill, str):
            is_missing = graph.add("Equal", value, _NO_TEXT)
        else:
            is_missing = graph.add("IsNaN", value)
        if step.keep_empty_features or not _is_missing(fill):
            value = graph.add("Where", is_missing, np.array(fill, dtype), value)
            filled.append(_computed(graph, value, dtype))
        if index in with_flags:
            flags.append(_computed(graph, is_missing, np.bool_))
    return filled + flags


def _encoder(graph: Graph, step: Any, vectors: list[Vector]) -> list[Vector]:
    """Each result is looked up in a table of what the step itself makes of every category."""
    results: dict[int, Vector] = {}
    for index, vector in enumerate(vectors):
        listed = step.categories_[index].tolist()
        known = [category for category in listed if not _is_missing(category)]
        is_text = all(isinstance(category, str) for category in known)
        if step.categories_[index].dtype.kind in "mM" or not (
            is_text or all(isinstance(category, Real) for category in known)
        ):
            raise _NoOperators("a column's categories are not all text or all numbers")
        unknown = "".join([*known, "?"]) if is_text else 2.0 * max(map(abs, known)) + 1
        others = [] if getattr(step, "handle_unknown", "") == "error" else [unknown]
        missing = [category for category in listed if _is_missing(category)][-1:]
        table = _probe(step, index, [*known, *missing, *others])
        # Where the step refuses a category, an index past the table makes the runtime refuse it.
        last = len(known) + len(missing)
        codes = category_codes(graph, vector, known, unknown=last, missing=len(known))
        varies = ((table != table[0]) & ~(np.isnan(table) & np.isnan(table[0]))).any(axis=0)
        checked = graph.add("Gather", np.arange(len(table)), codes)
        for column in np.flatnonzero(varies | (index == 0)).tolist():
            results[column] = _look_up(graph, table[:, column], checked)
    return [results[column] for column in sorted(results)]


def _probe(step: Any, index: int, categories: list[Any]) -> Float64Array:
    """[category, result], with the first category in each other column."""
    rows = np.empty((len(categories), len(step.categories_)), object)
    rows[:], rows[:, index] = [known[0] for known in step.categories_], categories
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of names, and of unknown categories
        table = step.transform(rows)
    return np.asarray(table.toarray() if issparse(table) else table, float)


def _look_up(graph: Graph, entries: Float64Array, codes: str) -> Vector:
    def read(dtype: Any) -> str:
        if np.count_nonzero(entries) == 1 == entries.max():  # a table for each would be quadratic
            return _computed(graph, graph.add("Equal", codes, entries.argmax()), np.bool_)(dtype)
        return _computed(graph, graph.add("Gather", entries, codes))(dtype)

    return read


def _selector(graph: Graph, step: Any, vectors: list[Vector]) -> list[Vector]:
    return [vectors[index] for index in step.get_support(indices=True)]


def _function(graph: Graph, step: Any, vectors: list[Vector]) -> list[Vector]:
    if step.func is not None:
        raise _NoOperators("it calls a Python function")
    return vectors


def _pipeline(graph: Graph, step: Any, vectors: list[Vector]) -> list[Vector]:
    return apply_steps(graph, transforming_steps(step.steps), vectors)


def _column_transformer(graph: Graph, step: Any, vectors: list[Vector]) -> list[Vector]:
    results, names = [], list(getattr(step, "feature_names_in_", []))
    for name, part, key in step.transformers_:
        chosen = [vectors[index] for index in _positions(key, names, len(vectors))]
        if chosen and part != "drop":
            made = apply_steps(graph, transforming_steps([(name, part)]), chosen)
            weight = (step.transformer_weights or {}).get(name)
            results += made if weight is None else _arithmetic(graph, made, ("Mul", weight))
    return results


def _positions(key: Any, names: list[str], n_columns: int) -> list[int]:
    """Of the columns that a `ColumnTransformer` gives to one of its parts."""
    if isinstance(key, slice):  # one of names includes its end
        start = names.index(key.start) if isinstance(key.start, str) else key.start
        stop = names.index(key.stop) + 1 if isinstance(key.stop, str) else key.stop
        return list(range(n_columns)[start : stop : key.step])
    keys = np.atleast_1d(key)
    if keys.dtype == bool:
        return np.flatnonzero(keys).tolist()
    return [names.index(item) if isinstance(item, str) else item for item in keys.tolist()]


_CONVERTERS = {
    "StandardScaler": _standard_scaler,
    "RobustScaler": _robust_scaler,
    "MinMaxScaler": _min_max_scaler,
    "MaxAbsScaler": _max_abs_scaler,
    "_BasePCA": _pca,
    "SimpleImputer": _imputer,
    "OneHotEncoder": _encoder,
    "OrdinalEncoder": _encoder,
    "TargetEncoder": _encoder,
    "SelectorMixin": _selector,
    "FunctionTransformer": _function,
    "Pipeline": _pipeline,
    "ColumnTransformer": _column_transformer,
}
