"""scikit-learn's sigmoid, isotonic and temperature calibration as ONNX operators."""

from typing import Any

import numpy as np
import sklearn

from gputrees.export.onnx_graph import Graph, add_link
from gputrees.model.fitted import FittedModel

# Before 1.10, calibrators were given a booster's raw scores, or a forest's plain probabilities.
_READS_LOGITS = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 10)
_EPSILON = np.finfo(float).eps
_ADDED_BEFORE_LOG = 1e-12
_COLUMNS = np.array([1])  # the axis


def calibrate(graph: Graph, fold: Any, model: FittedModel, raw: str) -> str:
    """[row, class]: one fold's calibrated probabilities, from the raw scores of its `model`."""
    n_classes = len(fold.classes)
    scores = _calibrator_inputs(graph, fold.method, model, raw)
    if fold.method == "temperature":
        return graph.add("Softmax", graph.add("Mul", scores, float(fold.calibrators[0].beta_)))
    curve = _isotonic if fold.method == "isotonic" else _sigmoid
    if n_classes == 2:
        second = curve(graph, fold.calibrators[0], _column(graph, scores, -1))
        return graph.add("Concat", graph.add("Sub", 1.0, second), second, axis=1)
    parts = [
        curve(graph, calibrator, _column(graph, scores, index))
        for index, calibrator in enumerate(fold.calibrators)
    ]
    # A class that the fold never saw gets no probability.
    placement = (model.classes[0][: len(parts), None] == fold.classes).astype(float)
    each = graph.add("MatMul", graph.add("Concat", *parts, axis=1), placement)
    total = graph.add("ReduceSum", each, _COLUMNS)
    is_zero = graph.add("Equal", total, 0.0)
    return graph.add("Where", is_zero, 1 / n_classes, graph.add("Div", each, total))


def _calibrator_inputs(graph: Graph, method: str, model: FittedModel, raw: str) -> str:
    """[row, class]. Of two classes, only the second's column matters, except under temperature."""
    if model.kind == "booster" and not _READS_LOGITS:
        return graph.add("Mul", raw, np.array([-1.0, 1.0])) if model.forest.n_columns == 1 else raw
    probabilities = add_link(graph, model, raw)
    if method == "isotonic" or (method == "sigmoid" and not _READS_LOGITS):
        return probabilities
    if not _READS_LOGITS:
        return graph.add("Log", graph.add("Add", probabilities, _ADDED_BEFORE_LOG))
    clipped = graph.add("Clip", probabilities, _EPSILON, 1 - _EPSILON)
    if method == "sigmoid":
        clipped = graph.add("Div", clipped, graph.add("Sub", 1.0, clipped))
    return graph.add("Log", clipped)


def _column(graph: Graph, matrix: str, index: int) -> str:
    return graph.add("Gather", matrix, np.array([index]), axis=1)


def _sigmoid(graph: Graph, calibrator: Any, scores: str) -> str:
    line = graph.add("Add", graph.add("Mul", scores, float(calibrator.a_)), float(calibrator.b_))
    return graph.add("Div", 1.0, graph.add("Add", graph.add("Exp", line), 1.0))


def _isotonic(graph: Graph, calibrator: Any, scores: str) -> str:
    """Linear between knots, which a binary search finds."""
    knots, heights = (
        np.asarray(thresholds, float)
        for thresholds in (calibrator.X_thresholds_, calibrator.y_thresholds_)
    )
    slopes = np.append(np.diff(heights) / np.diff(knots), 0.0)
    scores, n_halvings = graph.add("Clip", scores, knots[0], knots[-1]), len(knots).bit_length()
    padded = np.pad(knots, (0, 2**n_halvings - len(knots)), constant_values=np.inf)
    found: Any = np.array(0)
    for power in reversed(range(n_halvings)):
        next_knot = graph.add("Add", found, 2**power)
        is_past = graph.add("GreaterOrEqual", scores, graph.add("Gather", padded, next_knot))
        found = graph.add("Where", is_past, next_knot, found)
    knot, height, slope = (graph.add("Gather", table, found) for table in (knots, heights, slopes))
    return graph.add("Add", graph.add("Mul", graph.add("Sub", scores, knot), slope), height)
