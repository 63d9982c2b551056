"""A tree as boxes on a grid, with a line of it for each depth and for each end. None overlap."""

import textwrap
from typing import Any, NamedTuple

import numpy as np

from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.inspection import fitted_model
from gputrees.explain.view import Branch, TreeView
from gputrees.kernels.layout.arrays import Float64Array
from gputrees.plot.canvas import PLAIN, add_legend, axes, class_colors, matplotlib

_MOST_ENDS, _MOST_ENDS_ACROSS = 200, 8  # a tree with more ends grows from left to right
_MOST_LEGEND_ENTRIES, _MOST_CONDITION_LINES = 12, 3
_FONT, _LINE_INCHES, _CHARACTER_INCHES = 9.0, 0.165, 0.074
_BAR_LINES = 0.6  # the height of the bar of classes
_EDGE_POINTS = 0.7, 9.0  # the width of an edge that no rows take, and what all the rows add


class _Label(NamedTuple):
    """The lines above a box, and in it."""

    condition: list[str]
    title: str
    figures: list[str]


class _Layout(NamedTuple):
    """In units of the grid, whose y grows downwards. A node's label and box share its `extent`."""

    centers: dict[int, tuple[float, float]]  # by node
    n_cells: Float64Array  # across and down
    extent: Float64Array  # its width and height
    grows_down: bool


def tree(
    model: TreeEstimator, max_depth: int | None = 3, *, tree: int | None = None, ax: Any = None
) -> Any:
    """Draw one tree.

    A white box asks about a column, and each branch is labelled with its answer. The more training
    rows took a branch, the thicker it is. A coloured box gives a prediction; it is dashed if
    `max_depth` hides further splits there. Every box shows its training rows, their impurity and
    their classes. A tree with more than eight predictions is drawn from left to right.

    Parameters
    ----------
    model : estimator
        A fitted tree, forest, booster or imported model.
    max_depth : int or None, default=3
        How many levels of splits to draw; None draws them all. At most 200 predictions fit.
    tree : int, default=None
        Which tree of a forest or booster to draw, counted from 0.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. By default, a new figure is made as large as the tree needs.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    view = TreeView(fitted_model(model), tree, max_depth, digits=4)
    branches = list(view.branches())
    if (n_ends := sum(branch.is_end for branch in branches)) > _MOST_ENDS:
        raise ValueError(
            f"That is {n_ends:,} branches, and {_MOST_ENDS} can be drawn. Lower max_depth."
        )
    layout = _lay_out(branches, grows_down=n_ends <= _MOST_ENDS_ACROSS)
    labels = [_label(view, branch, layout.grows_down) for branch in branches]
    has_classes = view.nodes.outputs.are_classes and view.model.n_outputs == 1
    n_above = max(len(label.condition) for label in labels) + 0.3
    n_lines = n_above + max(len(label.figures) for label in labels) + 1.6
    n_lines += _BAR_LINES if has_classes else 0
    longest = max(len(line) for c, title, f in labels for line in (*c, title, *f))
    inches = np.array([(longest + 3) * _CHARACTER_INCHES, n_lines * _LINE_INCHES]) / layout.extent
    ax = axes(ax, tuple(np.maximum(inches * layout.n_cells + (0.1, 0.45), (3.5, 1.5))))
    (width, height), line = layout.extent, layout.extent[1] / n_lines
    first_box = n_above * line - height / 2 - 0.2 * line
    ax.set_xlim(-0.5, layout.n_cells[0] - 0.5)
    ax.set_ylim(layout.n_cells[1] - 0.5, first_box if layout.grows_down else -0.5)
    ax.set_axis_off()

    for branch, label, color in zip(branches, labels, _fills(view, branches), strict=True):
        x, y = layout.centers[branch.node]
        top, bottom = y - height / 2 + n_above * line, y + height / 2
        if branch.depth:
            fraction = view.nodes.weight[branch.node] / view.nodes.weight[0]
            end = top - (len(label.condition) + 0.3) * line
            _draw_edge(
                ax, layout, branch, end if layout.grows_down else (top + bottom) / 2, fraction
            )
        is_cut = branch.is_end and not view.nodes.is_leaf[branch.node]
        style = {"edgecolor": "0.3", "linewidth": 0.8, "linestyle": "--" if is_cut else "-"}
        box = matplotlib("patches").Rectangle((x - width / 2, top), width, bottom - top, **style)
        ax.add_patch(box).set(facecolor=color if branch.is_end else "white", zorder=2)
        if has_classes:
            bottom -= _BAR_LINES * line
            corner = (x - width / 2, bottom)
            _draw_bar(ax, view.nodes.value[branch.node], corner, width, _BAR_LINES * line)
        for lines, middle, weight, shade in (
            (label.condition, top - (len(label.condition) + 0.3) * line / 2, "normal", "black"),
            ([label.title], top + 0.8 * line, "bold", "black"),
            (label.figures, (top + 1.3 * line + bottom) / 2, "normal", "0.25"),
        ):
            options = {"ha": "center", "va": "center", "color": shade, "in_layout": False}
            if lines:
                ax.text(x, middle, "\n".join(lines), size=_FONT, weight=weight, **options, **PLAIN)
    if has_classes:
        _add_legend(ax, view.model.classes[0])
    _shrink_text(ax, width, line)
    return ax


def _label(view: TreeView, branch: Branch, is_narrow: bool) -> _Label:
    node, width = branch.node, 22 if is_narrow else 36
    condition = view.text_of(branch.condition) if branch.condition else ""
    size, values = (
        [view.size(node), *filter(None, [view.impurity(node)])],
        view.value_lines(branch, 4),
    )
    if (view.nodes.outputs.are_classes or not is_narrow) and len(
        joined := ", ".join(size)
    ) <= width:
        size = [joined]
    if not is_narrow and 0 < len(joined := ",  ".join(values)) <= width:
        values = [joined]
    return _Label(
        textwrap.wrap(condition, width + 2, max_lines=_MOST_CONDITION_LINES, placeholder=" …"),
        _shortened(view.title(branch, 4), width),
        [_shortened(line, width + 4) for line in (*size, *values)],
    )


def _shortened(line: str, width: int) -> str:
    """In the middle, as figures come last."""
    return line if len(line) <= width else f"{line[: width - 14]}…{line[-13:]}"


def _lay_out(branches: list[Branch], grows_down: bool) -> _Layout:
    """A split lies midway between its first and its last child."""
    ends = [branch.node for branch in branches if branch.is_end]
    positions = {node: float(position) for position, node in enumerate(ends)}
    children: dict[int, list[float]] = {}
    for node, parent, _, _, is_end in reversed(branches):
        if not is_end:
            positions[node] = (children[node][0] + children[node][-1]) / 2
        children.setdefault(parent, []).append(positions[node])
    n_depths = max(branch.depth for branch in branches) + 1
    if grows_down:
        centers = {
            branch.node: (positions[branch.node], float(branch.depth)) for branch in branches
        }
        return _Layout(centers, np.array([len(ends), n_depths]), np.array([0.93, 0.72]), True)
    centers = {branch.node: (float(branch.depth), positions[branch.node]) for branch in branches}
    return _Layout(centers, np.array([n_depths, len(ends)]), np.array([0.8, 0.95]), False)


def _draw_edge(ax: Any, layout: _Layout, branch: Branch, end_y: float, fraction: float) -> None:
    """A curve from the parent's box, as thick as the `fraction` of the rows that take it."""
    (x0, y0), (x1, y1) = layout.centers[branch.parent], layout.centers[branch.node]
    half_width, half_height = layout.extent / 2
    t = np.linspace(0, 1, 40)
    across, along = t * t * (3 - 2 * t), t * (1.5 - 1.5 * t + t * t)  # a Bézier curve
    if layout.grows_down:
        xs, ys = x0 + (x1 - x0) * across, np.interp(along, [0, 1], [y0 + half_height, end_y])
    else:
        xs = np.interp(along, [0, 1], [x0 + half_width, x1 - half_width])
        ys = end_y + (y0 - y1) * (1 - across)
    width = _EDGE_POINTS[0] + _EDGE_POINTS[1] * fraction
    ax.plot(xs, ys, color="0.65", linewidth=width, solid_capstyle="butt", zorder=1)


def _draw_bar(
    ax: Any, fractions: Float64Array, corner: tuple[float, float], width: float, height: float
) -> None:
    present = np.flatnonzero(fractions)
    widths = fractions[present] * width
    spans = np.c_[corner[0] + np.cumsum(widths) - widths, widths]
    colors = class_colors(len(fractions))[present]
    ax.broken_barh(spans, (corner[1], height), facecolors=colors, linewidth=0, zorder=3)


def _add_legend(ax: Any, classes: Any) -> None:
    if len(classes) <= _MOST_LEGEND_ENTRIES:
        patches = [matplotlib("patches").Patch(color=color) for color in class_colors(len(classes))]
        options = {"ncols": min(len(classes), 6), "frameon": False, "fontsize": _FONT}
        add_legend(ax, patches, classes, loc="lower center", bbox_to_anchor=(0.5, 1), **options)


def _fills(view: TreeView, branches: list[Branch]) -> Float64Array:
    """RGBA. Stronger where a class is surer, or a value higher."""
    nodes, shown = view.nodes, [branch.node for branch in branches]
    if nodes.outputs.are_classes:
        fractions = nodes.value[shown, : nodes.outputs.n_classes[0]]
        hues, even = (
            class_colors(fractions.shape[1])[fractions.argmax(axis=1)],
            1 / fractions.shape[1],
        )
        strengths = (fractions.max(axis=1) - even) / max(1 - even, 1e-9)
    else:
        hues = class_colors(1)
        strengths = matplotlib("colors").Normalize()(view.predictions[shown, 0]).data
    return 1 - (1 - hues) * (0.08 + 0.34 * strengths[:, None].clip(0, 1))


def _shrink_text(ax: Any, width: float, line: float) -> None:
    """For axes that are smaller than the tree would like."""
    ax.figure.draw_without_rendering()
    width, line = abs(np.subtract(*ax.transData.transform([(width, line), (0, 0)])))
    room = np.array([(0.96 * width, line * (text.get_text().count("\n") + 1)) for text in ax.texts])
    for _ in range(6):  # hinting keeps text from scaling in proportion
        excess = (np.array([text.get_window_extent().size for text in ax.texts]) / room).max()
        if excess <= 1:
            break
        size = max(ax.texts[0].get_size() / (1.02 * excess), 1)
        for text in ax.texts:
            text.set_size(size)
