"""The few rules that `describe` shows. A figure of theirs is of true targets unless it says not."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gputrees.estimators.base_tree import BaseTree
from gputrees.estimators.inspection import fitted_model
from gputrees.estimators.trees import DecisionTreeClassifier, DecisionTreeRegressor
from gputrees.explain.given_rows import GivenRows
from gputrees.explain.leaf_rules import Rule, paths_to_ends, rule_at
from gputrees.explain.metrics import class_fractions, rare_class
from gputrees.explain.view import TreeView
from gputrees.kernels.layout.arrays import Float64Array, Int64Array
from gputrees.model.fitted import FittedModel
from gputrees.text import printable, rounded

_DEPTH, _N_RULES, _N_RARE_RULES, _N_FEATURES = 3, 4, 2, 12
_LEAST_SUPPORT = 0.02  # of an imitating rule, unless a class is rarer than that
_LEAST_LIFT = 1.5


class _Group(NamedTuple):
    """The rows that meet a rule's conditions. Fractions are of the classes."""

    rule: Rule
    true_fractions: Float64Array | None = None
    expected_fractions: Float64Array | None = None

    @property
    def fractions(self) -> Any:
        return self.expected_fractions if self.true_fractions is None else self.true_fractions

    def about(self, model: FittedModel, index: int) -> Rule:
        """Its rule, made to speak of one class."""
        label, true, expected = (
            model.classes[0][index],
            self.true_fractions,
            self.expected_fractions,
        )
        return replace(
            self.rule,
            prediction=label,
            outcome=printable(str(label)),
            confidence=None if true is None else float(true[index]),
            expected=None if expected is None else float(expected[index]),
        )


def small_tree(model: FittedModel, features: Any, for_classes: bool, **limits: Any) -> BaseTree:
    """A shallow tree to fit to the encoded values of some of the model's features."""
    kind = DecisionTreeClassifier if for_classes else DecisionTreeRegressor
    is_categorical = model.n_categories[features] > 0
    return kind(categorical_features=is_categorical, random_state=0, device="cpu", **limits)


def main_rules(
    model: FittedModel, given: GivenRows | None, importances: Float64Array
) -> tuple[str, list[Rule]]:
    """A title, and the rules with the most support or the most of a rare class."""
    if model.scores_anomalies:
        groups = _given_groups(given, *_imitate(given, importances)) if given else []
        highest = sorted((group.rule for group in groups), key=lambda rule: -rule.prediction)
        return "Rules for rows with an anomaly score over 0.5", [
            rule for rule in highest[:_N_RULES] if rule.prediction > 0.5
        ]
    is_own_tree = model.kind == "tree" and not (given and given.inspector.is_calibrated)
    if (
        given is None
        or model.n_outputs > 1
        or model.quantiles
        or (is_own_tree and given.targets is None)
    ):
        titles = {
            "tree": "Main rules, on its training rows",
            "forest": "Main rules of its first tree, on that tree's training rows",
            "booster": "Main rules of its first tree, which add to a score",
        }
        return titles[model.kind], _choose(model, _training_groups(TreeView(model, 0, _DEPTH)))
    if is_own_tree:
        title, tree = "Main rules, on the rows given", model
        nodes = given.inspector.leaves(given.values[given.sample.rows])[:, 0]
    else:
        title, (tree, nodes) = (
            "Rules that imitate it on the rows given",
            _imitate(given, importances),
        )
    return title, _choose(model, _given_groups(given, tree, nodes))


def _choose(model: FittedModel, groups: list[_Group]) -> list[Rule]:
    groups, chosen = sorted(groups, key=lambda group: -group.rule.support), []
    if groups and groups[0].fractions is not None:
        overall = np.sum([group.rule.support * group.fractions for group in groups], axis=0)
        if (rare := rare_class(overall)) is not None:
            for group in sorted(groups, key=lambda group: -group.fractions[rare])[:_N_RARE_RULES]:
                if (lift := float(group.fractions[rare] / overall[rare])) >= _LEAST_LIFT:
                    chosen.append(replace(group.about(model, rare), lift=lift))
    shown = {rule.conditions for rule in chosen}
    chosen += [group.rule for group in groups if group.rule.conditions not in shown]
    return chosen[:_N_RULES]


def _training_groups(view: TreeView) -> list[_Group]:
    has_fractions = view.nodes.outputs.are_classes and view.model.n_outputs == 1
    return [
        _Group(rule_at(view, node, conditions), view.nodes.value[node] if has_fractions else None)
        for node, conditions in paths_to_ends(view)
    ]


def _imitate(given: GivenRows, importances: Float64Array) -> tuple[FittedModel, Int64Array]:
    """A shallow tree of the model's predictions, and the leaf of each row of the sample."""
    model, (rows, predictions, weights) = given.inspector.model, given.sample
    features = np.argsort(-importances, kind="stable")[:_N_FEATURES].tolist()
    table, means = given.columns(features, rows), np.average(predictions, 0, weights)
    rare = rare_class(means) if model.classes else None
    support = _LEAST_SUPPORT if rare is None else min(_LEAST_SUPPORT, float(means[rare]))
    # A rare class may be nobody's likeliest, so the tree follows probabilities where it can.
    by_labels = predictions.shape[1] > _N_FEATURES
    targets = predictions.argmax(axis=1) if by_labels else predictions
    if model.classes and not by_labels:
        targets = predictions[:, -1] if len(means) <= 2 else predictions / np.sqrt(means + 1e-12)
    tree = small_tree(model, features, by_labels, max_depth=_DEPTH, min_samples_leaf=support)
    fitted = fitted_model(tree.fit(table, targets, weights))

    # The tree knows its categories by the model's codes.
    schema = model.schema.subset(features)
    categories = {
        j: [schema.categories[j][int(code)] for code in codes]
        for j, codes in fitted.schema.categories.items()
    }
    schema = replace(schema, categories=schema.categories | categories)
    return replace(fitted, schema=schema, names=list(map(model.name_of, features))), tree.apply(
        table
    )


def _given_groups(given: GivenRows, tree: FittedModel, leaves: Int64Array) -> list[_Group]:
    """`leaves` has the node of `tree` at which each row of the sample ends."""
    model, (rows, predictions, weights) = given.inspector.model, given.sample
    structure, groups = tree.forest.structure(0), []
    is_end = ~structure.auxiliary & ((structure.depth == _DEPTH) | structure.is_leaf)
    ends = np.flatnonzero(is_end & (structure.depth <= _DEPTH))
    for end, (_, conditions) in zip(ends, paths_to_ends(TreeView(tree, 0, _DEPTH)), strict=True):
        inside = np.flatnonzero((leaves >= end) & (leaves < structure.stop[end]))
        if not len(inside):
            continue
        expected = np.average(predictions[inside], 0, weights[inside])
        support = float(weights[inside].sum() / weights.sum())
        rule = Rule(conditions, expected[0], rounded(expected[0]), len(inside), support)
        truth = None if given.targets is None else given.targets[rows[inside], 0]
        if model.classes:
            true = None
            if truth is not None:
                true = class_fractions(truth.astype(np.int64), weights[inside], len(expected))
            group = _Group(rule, true, expected)
            groups.append(group._replace(rule=group.about(model, int(expected.argmax()))))
        elif truth is None:
            groups.append(_Group(replace(rule, outcome=f"it predicts {rule.outcome}")))
        else:
            mean = np.average(truth, weights=weights[inside])
            spread = float(np.average((truth - mean) ** 2, weights=weights[inside]) ** 0.5)
            rule = replace(rule, prediction=mean, outcome=rounded(mean), spread=spread)
            if not given.inspector.is_ranker:  # whose scores are not on the scale of y
                rule = replace(rule, expected=float(expected[0]))
            groups.append(_Group(rule))
    return groups
