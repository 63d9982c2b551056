"""One screen about a model, for someone who is no specialist."""

import textwrap
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gputrees.estimators.inspection import Inspector
from gputrees.explain.anomalies import anomaly_importances, fraction_of_anomalies
from gputrees.explain.diagnosis import out_of_bag_score, training_score, warnings_for
from gputrees.explain.given_rows import GivenRows
from gputrees.explain.leaf_rules import Rule
from gputrees.explain.main_rules import main_rules
from gputrees.explain.metrics import Assessment, Score, assess, chosen_scores
from gputrees.explain.wrapped_models import unwrap_for_description
from gputrees.text import counted, html_tag, printable

_FEATURES, _LABELS = 6, 5
_WIDTH, _BAR = 100, 20
_BAR_STYLE = "height:1em;background:#4477aa"
_SCORES_HEADING = "Scores (a loss, an error or a deviance should be low)"
_FLATTERED, _GIVEN = "on its training rows, which flatters it", "on the rows given"


class _Table(NamedTuple):
    """Rows of a name and figures. A row may end in a bar, whose length is a fraction."""

    heading: list[str]
    rows: list[list[str]]
    bars: list[float]


@dataclass(frozen=True, repr=False)
class Description:
    """What `describe` found. Print it, or leave it as the last line of a notebook's cell.

    Attributes
    ----------
    title : str
        The model and its settings.
    size : str
        Sentences on what it predicts, and how large it is.
    scores : dict of str to float
        Each name says which rows were scored.
    constant_scores : dict of str to float
        Under the same names, the scores of always giving the same answer, where they are known.
    features : dict of str to float
        The most important columns, with their shares of the importance.
    rules_title : str
        Says where the rules come from.
    rules : list of Rule
        Up to four.
    warnings : list of str
        Reasons not to trust the model, each with what to do next.
    """

    title: str
    size: str
    scores: dict[str, float]
    constant_scores: dict[str, float]
    features: dict[str, float]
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
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    scoring: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    qid: Any = None,
) -> Description:
    """Sum up a model on one screen: its size, scores, main columns and rules, and any warnings.

    The scores are the model's own loss and those that suit its task, each beside the score of a
    constant prediction.

    Parameters
    ----------
    model : estimator
        A fitted tree, forest, booster or imported model. It may be inside scikit-learn's
        `Pipeline`, `CalibratedClassifierCV`, `FrozenEstimator` or a search such as `GridSearchCV`.
    X : table of shape (n_samples, n_features), default=None
        Rows to try it on. Those that were not used in training tell the most.
    y : array-like of shape (n_samples,), default=None
        Their true targets, which scores and most warnings need.
    scoring : str, callable or list of them, default=None
        Scorers of scikit-learn's to show as well, such as "f1".
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights in the scores and the rules.
    offset : array-like of shape (n_samples,), default=None
        The rows' offsets, for a booster that was fitted with an offset. The constant prediction
        gets them too.
    qid : array-like of shape (n_samples,), default=None
        The rows' queries, which a ranker needs to be scored.

    Returns
    -------
    Description
        Print it, or leave it as the last line of a notebook's cell.
    """
    if X is None and y is not None:
        raise ValueError("describe needs X as well as y.")
    if y is None and not (scoring is None and sample_weight is None):
        raise ValueError("scoring and sample_weight need X and y.")
    inspector, X, importances, notes = unwrap_for_description(model, X, offset, qid)
    fitted = inspector.model
    given = None if X is None else GivenRows(inspector, X, y, sample_weight)
    scores: dict[str, list[Score | None]] = {}
    if importances is None:
        importances = anomaly_importances(inspector, given)
        scores[_GIVEN] = [fraction_of_anomalies(given)] if given else []
    elif not inspector.is_calibrated:
        scores[_FLATTERED] = [training_score(fitted)]
        scores["of trees on the rows that they did not see"] = [out_of_bag_score(inspector)]
    assessment: Assessment | None = None
    if given and given.targets is not None:
        assessment = assess(given, given.targets)
        chosen = [] if scoring is None else chosen_scores(given, given.targets, scoring)
        rows = _FLATTERED if given.are_training_rows else _GIVEN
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
    rules_title, rules = main_rules(fitted, given, importances)
    if inspector.is_calibrated and given is None:
        rules_title += ", before calibration"
    return Description(
        title=printable(_title(model, inspector.estimator)),
        size=printable(" ".join([_size(inspector), *notes])),
        scores={name: score.value for name, score in named.items()},
        constant_scores={name: s.constant for name, s in named.items() if s.constant is not None},
        features={printable(fitted.name_of(j)): float(importances[j]) for j in top},
        rules_title=rules_title,
        rules=rules,
        warnings=list(map(printable, warnings_for(inspector, importances, given, assessment))),
    )


def _title(model: Any, estimator: Any) -> str:
    """The settings of a whole pipeline could fill the screen."""
    settings = " ".join(repr(estimator).split())
    return settings if type(model) is type(estimator) else f"{settings} in a {type(model).__name__}"


def _size(inspector: Inspector) -> str:
    model, target_name = inspector.model, getattr(inspector.estimator, "target_name_", None)
    forest, task = model.forest, "a number"
    if model.scores_anomalies:
        task = "an anomaly score"
    elif inspector.is_ranker:
        task = "a score that ranks the rows of a query"
    elif model.n_outputs > 1:
        task = counted(model.n_outputs, "output")
    elif model.quantiles:
        task = counted(len(model.quantiles), "quantile")
    elif model.classes:
        classes = model.classes[0]
        labels = ", ".join(map(str, classes[:_LABELS])) + (
            ", ..." if len(classes) > _LABELS else ""
        )
        task = f"one of {len(classes):,} classes ({labels})"
    if isinstance(target_name, list):
        target_name = " and ".join(target_name)
    if target_name is not None:
        task = f"{target_name}, {task},"
    columns = counted(model.n_features, "column")
    if model.schema.categories:
        columns += f", {len(model.schema.categories):,} of them categorical"
    questions = counted(int(forest.depths().max()), "question")
    leaves, megabytes = forest.n_leaves().sum(), sum(array.nbytes for array in forest.trees) / 1e6
    memory = f"{megabytes:,.1f} MB" if megabytes >= 1 else f"{max(1000 * megabytes, 1):.0f} kB"
    return (
        f"Predicts {task} from {columns}. It has {counted(len(forest), 'tree')} with {leaves:,} "
        f"leaves, asks at most {questions} in a tree, and takes {memory}."
    )
