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
    """A line for each branch. A leaf's ends in its prediction and its training rows and, unless
    those are all of one class, the predicted class's share.

    Thresholds have `digits` digits, or as many more as tell them apart; None makes them exact.
    Branches deeper than `max_depth` are shown as "...". For a forest or a booster, `tree` chooses
    one.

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
    """The source of a graph in the DOT language, with conditions on its edges.

    A node has its prediction, its training rows, their classes and their impurity.
    """
    view = TreeView(fitted_model(model), tree, max_depth)
    lines = ["digraph tree {", "node [shape=box, style=rounded];"]
    for node, parent, _, condition, is_end in view.branches():
        label = [view.outcome(node), view.size(node), *view.class_lines(node), view.impurity(node)]
        if is_end and not view.nodes.is_leaf[node]:
            label.append("...")
        lines.append(f"{node} [label={_quoted(*filter(None, label))}];")
        if condition:
            lines.append(f"{parent} -> {node} [label={_quoted(view.text_of(condition))}];")
    return "\n".join([*lines, "}"])


def _quoted(*lines: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(line.translate(escapes) for line in lines) + '"'
