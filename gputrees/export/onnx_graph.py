"""A model as an ONNX graph: from the columns, through one `TreeEnsemble`, to labels."""

import json
from typing import Any

import numpy as np

import gputrees
from gputrees.estimators.base import TreeEstimator, fitted
from gputrees.estimators.mixins import Classifier
from gputrees.export.encoding import encoding
from gputrees.export.onnx_trees import ensemble_attributes
from gputrees.extras import require
from gputrees.kernels.layout.arrays import Array
from gputrees.model.fitted import FittedModel

_ML = "ai.onnx.ml"
_MISSING_INTEGER = np.iinfo(np.int64).min  # NumPy's NaT


def to_onnx(model: TreeEstimator) -> Any:
    """An `onnx.ModelProto` that computes in float64.

    If every column holds plain numbers, its input is the matrix `X`. Otherwise it has a vector for
    each column, under that column's name. Its outputs are `label` and `probabilities`, numbered if
    there are several, or `prediction`.
    """
    total, columns, graph = fitted(model)._fitted_model(), encoding(model), _Graph()
    if all(len(column) == 1 for column in columns):
        values = graph.input("X", np.float64, len(columns))
    else:
        values = graph.add("Concat", *(_read_column(graph, column) for column in columns), axis=1)
    predicted = _predictions(graph, total, values, model._schema.n_categories(len(columns)))
    if isinstance(model, Classifier):
        _add_labels(graph, predicted, model._class_lists)
    elif model.n_outputs_ == 1:
        graph.output("prediction", graph.add("Reshape", predicted, np.array([-1])), np.float64)
    else:
        graph.output("prediction", predicted, np.float64, model.n_outputs_)
    return graph.finish(type(model).__name__, {"columns": json.dumps(columns)})


class _Graph:
    def __init__(self) -> None:
        self.onnx = require("onnx", "export")
        self._model = self.onnx.ModelProto(ir_version=10)
        self._graph, self._names = self._model.graph, set[str]()

    def type_code(self, dtype: Any) -> int:
        return int(self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def input(self, name: str, dtype: Any, *shape: int) -> str:
        if not name or name in self._names or name.startswith("gputrees/"):
            raise ValueError(f"ONNX cannot have an input named {name!r}. Rename the column.")
        self._graph.input.append(self._port(name, dtype, shape))
        return name

    def output(self, name: str, source: str, dtype: Any, *shape: int) -> None:
        while name in self._names:  # a column has it
            name += "_"
        self._graph.node.append(self.onnx.helper.make_node("Identity", [source], [name]))
        self._graph.output.append(self._port(name, dtype, shape))

    def _port(self, name: str, dtype: Any, shape: tuple[int, ...]) -> Any:
        self._names.add(name)
        return self.onnx.helper.make_tensor_value_info(name, self.type_code(dtype), ["N", *shape])

    def add(self, operator: str, *inputs: Any, domain: str = "", **attributes: Any) -> str:
        """An input that is not a name is a constant. Returns the name of the result."""
        names = [own if isinstance(own, str) else self._constant(own) for own in inputs]
        result = f"gputrees/{len(self._graph.node)}"
        node = self._graph.node.add(op_type=operator, input=names, output=[result], domain=domain)
        for name, value in attributes.items():
            if isinstance(value, list):  # `make_attribute` would test each item's type
                node.attribute.add(name=name, type=self.onnx.AttributeProto.INTS).ints.extend(value)
            else:
                own = self.onnx.numpy_helper.from_array(value) if hasattr(value, "ndim") else value
                node.attribute.append(self.onnx.helper.make_attribute(name, own))
        return result

    def _constant(self, value: Any) -> str:
        name = f"gputrees/constant/{len(self._graph.initializer)}"
        self._graph.initializer.append(self.onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def finish(self, name: str, metadata: dict[str, str]) -> Any:
        model, self._graph.name = self._model, name
        model.producer_name, model.producer_version = "gputrees", gputrees.__version__
        model.opset_import.add(domain="", version=21)
        model.opset_import.add(domain=_ML, version=5)
        self.onnx.helper.set_model_props(model, metadata)
        return model


def _read_column(graph: _Graph, column: dict[str, Any]) -> str:
    """[row, 1], as the schema encodes it."""
    name, double = column["name"], graph.type_code(np.float64)
    if "levels" in column:
        keys, places = _category_keys(column["levels"])
        lookup = {"keys_tensor": keys, "values_tensor": places}
        given = graph.input(name, keys.dtype)
        codes = graph.add(
            "LabelEncoder", given, domain=_ML, default_tensor=np.array([-1]), **lookup
        )
        values = graph.add("Cast", codes, to=double)
        unknown = graph.add("Equal", codes, -1)
        values = graph.add("Where", unknown, float(column.get("other", np.nan)), values)
        if keys.dtype == float:
            values = graph.add("Where", graph.add("IsNaN", given), np.nan, values)
    elif len(column) > 1:
        origin = column.get("origin", 0)
        if origin >= 2**63:
            raise ValueError(f"ONNX cannot hold column {name!r}, whose integers pass 2**63.")
        ticks = graph.input(name, np.int64)
        values = graph.add("Cast", graph.add("Sub", ticks, origin), to=double)
        values = graph.add("Where", graph.add("Equal", ticks, _MISSING_INTEGER), np.nan, values)
    else:
        values = graph.input(name, np.float64)
    return graph.add("Unsqueeze", values, np.array([1]))


def _category_keys(categories: list[Any]) -> tuple[Array, Array]:
    """And their places. As in the schema, a fraction matches in either width of float."""
    places = {category: place for place, category in enumerate(categories or [""])}
    for category in [own for own in categories if isinstance(own, float) and own % 1 > 0]:
        for alias in (np.float32(category), str(np.float32(category))):
            places.setdefault(float(alias), places[category])
    if not categories or isinstance(categories[0], str):
        dtype: Any = object
    else:
        dtype = float if all(float(category) == category for category in categories) else np.int64
    return np.array(list(places), dtype), np.array(list(places.values()))


def _predictions(graph: _Graph, total: FittedModel, values: str, n_categories: Array) -> str:
    width = total.forest.n_columns - total.is_complementary
    attributes = ensemble_attributes(total.scalar_trees(range(len(total.forest))), n_categories)
    raw = graph.add("TreeEnsemble", values, domain=_ML, n_targets=width, **attributes)
    raw = graph.add("Add", graph.add("Div", raw, float(total.divisor)), total.baseline[-width:])
    if total.link == "logistic":  # the runtime's own Sigmoid loses small probabilities
        odds = graph.add("Exp", graph.add("Mul", raw, np.array([1, -1.0]) * total.link_factor))
        return graph.add("Div", 1.0, graph.add("Add", odds, 1.0))
    if total.is_complementary:
        return graph.add("Concat", graph.add("Sub", 1.0, raw), raw, axis=1)
    return raw if total.link == "identity" else graph.add(total.link.capitalize(), raw)


def _add_labels(graph: _Graph, probabilities: str, class_lists: list[Array]) -> None:
    start = 0
    for output, classes in enumerate(class_lists):
        suffix, stop = f"_{output}" * (len(class_lists) > 1), start + len(classes)
        own = graph.add("Slice", probabilities, *np.array([[start], [stop], [1]]))
        if len(classes) == 1:
            own = graph.add("Max", own, 1.0)
        labels = (
            classes if classes.dtype.kind in "biuf" else np.array(list(map(str, classes)), object)
        )
        likeliest = graph.add("ArgMax", own, axis=1, keepdims=0)
        graph.output(f"label{suffix}", graph.add("Gather", labels, likeliest), labels.dtype)
        graph.output(f"probabilities{suffix}", own, np.float64, len(classes))
        start = stop
