"""One tree of any model as users see it: named, and with a multiway split as one node."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from gputrees.estimators.base import TreeEstimator, fitted
from gputrees.estimators.base_boosting import BaseBoosting
from gputrees.explain.conditions import Condition
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.trees import MULTIWAY
from gputrees.kernels.rules.routing import feature_in
from gputrees.text import counted, printable


class Branch(NamedTuple):
    node: int
    parent: int  # -1 for the root
    depth: int
    condition: Condition | None
    is_end: bool  # a leaf, or a split at the greatest depth that is shown


class TreeView:
    def __init__(self, model: TreeEstimator, tree: int | None, digits: int | None = 6) -> None:
        n_trees = len(fitted(model)._forest)
        if tree is None and n_trees > 1:
            raise TypeError(f"This model has {n_trees:,} trees. Choose one, as in `tree=0`.")
        if tree is not None and not (isinstance(tree, Integral) and -n_trees <= tree < n_trees):
            raise ValueError(f"tree must be a number from 0 to {n_trees - 1}, not {tree!r}.")
        self.model, self.number, self._digits = model, (tree or 0) % n_trees, digits
        self.nodes = model._forest.nodes(self.number)
        self.adds_scores = isinstance(model, BaseBoosting)
        self._found_digits: dict[int, int] = {}

    def branches(self, max_depth: int | None = None) -> Iterator[Branch]:
        """Depth first, from the root."""
        if max_depth is not None and max_depth < 1:
            raise ValueError(f"max_depth must be None or at least 1, not {max_depth}.")
        nodes, waiting = self.nodes, {-1: [None]}
        shown = np.flatnonzero(~nodes.hidden & (nodes.depth <= (max_depth or len(nodes))))
        tree_info = (own[shown].tolist() for own in (nodes.parent, nodes.depth, nodes.is_leaf))
        for node, parent, depth, is_leaf in zip(shown.tolist(), *tree_info, strict=True):
            is_end = is_leaf or depth == max_depth
            if not is_end:
                waiting[node] = self._conditions(node)[::-1]
            yield Branch(node, parent, depth, waiting[parent].pop(), is_end)

    def _conditions(self, node: int) -> list[Any]:
        nodes, feature_flags = self.nodes, int(self.nodes.feature_flags[node])
        feature, missing_left = feature_in(feature_flags), bool(feature_flags & 1)
        categories = self.model._schema.categories.get(feature)
        if categories is None or feature in self.model._schema.ordered:
            threshold = float(nodes.threshold[node])
            return [
                Condition(feature, missing_left, high=threshold),
                Condition(feature, not missing_left, threshold),
            ]
        left = nodes.categories_left(node, len(categories))
        if not feature_flags & MULTIWAY:
            return [
                Condition(feature, missing_left, categories=left),
                Condition(feature, not missing_left, categories=~left),
            ]
        each = [
            Condition(feature, False, categories=np.arange(len(left)) == own)
            for own in np.flatnonzero(left)
        ]
        return each + [Condition(feature, True, categories=np.zeros_like(left))] * missing_left

    def text_of(self, condition: Condition) -> str:
        name = self.model._name_of(condition.feature)
        return printable(
            condition.text(name, self.model._schema, self._digits_of(condition.feature))
        )

    def _digits_of(self, feature: int) -> int | None:
        """Enough to tell the feature's thresholds in this tree apart."""
        if self._digits and feature not in self._found_digits:
            nodes = self.nodes
            own = np.unique(nodes.threshold[~nodes.is_leaf & (nodes.feature == feature)])
            own = own[np.isfinite(own)]
            finest = (np.diff(own) / np.maximum(abs(own[1:]), abs(own[:-1]))).min(initial=1)
            self._found_digits[feature] = max(self._digits, 2 - int(np.log10(finest)))
        return self._found_digits.get(feature)

    @property
    def predictions(self) -> Array:
        """[node], or [node, output]. A booster's tree predicts an addition to one raw score."""
        model, values = self.model, self.nodes.value
        if self.adds_scores:
            return values[:, self.number % values.shape[1]]
        return (
            model._labels_from_proba(values)
            if self.nodes.outputs.are_classes
            else model._decode_targets(values)
        )

    def outcome(self, prediction: Any) -> str:
        model = self.model
        if not self.adds_scores:
            form = "{}" if self.nodes.outputs.are_classes else "{:.6g}"
            return printable(", ".join(form.format(part) for part in np.ravel(prediction)))
        classes = getattr(model, "classes_", ())
        label = (
            classes[self.number % len(classes) if len(classes) > 2 else -1]
            if len(classes)
            else None
        )
        return printable(f"{prediction:+.6g}" + ("" if label is None else f" for {label}"))

    def size(self, node: int) -> str:
        return counted(self.nodes.n_rows[node], "row")
