"""One tree of any model as users see it: named, and with a multiway split as one node."""

from collections.abc import Iterator
from functools import cached_property
from numbers import Integral
from typing import NamedTuple

import numpy as np

from gputrees.explain.conditions import Condition
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.forest import ABSOLUTE, ENTROPY, POISSON
from gputrees.kernels.layout.trees import MULTIWAY
from gputrees.model.fitted import FittedModel
from gputrees.text import counted, percent, printable, rounded

_IMPURITY_NAMES = {ENTROPY: "entropy", POISSON: "Poisson deviance", ABSOLUTE: "absolute error"}
_NOISE = 1e-9  # of a tree's largest value; a smaller one is what rounding left of 0
_MOST_LISTED = 4  # of a node's values, where it has one for each of many outputs


class Branch(NamedTuple):
    """A node, and the way into it."""

    node: int
    parent: int  # -1 for the root
    depth: int
    condition: Condition | None
    is_end: bool  # a leaf, or a split at the greatest depth that is shown


class TreeView:
    """Tree number `tree` down to `max_depth`, with thresholds of `digits` digits, or exact."""

    def __init__(
        self,
        model: FittedModel,
        tree: int | None,
        max_depth: int | None = None,
        digits: int | None = 6,
    ) -> None:
        n_trees = len(model.forest)
        if tree is None and n_trees > 1:
            raise TypeError(f"This model has {n_trees:,} trees. Choose one, as in `tree=0`.")
        if tree is not None and not (isinstance(tree, Integral) and -n_trees <= tree < n_trees):
            raise ValueError(f"tree must be a number from 0 to {n_trees - 1}, not {tree!r}.")
        if max_depth is not None and max_depth < 1:
            raise ValueError(f"max_depth must be None or at least 1, not {max_depth}.")
        self.model, self.number, self.max_depth = model, (tree or 0) % n_trees, max_depth
        # One level more tells the leaves from the splits that are cut off.
        self.nodes = model.forest.nodes(self.number, None if max_depth is None else max_depth + 1)
        self.adds_scores = model.kind == "booster"
        self._digits, self._digits_by_feature = digits, dict[int, int]()

    def branches(self) -> Iterator[Branch]:
        """Depth first, from the root."""
        nodes = self.nodes
        waiting: dict[int, Iterator[Condition | None]] = {-1: iter([None])}
        shown = np.flatnonzero(~nodes.auxiliary & (nodes.depth <= (self.max_depth or len(nodes))))
        columns = (column[shown].tolist() for column in (nodes.parent, nodes.depth, nodes.is_leaf))
        open_splits: list[int] = []
        without_gaps = [frozenset[int]()]  # by depth: the features whose missing values went away
        for node, parent, depth, is_leaf in zip(shown.tolist(), *columns, strict=True):
            while len(open_splits) > depth:  # their conditions can hold large bitsets
                del waiting[open_splits.pop()]
            is_end = is_leaf or depth == self.max_depth
            if not is_end:
                waiting[node] = self._conditions(node)
                open_splits.append(node)
            if condition := next(waiting[parent]):
                above = without_gaps[depth - 1]
                if condition.feature in above:
                    condition = condition._replace(missing=False)
                without_gaps[depth:] = [above if condition.missing else above | {condition.feature}]
            yield Branch(node, parent, depth, condition, is_end)

    def _conditions(self, node: int) -> Iterator[Condition]:
        """Of a split's children, in order."""
        nodes, feature = self.nodes, int(self.nodes.feature[node])
        missing_left, count = (
            bool(nodes.feature_flags[node] & 1),
            int(self.model.n_categories[feature]),
        )
        if not count:
            yield Condition(feature, missing_left, high=float(nodes.threshold[node]))
            yield Condition(feature, not missing_left, low=float(nodes.threshold[node]))
        elif nodes.feature_flags[node] & MULTIWAY:
            for category in np.flatnonzero(nodes.categories_left(node, count)).tolist():
                yield Condition(feature, False, categories=1 << category)
            if missing_left:
                yield Condition(feature, True, categories=0)
        else:
            packed = np.packbits(nodes.categories_left(node, count), bitorder="little")
            left = int.from_bytes(packed.tobytes(), "little")
            yield Condition(feature, missing_left, categories=left)
            yield Condition(feature, not missing_left, categories=left ^ ((1 << count) - 1))

    def text_of(self, condition: Condition) -> str:
        """A condition in the terms of the user's table."""
        name, digits = self.model.name_of(condition.feature), self._digits_of(condition.feature)
        return printable(condition.text(name, self.model.schema, digits))

    def _digits_of(self, feature: int) -> int | None:
        """Enough to tell the feature's thresholds in this tree apart."""
        if self._digits and feature not in self._digits_by_feature:
            nodes = self.nodes
            ends = np.unique(nodes.threshold[~nodes.is_leaf & (nodes.feature == feature)])
            ends = ends[np.isfinite(ends)]
            finest = (np.diff(ends) / np.maximum(abs(ends[1:]), abs(ends[:-1]))).min(initial=1)
            self._digits_by_feature[feature] = max(self._digits, 2 - int(np.log10(finest)))
        return self._digits_by_feature.get(feature)

    @cached_property
    def predictions(self) -> Array:
        """[node, output]. A booster's tree predicts an addition to one raw score, or to each."""
        values, classes = self.nodes.value, self.model.classes
        if self.adds_scores:
            return values[:, self.model.columns_of(self.number)]
        if not classes:
            return values
        fractions = np.split(values, self.nodes.outputs.first_columns[1:-1], axis=1)
        labels = [
            names[part.argmax(axis=1)] for names, part in zip(classes, fractions, strict=True)
        ]
        is_mixed = len({names.dtype.kind for names in classes}) > 1  # numbers must not become text
        return np.stack(labels, axis=1, dtype=object if is_mixed else None)

    def confidence(self, node: int) -> float | None:
        """The predicted class's fraction of a node's weight; of several outputs, the least."""
        outputs = self.nodes.outputs
        if not outputs.are_classes:
            return None
        return float(np.maximum.reduceat(self.nodes.value[node], outputs.first_columns[:-1]).min())

    def outcome(self, node: int, digits: int = 6) -> str:
        """A node's prediction, as text."""
        return ", ".join(self._outcomes(node, digits))

    def _outcomes(self, node: int, digits: int) -> list[str]:
        """For each output, or for the largest of a booster's additions."""
        if self.nodes.outputs.are_classes:
            return [printable(str(label)) for label in self.predictions[node]]
        values = np.where(abs(self.predictions[node]) < self._noise, 0.0, self.predictions[node])
        values += 0.0  # never -0.0
        if not self.adds_scores:
            return [rounded(value, digits) for value in values]
        if not self.model.classes and self.model.forest.n_columns == 1:
            return [f"{values[0]:+.{digits}g}"]
        names = self.model.column_names[self.model.columns_of(self.number)]
        shown = np.sort(np.argsort(-values if self.model.classes else -abs(values))[:_MOST_LISTED])
        parts = [printable(f"{values[column]:+.{digits}g} for {names[column]}") for column in shown]
        return [*parts, "..."] if len(values) > len(shown) else parts

    @cached_property
    def _noise(self) -> Array:
        """For each output. A leaf's value is no mean of means, so it is never noise."""
        sizes = abs(self.predictions)
        leaves = np.where(sizes > 0, sizes, np.inf)[self.nodes.is_leaf]
        return np.minimum(_NOISE * sizes.max(axis=0), leaves.min(axis=0))

    def title(self, branch: Branch, digits: int = 6) -> str:
        """The question that a node asks or, where the view ends, its prediction."""
        if not branch.is_end:
            return printable(f"{self.model.name_of(int(self.nodes.feature[branch.node]))}?")
        if self.predictions.shape[1] > 1:
            return "→ adds" if self.adds_scores else "→ predicts"
        return f"→ {self.outcome(branch.node, digits)}"

    def value_lines(self, branch: Branch, digits: int = 6) -> list[str]:
        """A node's classes or, if it has none to list, the values that its title does not give."""
        outcomes = self._outcomes(branch.node, digits)
        if len(outcomes) == 1:
            lines = self.class_lines(branch.node)
            return lines if lines or branch.is_end else [f"value {outcomes[0]}"]
        if self.adds_scores:
            return outcomes
        lines = [f"y{output}: {text}" for output, text in enumerate(outcomes[:_MOST_LISTED])]
        return [*lines, "..."] if len(outcomes) > _MOST_LISTED else lines

    def size(self, node: int) -> str:
        """A node's training rows, as text."""
        return counted(self.nodes.n_rows[node], "row")

    def impurity(self, node: int) -> str | None:
        """A node's impurity as text, with its name; None if the tree has none."""
        outputs, impurity = self.nodes.outputs, self.nodes.impurity[node]
        if self.adds_scores or np.isnan(impurity):
            return None
        name = _IMPURITY_NAMES.get(outputs.criterion, "gini" if outputs.are_classes else "variance")
        return f"{name} {impurity:.3f}" if outputs.are_classes else f"{name} {rounded(impurity, 4)}"

    def class_lines(self, node: int, most: int = 3) -> list[str]:
        """Lines for up to `most` classes: the name, any count of rows, and the fraction."""
        if not self.nodes.outputs.are_classes or self.model.n_outputs > 1:
            return []
        fractions, classes, lines = self.nodes.value[node], self.model.classes[0], []
        shown = np.arange(len(classes))
        if len(classes) > most:
            shown = np.argsort(-fractions, kind="stable")[: min(most, np.count_nonzero(fractions))]
        for index in shown.tolist():
            amount = percent(fractions[index])
            if self._has_counts:
                amount = f"{round(fractions[index] * self.nodes.n_rows[node]):,} ({amount})"
            lines.append(f"{printable(str(classes[index]))}: {amount}")
        return lines

    @cached_property
    def _has_counts(self) -> bool:
        """Whether every row weighs the same, so that fractions of weight are fractions of rows."""
        nodes = self.nodes
        is_even = np.allclose(
            nodes.weight * nodes.n_rows[0], nodes.n_rows * nodes.weight[0], 1e-12, 0
        )
        counts = nodes.value[0] * nodes.n_rows[0]
        return is_even and np.allclose(counts, np.rint(counts), 0, 1e-6)
