"""One screen about a model, for someone who is no specialist."""

import textwrap
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.inspection import Inspector
from gputrees.explain.diagnosis import out_of_bag_score, training_score, warnings_for
from gputrees.explain.evidence import Evidence
from gputrees.explain.leaf_rules import Rule
from gputrees.explain.main_rules import main_rules
from gputrees.explain.metrics import Assessment, assess, chosen_scores
from gputrees.model.fitted import FittedModel
from gputrees.text import counted, html_tag, printable

_FEATURES, _LABELS = 6, 5
_WIDTH, _BAR = 100, 20
_BAR_STYLE = "height:1em;background:#4477aa"
_SCORES_HEADING = "Scores (a loss, an error or a deviance should be low)"
_FLATTERED = "on its training rows, which flatters it"


class _Table(NamedTuple):
    """Rows of a name and figures. A row may end in a bar, whose length is a fraction."""

    heading: list[str]
    rows: list[list[str]]
    bars: list[float]


@dataclass(frozen=True, repr=False)
class Description:
    """Print it, or leave it as the last line of a notebook's cell."""

    title: str
    size: str
    scores: dict[str, float]
    constant_scores: dict[str, float]  # of always giving the same answer, where that is known
    features: dict[str, float]  # the most important, with their shares
    rules_title: str
    rules: list[Rule]
    warnings: list[str]

    def _tables(self) -> list[_Table]:
        scores = [
            [name, _figure(score), _figure(self.constant_scores.get(name))]
            for name, score in self.scores.items()
        ]
        features = [[name, f"{importance:.1%}"] for name, importance in self.features.items()]
        tables = [
            _Table([_SCORES_HEADING, "Model", "Constant"], scores, [0] * len(scores)),
            _Table(["Columns that it uses most", ""], features, list(self.features.values())),
        ]
        return [table for table in tables if table.rows]

    def _lists(self) -> dict[str, list[str]]:
        lists = {self.rules_title: list(map(str, self.rules)), "Warnings": self.warnings}
        return {title: items for title, items in lists.items() if items}

    def __repr__(self) -> str:
        blocks = [[*textwrap.wrap(self.title, _WIDTH), *textwrap.wrap(self.size, _WIDTH)]]
        for heading, rows, bars in self._tables():
            rows = [heading, *([f"  {name}", *figures] for name, *figures in rows)]
            first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
            lines = [
                [name.ljust(first), *map(str.rjust, figures, others), "#" * round(bar * _BAR)]
                for (name, *figures), bar in zip(rows, [0, *bars], strict=True)
            ]
            blocks.append(["  ".join(line).rstrip() for line in lines])
        for title, items in self._lists().items():
            indents = {"initial_indent": "  - ", "subsequent_indent": "    "}
            blocks.append([title, *map(textwrap.TextWrapper(_WIDTH, **indents).fill, items)])  # type: ignore[arg-type]
        return "\n\n".join(map("\n".join, blocks))

    def _repr_html_(self) -> str:
        parts = [html_tag("h3", self.title), html_tag("p", self.size)]
        for heading, rows, bars in self._tables():
            parts += ["<table><tr>", *(html_tag("th", text) for text in heading), "</tr>"]
            for row, bar in zip(rows, bars, strict=True):
                drawn = f'<td><div style="width:{bar * _BAR:.1f}em;{_BAR_STYLE}"></div></td>'
                parts += ["<tr>", *(html_tag("td", text) for text in row), drawn, "</tr>"]
            parts.append("</table>")
        for title, items in self._lists().items():
            parts += [html_tag("h4", title), "<ul>", *(html_tag("li", x) for x in items), "</ul>"]
        # The classes keep MathJax from reading dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _figure(score: float | None) -> str:
    if score is None:
        return ""
    if abs(score) >= 1000:
        return f"{score:,.0f}" if abs(score) < 1e12 else f"{score:.3g}"
    return f"{score:.3f}" if abs(score) >= 0.1 or score == 0 else f"{score:#.3g}"


def describe(
    model: TreeEstimator,
    X: Any = None,
    y: Any = None,
    *,
    scoring: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    qid: Any = None,
) -> Description:
    """Settings, size, scores, main columns and rules, and warnings.

    Rows that were not used in training tell most. The scores are the model's own loss and those
    that suit its task, each beside that of a constant prediction. `scoring` adds a scorer of
    scikit-learn's, or a list of them. `sample_weight` weighs the rows in scores and rules.

    A booster that was fitted with an `offset` needs that of these rows, which the constant
    prediction then gets too. A ranker needs their `qid` to be scored.
    """
    inspector = Inspector(model, offset, qid)
    if X is None and y is not None:
        raise ValueError("describe needs X as well as y.")
    if y is None and not (scoring is None and sample_weight is None):
        raise ValueError("scoring and sample_weight need X and y.")
    fitted, importances = inspector.model, model.feature_importances_
    evidence = None if X is None else Evidence(inspector, X, y, sample_weight)
    scores = {
        _FLATTERED: [training_score(fitted)],
        "of trees on the rows that they did not see": [out_of_bag_score(inspector)],
    }
    assessment: Assessment | None = None
    if evidence and evidence.targets is not None:
        assessment = assess(evidence, evidence.targets)
        chosen = [] if scoring is None else chosen_scores(evidence, evidence.targets, scoring)
        rows = _FLATTERED if evidence.are_training_rows else "on the rows given"
        scores[rows] = [*chosen, assessment.loss, *assessment.others, assessment.default]
    named = {
        printable(f"{score.name} {rows}"): score
        for rows in scores
        for score in scores[rows]
        if score
    }
    top = [
        j for j in np.argsort(-importances, kind="stable")[:_FEATURES].tolist() if importances[j]
    ]
    rules_title, rules = main_rules(fitted, evidence, importances)
    return Description(
        title=printable(" ".join(repr(model).split())),
        size=printable(_size(fitted, getattr(model, "target_name_", None))),
        scores={name: score.value for name, score in named.items()},
        constant_scores={name: s.constant for name, s in named.items() if s.constant is not None},
        features={printable(fitted.name_of(j)): float(importances[j]) for j in top},
        rules_title=rules_title,
        rules=rules,
        warnings=list(map(printable, warnings_for(inspector, importances, evidence, assessment))),
    )


def _size(model: FittedModel, target_name: str | None) -> str:
    forest, task = model.forest, "a number"
    if model.n_outputs > 1:
        task = counted(model.n_outputs, "output")
    elif model.quantiles:
        task = counted(len(model.quantiles), "quantile")
    elif model.classes:
        classes = model.classes[0]
        labels = ", ".join(map(str, classes[:_LABELS])) + (
            ", ..." if len(classes) > _LABELS else ""
        )
        task = f"one of {len(classes):,} classes ({labels})"
    if target_name is not None:
        task = f"{target_name}, {task},"
    columns = counted(model.n_features, "column")
    if model.schema.categories:
        columns += f", {len(model.schema.categories):,} of them categories"
    questions = counted(int(forest.depths().max()), "question")
    leaves, megabytes = forest.n_leaves().sum(), sum(array.nbytes for array in forest.trees) / 1e6
    return (
        f"Predicts {task} from {columns}. It has {counted(len(forest), 'tree')} with {leaves:,} "
        f"leaves, asks at most {questions} in a tree, and takes "
        f"{megabytes:,.2f} MB."
    )
