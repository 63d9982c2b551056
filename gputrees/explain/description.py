"""One screen about a model, for someone who is no specialist."""

import copy
import html
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import is_classifier

from gputrees.data.arrays import to_host
from gputrees.estimators.base import TreeEstimator, fitted
from gputrees.estimators.base_boosting import BaseBoosting
from gputrees.estimators.base_tree import BaseTree
from gputrees.explain.diagnosis import (
    Evidence,
    has_plain_oob_score,
    small_tree,
    training_score,
    warnings_for,
)
from gputrees.explain.leaf_rules import Rule, rules
from gputrees.explain.scores import default_scores, score_name
from gputrees.kernels.layout.arrays import Array
from gputrees.text import counted, printable

_FEATURES, _RULES, _RULE_DEPTH, _LABELS = 6, 4, 3, 5
_WIDTH, _BAR = 100, 20
_BAR_STYLE = "height:1em;background:#4477aa"
_IMITATED_ROWS = 20_000


@dataclass(frozen=True, repr=False)
class Description:
    """Print it, or leave it as the last line of a notebook's cell."""

    title: str
    size: str
    scores: dict[str, float]
    features: dict[str, float]  # the most important, with their shares
    rules_title: str
    rules: list[Rule]
    warnings: list[str]

    def _lists(self) -> dict[str, list[str]]:
        return {self.rules_title: list(map(str, self.rules)), "Warnings": self.warnings}

    def _tables(self) -> dict[str, list[tuple[str, str, float]]]:
        return {
            "Scores (1 is perfect)": [(name, f"{own:.3f}", 0) for name, own in self.scores.items()],
            "Columns that it uses most": [
                (name, f"{own:.1%}", own) for name, own in self.features.items()
            ],
        }

    def __repr__(self) -> str:
        blocks = [[self.title, *textwrap.wrap(self.size, _WIDTH)]]
        for title, rows in self._tables().items():
            width = max((len(row[0]) for row in rows), default=0)
            lines = [
                f"  {name:{width}}  {text:>6}  {'#' * round(bar * _BAR)}".rstrip()
                for name, text, bar in rows
            ]
            blocks += [[title, *lines]] * bool(rows)
        for title, items in self._lists().items():
            lines = [
                textwrap.fill(item, _WIDTH, initial_indent="  - ", subsequent_indent="    ")
                for item in items
            ]
            blocks += [[title, *lines]] * bool(items)
        return "\n\n".join(map("\n".join, blocks))

    def _repr_html_(self) -> str:
        parts = [_tag("h3", self.title), _tag("p", self.size)]
        for title, rows in self._tables().items():
            cells = (
                f"<tr>{_tag('td', name)}{_tag('td', text)}<td>"
                f'<div style="width:{bar * _BAR:.1f}em;{_BAR_STYLE}"></div></td></tr>'
                for name, text, bar in rows
            )
            parts += [_tag("h4", title), "<table>", *cells, "</table>"] * bool(rows)
        for title, items in self._lists().items():
            parts += [
                _tag("h4", title),
                "<ul>",
                *(_tag("li", item) for item in items),
                "</ul>",
            ] * bool(items)
        # The classes keep MathJax from reading dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _tag(name: str, text: str) -> str:
    return f"<{name}>{html.escape(text)}</{name}>"


def describe(model: TreeEstimator, X: Any = None, y: Any = None) -> Description:
    """Size, scores, main columns and rules, and warnings. Rows not used in training tell most."""
    importances = fitted(model).feature_importances_
    if X is None and y is not None:
        raise ValueError("describe needs X as well as y.")
    values = None if X is None else model._read_values(X)
    seen = None if y is None else _evidence(model, X, y, values)
    top = [
        j for j in np.argsort(-importances, kind="stable")[:_FEATURES].tolist() if importances[j]
    ]
    return Description(
        type(model).__name__,
        printable(_size(model)),
        _scores(model, seen),
        {printable(model._name_of(j)): float(importances[j]) for j in top},
        *_main_rules(model, X, values, importances),
        list(map(printable, warnings_for(model, importances, seen))),
    )


def _evidence(model: TreeEstimator, X: Any, y: Any, values: Array) -> Evidence:
    raw = to_host(model._raw_scores(X))
    targets = model._validation_targets(y, len(raw))
    score, constant = float(default_scores(model, raw[:, None], targets, None)[0]), 0.0
    if is_classifier(model):
        constant = np.unique(targets, axis=0, return_counts=True)[1].max() / len(targets)
    is_training = model._has_seen(values, targets)
    return Evidence(X, y, values, targets, score, float(constant), is_training)


def _size(model: TreeEstimator) -> str:
    forest, task = model._forest, "a number"
    if model.n_outputs_ > 1:
        task = counted(model.n_outputs_, "output")
    elif is_classifier(model):
        labels = [*map(str, model.classes_[:_LABELS]), *["..."] * (len(model.classes_) > _LABELS)]
        task = f"one of {len(model.classes_):,} classes ({', '.join(labels)})"
    columns = counted(forest.n_features, "column")
    if model._schema.categories:
        columns += f", {len(model._schema.categories):,} of them categories"
    leaves, megabytes = forest.n_leaves().sum(), sum(array.nbytes for array in forest.trees) / 1e6
    return (
        f"Predicts {task} from {columns}. It has {counted(len(forest), 'tree')} with {leaves:,} "
        f"leaves, asks at most {counted(forest.depths().max(), 'question')} in a tree, and takes "
        f"{megabytes:,.2f} MB."
    )


def _scores(model: TreeEstimator, seen: Evidence | None) -> dict[str, float]:
    name, scores = score_name(model), {}
    name = name[0].upper() + name[1:]
    if (trained := training_score(model)) is not None:
        scores[f"{name} on its training rows, which flatters it"] = trained
    if has_plain_oob_score(model):
        scores[f"{name} of trees on the rows that they did not see"] = model.oob_score_
    if seen:
        rows = "its training rows, which flatters it" if seen.is_training else "the rows given"
        scores[f"{name} on {rows}"] = seen.score
        scores[f"{name} of always giving the same answer"] = seen.constant_score
    return scores


def _main_rules(
    model: TreeEstimator, X: Any, values: Array, importances: Array
) -> tuple[str, list[Rule]]:
    if isinstance(model, BaseTree):
        return "Main rules", rules(model, _RULE_DEPTH)[:_RULES]
    if X is None:
        title = "Main rules of its first tree" + ", which add to a score" * isinstance(
            model, BaseBoosting
        )
        return title, rules(model, _RULE_DEPTH, tree=0)[:_RULES]
    features = np.argsort(-importances, kind="stable")[: 2 * _FEATURES]
    rows = np.random.default_rng(0).permutation(values.shape[0])[:_IMITATED_ROWS]
    table = (
        values.tocsr()[rows][:, features].toarray()
        if issparse(values)
        else to_host(values)[np.ix_(rows, features)]
    )
    tree = small_tree(model, features, max_depth=_RULE_DEPTH, min_samples_leaf=0.02)
    tree.fit(table, to_host(model.predict(X))[rows])
    return "Rules that imitate it on the rows given", rules(_in_terms_of(model, tree, features))[
        :_RULES
    ]


def _in_terms_of(model: TreeEstimator, tree: BaseTree, features: Array) -> BaseTree:
    """Give a tree on encoded values the names, categories and units of the model's columns."""
    schema, own = model._schema, copy.copy(tree._schema)
    places = list(enumerate(features.tolist()))
    own.categories = {
        i: [schema.categories[j][int(code)] for code in own.categories[i]]
        for i, j in places
        if i in own.categories
    }
    own.units = {i: schema.units[j] for i, j in places if j in schema.units}
    own.origins = {i: schema.origins[j] for i, j in places if j in schema.origins}
    tree._schema, tree._names = own, list(map(model._name_of, features))
    return tree
