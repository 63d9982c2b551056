"""A tree as indented text, with the names of its columns, categories and classes."""

import math
from typing import Any

import numpy as np

from gputrees.estimators.single import SingleTree
from gputrees.kernels.layout import MULTIWAY
from gputrees.model.nodes import Nodes

_MOST_LEVELS = 8


def to_text(tree: SingleTree, max_depth: int | None = None) -> str:
    """A line for each branch, which ends in the prediction and the training rows at a leaf.

    A multiway split is one node. Branches deeper than `max_depth` are shown as "...".

    Examples
    --------
    >>> from gputrees import ID3Classifier
    >>> tree = ID3Classifier().fit([["red"], ["red"], ["green"]], ["stop", "stop", "go"])
    >>> print(to_text(tree))
    x0 = green: go (1 row)
    x0 = red: stop (2 rows)
    """
    if not isinstance(tree, SingleTree):
        raise TypeError("to_text takes a single tree, such as one of a forest's `estimators_`.")
    if max_depth is not None and max_depth < 1:
        raise ValueError(f"max_depth must be None or at least 1, not {max_depth}.")
    nodes = tree._nodes
    shown = np.flatnonzero(~nodes.hidden & (nodes.depth <= (max_depth or len(nodes)))).tolist()
    branches: dict[int, list[str]] = {}
    lines = []
    for node in shown[1:]:
        parent = int(nodes.parent[node])
        if parent not in branches:
            branches[parent] = _conditions(tree, nodes, parent)[::-1]
        line = "|   " * nodes.depth[parent] + branches[parent].pop()
        if nodes.is_leaf[node]:
            line += f": {_outcome(tree, nodes, node)}"
        elif nodes.depth[node] == max_depth:
            line += ": ..."
        lines.append(line)
    return "\n".join(lines or [_outcome(tree, nodes, 0)])


def _conditions(tree: SingleTree, nodes: Nodes, node: int) -> list[str]:
    feature, missing_left = int(nodes.feature[node]), nodes.test[node] & 1
    name, levels = (
        tree._names[feature] if tree._names else f"x{feature}",
        tree._schema.levels.get(feature),
    )
    if levels is not None and nodes.test[node] & MULTIWAY:
        passing = np.flatnonzero(nodes.levels_left(node, len(levels)))
        return [f"{name} = {levels[level]}" for level in passing] + [
            f"{name} is missing"
        ] * missing_left
    if nodes.threshold[node] == math.inf:
        return [f"{name} is not missing", f"{name} is missing"]
    if levels is None:
        threshold = _threshold(tree, feature, nodes.threshold[node])
        sides = [f"{name} <= {threshold}", f"{name} > {threshold}"]
    else:
        left = nodes.levels_left(node, len(levels))
        sides = [f"{name} in {_set(levels, np.flatnonzero(side))}" for side in (left, ~left)]
    sides[1 - missing_left] += " or missing"
    return sides


def _set(levels: list[Any], members: Any) -> str:
    listed = [str(levels[member]) for member in members[:_MOST_LEVELS]]
    if len(members) > _MOST_LEVELS:
        listed.append(f"and {len(members) - _MOST_LEVELS:,} more")
    return "{" + ", ".join(listed) + "}"


def _threshold(tree: SingleTree, feature: int, threshold: float) -> str:
    origin, unit = tree._schema.origins.get(feature), tree._schema.units.get(feature)
    if (origin is None and unit is None) or not math.isfinite(threshold):
        return f"{threshold:.15g}"
    whole = math.floor(threshold) + (origin or 0)
    if unit is None:
        return str(whole)
    dtype, _, zone = unit.partition(" ")
    return f"{np.array(whole).view(dtype)} {zone}".rstrip()


def _outcome(tree: SingleTree, nodes: Nodes, node: int) -> str:
    value, n_rows = nodes.value[node], nodes.n_rows[node]
    if nodes.outputs.are_classes:
        parts = map(str, tree._likeliest(value[None]).ravel())
    else:
        parts = map("{:.6g}".format, value)
    return f"{', '.join(parts)} ({n_rows:,} row{'s' * int(n_rows != 1)})"
