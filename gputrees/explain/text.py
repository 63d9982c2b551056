"""A tree as text or as a Graphviz graph, with the names of its columns, categories and classes."""

from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.inspection import fitted_model
from gputrees.explain.view import TreeView
from gputrees.text import percent


def to_text(
    model: TreeEstimator,
    max_depth: int | None = None,
    *,
    tree: int | None = None,
    digits: int | None = 6,
) -> str:
    """Write one tree as indented text, with a line for each branch.

    A leaf's line ends in its prediction and its number of training rows. If those rows are of
    several classes, it also has the predicted class's share.

    Parameters
    ----------
    model : estimator
        A fitted tree, forest, booster or imported model.
    max_depth : int, default=None
        How many levels of splits to show; deeper ones become "...". By default, all.
    tree : int, default=None
        Which tree of a forest or booster to show, counted from 0.
    digits : int or None, default=6
        The significant digits of a threshold. More are used where two thresholds would look the
        same, or where at most ten make it exact. None makes all exact.

    Returns
    -------
    str
        The tree, ready to print.

    Examples
    --------
    >>> from gputrees import ID3Classifier
    >>> lights, actions = [["red"]] * 3 + [["green"]], ["stop", "stop", "go", "go"]
    >>> print(to_text(ID3Classifier().fit(lights, actions)))
    x0 = green: go (1 row)
    x0 = red: stop (67% of 3 rows)
    """
    view, lines = TreeView(fitted_model(model), tree, max_depth, digits), []
    for node, _, depth, condition, is_end in view.branches():
        parts = ["|   " * (depth - 1) + view.text_of(condition)] if condition else []
        if view.nodes.is_leaf[node]:
            confidence, rows = view.confidence(node), view.size(node)
            if confidence is not None and confidence < 1:
                rows = f"{percent(confidence)} of {rows}"
            parts.append(f"{view.outcome(node)} ({rows})")
        elif is_end:
            parts.append("...")
        if parts:
            lines.append(": ".join(parts))
    return "\n".join(lines)


def to_graphviz(
    model: TreeEstimator, max_depth: int | None = None, *, tree: int | None = None
) -> str:
    """Write one tree in Graphviz's DOT language.

    As in `plot.tree`, a box asks about a column or gives a prediction, and the answers are on the
    branches.

    Parameters
    ----------
    model : estimator
        A fitted tree, forest, booster or imported model.
    max_depth : int, default=None
        How many levels of splits to show; deeper ones become "...". By default, all.
    tree : int, default=None
        Which tree of a forest or booster to show, counted from 0.

    Returns
    -------
    str
        The source of the graph, for the `dot` program or `graphviz.Source`.
    """
    view = TreeView(fitted_model(model), tree, max_depth)
    lines = [
        "digraph tree {",
        "node [shape=box, style=rounded, fontname=Helvetica];",
        "edge [fontname=Helvetica, color=gray60, arrowhead=none];",
    ]
    for branch in view.branches():
        node, parent, _, condition, is_end = branch
        label = [
            view.title(branch),
            view.size(node),
            view.impurity(node),
            *view.value_lines(branch),
        ]
        if is_end and not view.nodes.is_leaf[node]:
            label.append("...")
        style = ', style="rounded,filled", fillcolor=gray92' if is_end else ""
        lines.append(f"{node} [label={_quoted(*filter(None, label))}{style}];")
        if condition:
            width = 1 + 7 * view.nodes.weight[node] / view.nodes.weight[0]
            answer = _quoted(view.text_of(condition))
            lines.append(f"{parent} -> {node} [label={answer}, penwidth={width:.1f}];")
    return "\n".join([*lines, "}"])


def _quoted(*lines: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(line.translate(escapes) for line in lines) + '"'
