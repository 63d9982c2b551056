"""A tree as text or as a Graphviz graph, with the names of its columns, categories and classes."""

from gputrees.estimators.base import TreeEstimator
from gputrees.explain.view import TreeView


def to_text(model: TreeEstimator, max_depth: int | None = None, *, tree: int | None = None) -> str:
    """A line for each branch, which ends in the prediction and the training rows at a leaf.

    Thresholds are exact. Branches deeper than `max_depth` are shown as "...". For a forest or a
    booster, `tree` chooses one.

    Examples
    --------
    >>> from gputrees import ID3Classifier
    >>> tree = ID3Classifier().fit([["red"], ["red"], ["green"]], ["stop", "stop", "go"])
    >>> print(to_text(tree))
    x0 = green: go (1 row)
    x0 = red: stop (2 rows)
    """
    view = TreeView(model, tree, digits=None)
    lines, predictions = [], view.predictions
    for node, _, depth, condition, is_end in view.branches(max_depth):
        parts = ["|   " * (depth - 1) + view.text_of(condition)] if condition else []
        if view.nodes.is_leaf[node]:
            parts.append(f"{view.outcome(predictions[node])} ({view.size(node)})")
        elif is_end:
            parts.append("...")
        lines += [": ".join(parts)] * bool(parts)
    return "\n".join(lines)


def to_graphviz(
    model: TreeEstimator, max_depth: int | None = None, *, tree: int | None = None
) -> str:
    """The source of a graph in the DOT language, with conditions on its edges."""
    view = TreeView(model, tree)
    lines, predictions = ["digraph tree {", "node [shape=box, style=rounded];"], view.predictions
    for node, parent, _, condition, is_end in view.branches(max_depth):
        more = ["..."] if is_end and not view.nodes.is_leaf[node] else []
        lines.append(
            f"{node} [label={_quoted(view.outcome(predictions[node]), view.size(node), *more)}];"
        )
        if condition:
            lines.append(f"{parent} -> {node} [label={_quoted(view.text_of(condition))}];")
    return "\n".join([*lines, "}"])


def _quoted(*lines: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(line.translate(escapes) for line in lines) + '"'
