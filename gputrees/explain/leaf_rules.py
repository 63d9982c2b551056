"""A tree as a list of rules."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gputrees.estimators.base import TreeEstimator
from gputrees.explain.conditions import Condition
from gputrees.explain.view import TreeView
from gputrees.kernels.layout.forest import VARIANCE


@dataclass(frozen=True)
class Rule:
    conditions: tuple[str, ...]  # one for each column
    prediction: Any
    outcome: str  # the prediction as text
    n_rows: int
    support: float  # its share of the training weight
    confidence: float | None  # the predicted class's share of that
    spread: float | None  # the standard deviation of its targets

    def __str__(self) -> str:
        several = len(self.conditions) > 1
        parts = (
            f"({own})" if several and own.endswith(" or missing") else own
            for own in self.conditions
        )
        figures = f"support {self.support:.1%}"
        if self.confidence is not None:
            figures += f", confidence {self.confidence:.1%}"
        if self.spread is not None:
            figures += f", give or take {self.spread:.3g}"
        premise = f"If {' and '.join(parts)}, then" if self.conditions else "Always"
        return f"{premise} {self.outcome} ({figures})"


def rules(
    model: TreeEstimator, max_depth: int | None = None, *, tree: int | None = None
) -> list[Rule]:
    """A rule for each leaf, or node at `max_depth`, with the greatest support first.

    Examples
    --------
    >>> from gputrees import ID3Classifier
    >>> tree = ID3Classifier().fit([["red"], ["red"], ["green"]], ["stop", "stop", "go"])
    >>> print(rules(tree)[0])
    If x0 = red, then stop (support 66.7%, confidence 100.0%)
    """
    view = TreeView(model, tree)
    found, predictions = [], view.predictions
    paths: list[dict[int, Condition]] = []
    for node, _, depth, condition, is_end in view.branches(max_depth):
        path = dict(paths[depth - 1]) if depth else {}
        if condition:
            path[condition.feature] = path.get(condition.feature, condition).also(condition)
        paths[depth:] = [path]
        if is_end:
            found.append(
                _rule(view, node, tuple(map(view.text_of, path.values())), predictions[node])
            )
    return sorted(found, key=lambda rule: -rule.support)


def _rule(view: TreeView, node: int, conditions: tuple[str, ...], prediction: Any) -> Rule:
    nodes, confidence, spread = view.nodes, None, None
    if nodes.outputs.are_classes:  # with several outputs, the least sure
        confidence = float(
            np.maximum.reduceat(nodes.value[node], nodes.outputs.first_columns[:-1]).min()
        )
    elif nodes.outputs.criterion == VARIANCE and not view.adds_scores and nodes.impurity[node] >= 0:
        spread = math.sqrt(nodes.impurity[node])
    support = float(nodes.weight[node] / nodes.weight[0])
    return Rule(
        conditions,
        prediction,
        view.outcome(prediction),
        int(nodes.n_rows[node]),
        support,
        confidence,
        spread,
    )
