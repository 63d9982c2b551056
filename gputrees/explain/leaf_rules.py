"""A tree as a list of rules."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.inspection import fitted_model
from gputrees.explain.conditions import Condition
from gputrees.explain.view import TreeView
from gputrees.kernels.layout.forest import VARIANCE
from gputrees.text import percent, rounded


@dataclass(frozen=True)
class Rule:
    """What holds for the rows that meet some conditions. Print it to get a sentence.

    Attributes
    ----------
    conditions : tuple of str
        One for each column that the rule tests. A row must meet them all.
    prediction : object
        The class or the number. For a booster's tree, what it adds to the raw score.
    outcome : str
        The prediction as text.
    n_rows : int
        How many rows meet the conditions.
    support : float
        Their share of all the rows, by weight.
    confidence : float or None
        The share of them that truly is of the predicted class.
    spread : float or None
        In regression, the standard deviation of their true targets.
    expected : float or None
        Only in a `Description`: the model's mean prediction for them, or its mean probability of
        the class.
    lift : float or None
        Only for a rare class in a `Description`: how many times as common it is among them as
        overall.
    """

    conditions: tuple[str, ...]
    prediction: Any
    outcome: str
    n_rows: int
    support: float
    confidence: float | None = None
    spread: float | None = None
    expected: float | None = None
    lift: float | None = None

    def __str__(self) -> str:
        conditions = self.conditions
        if len(conditions) > 1:
            conditions = tuple(f"({c})" if c.endswith(" or missing") else c for c in conditions)
        premise = f"If {' and '.join(conditions)}, then" if conditions else "Always"
        outcome = self.outcome
        if self.lift is not None:
            outcome += f" is {self.lift:.{0 if self.lift >= 10 else 1}f} times as likely as usual"
        figures = [f"support {percent(self.support, 1)}"]
        if self.confidence is not None:
            figures.append(f"confidence {percent(self.confidence, 1)}")
        if self.spread is not None:
            figures.append(f"give or take {rounded(self.spread, 3)}")
        if self.expected is not None:
            is_number = self.spread is not None
            expected = rounded(self.expected) if is_number else percent(self.expected, 1)
            figures.append(f"the model expects {expected}")
        return f"{premise} {outcome} ({', '.join(figures)})"


def rules(
    model: TreeEstimator, max_depth: int | None = None, *, tree: int | None = None
) -> list[Rule]:
    """List one tree as rules of the form "if ..., then ...", one for each leaf.

    Parameters
    ----------
    model : estimator
        A fitted tree, forest, booster or imported model.
    max_depth : int, default=None
        Treat the nodes at this depth as leaves, for fewer and shorter rules.
    tree : int, default=None
        Which tree of a forest or booster to show, counted from 0.

    Returns
    -------
    list of Rule
        The rules that cover the most training rows come first.

    Examples
    --------
    >>> from gputrees import ID3Classifier
    >>> tree = ID3Classifier().fit([["red"], ["red"], ["green"]], ["stop", "stop", "go"])
    >>> print(rules(tree)[0])
    If x0 = red, then stop (support 66.7%, confidence 100.0%)
    """
    view = TreeView(fitted_model(model), tree, max_depth)
    found = (rule_at(view, node, conditions) for node, conditions in paths_to_ends(view))
    return sorted(found, key=lambda rule: -rule.support)


def paths_to_ends(view: TreeView) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Each node at which the view ends, depth first, with a condition for each column above it."""
    paths: list[dict[int, Condition]] = []
    for node, _, depth, condition, is_end in view.branches():
        path = dict(paths[depth - 1]) if depth else {}
        if condition:
            path[condition.feature] = path.get(condition.feature, condition).also(condition)
        paths[depth:] = [path]
        if is_end:
            yield node, tuple(map(view.text_of, path.values()))


def rule_at(view: TreeView, node: int, conditions: tuple[str, ...]) -> Rule:
    """The rule that ends at a node, with the figures of the tree's training rows."""
    nodes, predictions = view.nodes, view.predictions[node]
    is_mean = (
        nodes.outputs.criterion == VARIANCE and not view.model.classes and not view.adds_scores
    )
    return Rule(
        conditions,
        prediction=predictions[0] if len(predictions) == 1 else predictions,
        outcome=view.outcome(node),
        n_rows=int(nodes.n_rows[node]),
        support=float(nodes.weight[node] / nodes.weight[0]),
        confidence=view.confidence(node),
        spread=math.sqrt(nodes.impurity[node]) if is_mean and nodes.impurity[node] >= 0 else None,
    )
