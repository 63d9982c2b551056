"""A model as an ONNX graph: from the columns, through one `TreeEnsemble`, to labels."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import gputrees
from gputrees.export.encoding import describe_columns
from gputrees.export.onnx_trees import to_ensemble
from gputrees.extras import require
from gputrees.kernels.layout.arrays import Array, Int64Array
from gputrees.model.fitted import FittedModel

_ML = "ai.onnx.ml"
_MISSING_INTEGER = np.iinfo(np.int64).min  # NumPy's NaT


# A column: it gives the name of its values, [row], in the dtype that is asked for.
Vector = Callable[[Any], str]


def add_trees(graph: "Graph", model: FittedModel, vectors: list[Vector] | None) -> str:
    """[row, output column]: the raw scores. Without `vectors`, it reads the graph's inputs."""
    model.refuse_init()
    columns = describe_columns(model)
    if not vectors and len(set(model.feature_names)) < model.n_features:
        raise ValueError("ONNX cannot have two inputs of one name. Rename the columns.")
    if vectors or any(column.keys() - {"name", "missing"} for column in columns):
        pairs = zip(columns, vectors or map(graph.vector, model.feature_names), strict=True)
        values = stack_vectors(graph, [_read_column(graph, model, *pair) for pair in pairs])
    else:
        values = graph.input("X", np.float64, len(columns))
    if model.missing_value is not None:
        rounded = graph.add("Cast", values, to=graph.type_code(np.float32))
        is_missing = graph.add("Equal", rounded, np.float32(model.missing_value))
        values = graph.add("Where", is_missing, np.nan, values)
    raw = _raw_scores(graph, model, values)
    return graph.add("Add", raw, _offsets(graph, model)) if model.needs_offset else raw


def _offsets(graph: "Graph", model: FittedModel) -> str:
    """[row, output column], from an input in the shape of the raw scores."""
    if graph.has_input("offset"):
        raise ValueError("ONNX needs the name 'offset' for the offsets. Rename that column.")
    if model.forest.n_columns > 1:
        return graph.input("offset", np.float64, model.forest.n_columns)
    return graph.add("Unsqueeze", graph.input("offset", np.float64), np.array([1]))


def add_outputs(graph: "Graph", model: FittedModel, raw: str) -> None:
    """The labels and probabilities, or the prediction."""
    predicted = add_link(graph, model, raw)
    if model.classes:
        add_labels(graph, predicted, model.classes)
    elif model.n_outputs == 1 and not model.quantiles:
        graph.output("prediction", graph.add("Reshape", predicted, np.array([-1])), np.float64)
    else:
        graph.output("prediction", predicted, np.float64, model.forest.n_columns)


class Graph:
    """An ONNX model under construction. Values are known by their names."""

    def __init__(self) -> None:
        self.onnx = require("onnx", "export")
        self._model = self.onnx.ModelProto(ir_version=10)
        self._graph, self._names = self._model.graph, set[str]()
        self._input_types: dict[str, np.dtype] = {}

    def type_code(self, dtype: Any) -> int:
        """ONNX's number for a dtype."""
        return int(self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def input(self, name: str, dtype: Any, *shape: int) -> str:
        """Declare an input, unless another part of the model has."""
        if not name or name.startswith("gputrees/"):
            raise ValueError(f"ONNX cannot have an input named {name!r}. Rename the column.")
        if name not in self._input_types:
            self._graph.input.append(self._port(name, dtype, shape))
        if self._input_types.setdefault(name, np.dtype(dtype)) != dtype:
            raise ValueError(f"ONNX cannot read column {name!r} as two types, as this model does.")
        return name

    def has_input(self, name: str) -> bool:
        """Whether one of this name is declared."""
        return name in self._input_types

    def vector(self, name: str) -> Vector:
        """An input that is declared once its type is known."""
        return functools.partial(self.input, name)

    def output(self, name: str, source: str, dtype: Any, *shape: int) -> None:
        """Declare an output; `shape` follows the rows."""
        while name in self._names:  # a column has it
            name += "_"
        self._graph.node.append(self.onnx.helper.make_node("Identity", [source], [name]))
        self._graph.output.append(self._port(name, dtype, shape))

    def _port(self, name: str, dtype: Any, shape: tuple[int, ...]) -> Any:
        self._names.add(name)
        return self.onnx.helper.make_tensor_value_info(name, self.type_code(dtype), ["N", *shape])

    def add(
        self, operator: str, *inputs: Any, domain: str = "", n_results: int = 1, **attributes: Any
    ) -> str:
        """An input that is not a name is a constant. Returns the name of the first result."""
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        result = f"gputrees/{len(self._graph.node)}"
        results = [result, *(f"{result}/{number}" for number in range(1, n_results))]
        node = self._graph.node.add(op_type=operator, input=names, output=results, domain=domain)
        for name, value in attributes.items():
            if isinstance(value, list):  # `make_attribute` would test each item's type
                node.attribute.add(name=name, type=self.onnx.AttributeProto.INTS).ints.extend(value)
            else:
                if isinstance(value, np.ndarray):
                    value = self.onnx.numpy_helper.from_array(value)
                node.attribute.append(self.onnx.helper.make_attribute(name, value))
        return result

    def _constant(self, value: Any) -> str:
        name = f"gputrees/constant/{len(self._graph.initializer)}"
        self._graph.initializer.append(self.onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def finish(self, name: str, metadata: dict[str, str]) -> Any:
        """The `onnx.ModelProto`."""
        model, self._graph.name = self._model, name
        model.producer_name, model.producer_version = "gputrees", gputrees.__version__
        model.opset_import.add(domain="", version=21)
        model.opset_import.add(domain=_ML, version=5)
        self.onnx.helper.set_model_props(model, metadata)
        return model


def _read_column(graph: Graph, model: FittedModel, column: dict[str, Any], vector: Vector) -> str:
    """[row], as the schema encodes it."""
    name, double = column["name"], graph.type_code(np.float64)
    if "close_values" in column:
        raise ValueError(
            f"ONNX cannot hold column {name!r}, which is split between values that float64 would "
            "merge. Use to_treelite."
        )
    if "levels" in column:
        are_imported_codes = "other" in column and not model.scores_anomalies
        other = column.get("other", -1)
        codes = category_codes(graph, vector, column["levels"], other, -1, are_imported_codes)
        values = graph.add("Cast", codes, to=double)
        values = graph.add("Where", graph.add("Equal", codes, -1), np.nan, values)
    elif "unit" in column or "origin" in column:
        origin = column.get("origin", 0)
        if origin >= 2**63:
            raise ValueError(f"ONNX cannot hold column {name!r}, whose integers pass 2**63.")
        ticks = vector(np.int64)
        values = graph.add("Cast", graph.add("Sub", ticks, origin), to=double)
        values = graph.add("Where", graph.add("Equal", ticks, _MISSING_INTEGER), np.nan, values)
    else:
        values = vector(np.float64)
    return values


def stack_vectors(graph: Graph, names: list[str]) -> str:
    """Join vectors into one tensor of [row, column]."""
    return graph.add("Concat", *(graph.add("Unsqueeze", x, np.array([1])) for x in names), axis=1)


def category_codes(
    graph: Graph,
    vector: Vector,
    categories: list[Any],
    unknown: int,
    missing: int,
    rounds_down: bool = False,
) -> str:
    """[row]: each value's index among `categories`. Missing text is an empty string."""
    keys, indices = _category_keys(categories)
    given = vector(keys.dtype)
    if keys.dtype == object and missing != unknown and "" not in keys:
        keys, indices = np.append(keys, np.array([""], object)), np.append(indices, missing)
    codes = graph.add(
        "LabelEncoder",
        graph.add("Floor", given) if rounds_down else given,
        domain=_ML,
        keys_tensor=keys,
        values_tensor=indices,
        default_tensor=np.array([unknown]),
    )
    if keys.dtype == float:
        codes = graph.add("Where", graph.add("IsNaN", given), missing, codes)
    return codes


def _category_keys(categories: list[Any]) -> tuple[Array, Int64Array]:
    """The keys of the categories, and their codes. A fraction matches in either width of float."""
    codes = {category: code for code, category in enumerate(categories or [""])}
    for category in categories:
        if isinstance(category, float) and category % 1 > 0:
            for alias in (np.float32(category), str(np.float32(category))):
                codes.setdefault(float(alias), codes[category])
    if not categories or isinstance(categories[0], str):
        dtype: Any = object
    else:
        dtype = float if all(float(category) == category for category in categories) else np.int64
    return np.array(list(codes), dtype), np.array(list(codes.values()))


def _raw_scores(graph: Graph, model: FittedModel, values: str) -> str:
    width = 1 if model.is_complementary else model.forest.n_columns
    attributes, groups = to_ensemble(
        model.scalar_trees(range(len(model.forest))), model.n_categories
    )
    if groups:
        grouped = (_groups_of(graph, values, feature, groups[feature]) for feature in groups)
        values = graph.add("Concat", values, *grouped, axis=1)
    raw = graph.add("TreeEnsemble", values, domain=_ML, n_targets=width, **attributes)
    return graph.add("Add", graph.add("Div", raw, float(model.divisor)), model.baseline[-width:])


def add_link(graph: Graph, model: FittedModel, raw: str) -> str:
    """[row, output column]: the predictions, or the probabilities of all the classes."""
    width = model.forest.n_columns
    if model.link == "logistic":  # the runtime's own Sigmoid loses small probabilities
        signs = np.array([1, -1.0] * width if model.classes else [-1.0])
        if width > 1:  # several labels, each with a column for both of its classes
            raw = graph.add("Gather", raw, np.arange(width).repeat(2), axis=1)
        odds = graph.add("Exp", graph.add("Mul", raw, signs * model.link_factor))
        return graph.add("Div", 1.0, graph.add("Add", odds, 1.0))
    if model.link == "sort":
        return graph.add("TopK", raw, np.array([width]), n_results=2, largest=0)
    if model.scores_anomalies:
        raw = graph.add("Mul", raw, model.link_factor)
    if model.is_complementary:
        return graph.add("Concat", graph.add("Sub", 1.0, raw), raw, axis=1)
    return raw if model.link == "identity" else graph.add(model.link.capitalize(), raw)


def _groups_of(graph: Graph, values: str, feature: int, groups: Int64Array) -> str:
    """[row, 1]: the group of each row's category, or NaN."""
    codes = graph.add("Gather", values, np.array([feature]), axis=1)
    codes = graph.add("Where", graph.add("IsNaN", codes), float(len(groups)), codes)
    indices = graph.add("Cast", codes, to=graph.type_code(np.int64))
    return graph.add("Gather", np.append(groups, np.nan), indices)


def add_labels(graph: Graph, probabilities: str, class_lists: list[Array]) -> None:
    """For each output, the likeliest of its classes and the probabilities of them all."""
    start = 0
    for output, classes in enumerate(class_lists):
        suffix, stop = f"_{output}" if len(class_lists) > 1 else "", start + len(classes)
        of_output = graph.add("Slice", probabilities, *np.array([[start], [stop], [1]]))
        if len(classes) == 1:
            of_output = graph.add("Max", of_output, 1.0)
        labels = (
            classes if classes.dtype.kind in "biuf" else np.array(list(map(str, classes)), object)
        )
        likeliest = graph.add("ArgMax", of_output, axis=1, keepdims=0)
        graph.output(f"label{suffix}", graph.add("Gather", labels, likeliest), labels.dtype)
        graph.output(f"probabilities{suffix}", of_output, np.float64, len(classes))
        start = stop
