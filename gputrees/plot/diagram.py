"""A tree from left to right. Each end has a row and each depth a column, so no boxes overlap."""

import textwrap
from typing import Any

import numpy as np

from gputrees.estimators.base import TreeEstimator
from gputrees.explain.view import Branch, TreeView
from gputrees.kernels.layout.arrays import Array
from gputrees.plot.canvas import PLAIN, axes, class_colors, matplotlib

_MOST_ENDS = 200
_LINE, _MOST_LINES = 28, 3  # characters; of a condition
_FONT, _PAD = 9.0, 0.35  # points; font sizes
_FILLED = np.array([0.8, 0.88])  # of a cell's width and height


def tree(
    model: TreeEstimator, max_depth: int | None = 3, *, tree: int | None = None, ax: Any = None
) -> Any:
    """Each box has the condition that leads to it, its prediction, and its training rows."""
    view = TreeView(model, tree)
    branches = list(view.branches(max_depth))
    n_ends, n_columns = sum(own.is_end for own in branches), max(own.depth for own in branches) + 1
    if n_ends > _MOST_ENDS:
        raise ValueError(
            f"That is {n_ends:,} branches, and {_MOST_ENDS} can be drawn. Lower max_depth."
        )
    labels, rows = _labels(view, branches), _rows(branches)
    n_lines = max(label.count("\n") for label in labels) + 1
    ax = axes(ax, (2.6 * n_columns, max((0.17 * n_lines + 0.15) * n_ends, 1.5)))
    ax.set(xlim=(-0.5, n_columns - 0.5), ylim=(n_ends - 0.5, -0.5))
    ax.set_axis_off()
    boxes = []
    for (node, parent, depth, _, _), label, color in zip(
        branches, labels, _colors(view, branches), strict=True
    ):
        if depth:
            xs = [depth - 1, depth - 0.5, depth - 0.5, depth]
            ys = [rows[parent]] * 2 + [rows[node]] * 2
            ax.plot(xs, ys, color="0.55", linewidth=0.8)
        style = {
            "boxstyle": f"round,pad={_PAD}",
            "facecolor": color,
            "edgecolor": "0.4",
            "linewidth": 0.6,
        }
        options = {"ha": "center", "va": "center", "color": "black", "in_layout": False}
        boxes.append(ax.text(depth, rows[node], label, size=_FONT, bbox=style, **options, **PLAIN))
    _shrink_to_cells(ax, boxes, np.array([n_columns, n_ends]))
    return ax


def _labels(view: TreeView, branches: list[Branch]) -> list[str]:
    labels, predictions = [], view.predictions
    for node, _, _, condition, is_end in branches:
        lines = textwrap.wrap(
            view.text_of(condition) if condition else "all", _LINE, max_lines=_MOST_LINES
        )
        outcome = view.outcome(predictions[node])
        outcome = outcome if len(outcome) <= _LINE else outcome[: _LINE - 1] + "…"
        more = " …" if is_end and not view.nodes.is_leaf[node] else ""
        labels.append("\n".join([*lines, f"→ {outcome} ({view.size(node)}){more}"]))
    return labels


def _rows(branches: list[Branch]) -> dict[int, float]:
    """A split lies midway between its first and its last child."""
    rows = {own.node: float(row) for row, own in enumerate(own for own in branches if own.is_end)}
    children: dict[int, list[float]] = {}
    for node, parent, _, _, is_end in reversed(branches):
        if not is_end:
            rows[node] = (children[node][0] + children[node][-1]) / 2
        children.setdefault(parent, []).append(rows[node])
    return rows


def _colors(view: TreeView, branches: list[Branch]) -> Array:
    """Stronger where a class is surer, or a value higher."""
    nodes, shown = view.nodes, [own.node for own in branches]
    if nodes.outputs.are_classes:
        shares = nodes.value[shown, : nodes.outputs.n_classes[0]]
        hues, even = class_colors(shares.shape[1])[shares.argmax(axis=1)], 1 / shares.shape[1]
        strengths = (shares.max(axis=1) - even) / max(1 - even, 1e-9)
    else:
        values = view.predictions.reshape(len(nodes), -1)[shown, 0]
        hues, strengths = class_colors(1), matplotlib("colors").Normalize()(values).data
    return 1 - (1 - hues) * 0.55 * strengths[:, None].clip(0, 1)


def _shrink_to_cells(ax: Any, boxes: list[Any], n_cells: Array) -> None:
    ax.figure.draw_without_rendering()
    cell = ax.get_window_extent().size / n_cells * _FILLED
    for _ in range(3):  # hinting keeps text from scaling in proportion
        size = boxes[0].get_size()
        padding = 2 * _PAD * size * ax.figure.dpi / 72
        excess = max(((box.get_window_extent().size + padding) / cell).max() for box in boxes)
        for box in boxes:
            box.set_size(max(size / max(excess, 1), 1))
