"""Signs that a model should not be trusted, each with a next step."""

import re
from collections.abc import Iterator

import numpy as np

from gputrees.estimators.inspection import Inspector
from gputrees.explain.given_rows import GivenRows
from gputrees.explain.main_rules import small_tree
from gputrees.explain.metrics import Assessment, Score, row_losses
from gputrees.explain.scores import score_name
from gputrees.kernels.layout.arrays import Float64Array
from gputrees.kernels.layout.forest import VARIANCE
from gputrees.kernels.layout.trees import leaf_offsets
from gputrees.model.fitted import FittedModel

_LEAST_ROWS = 30  # for any sign to mean something
_SUSPECTS = 5
_TREES_READ = 20
_LEFT_BY_A_LEAK = 0.02  # of the error of a constant prediction
_FEW_ROWS_IN_LEAF = 10
_USEFUL_AUC = 0.6
# Such as 1,234.5, $12 or 15%; but not 00501, which is a code.
_NUMBER = re.compile(
    r"\s*[-+]?[$€£]?\s*(0|[1-9][\d, ]*)?([.,]\d+)?(?<=\d)([eE][-+]?\d+)?\s*[%$€£]?\s*"
)
# Such as 2024-01-31, 31/01/2024 or 31 Jan 2024, with or without a time.
_DATE = re.compile(
    r"\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ](\d{4}|\d\d))"
    r"([T ]\d\d?:\d\d.*)?\s*"
)
_READ_AS_TEXT = {"numbers": _NUMBER, "dates": _DATE}
_LEAST_LABELS = 10  # which are too many for grades or sizes


def warnings_for(
    inspector: Inspector,
    importances: Float64Array,
    given: GivenRows | None,
    assessment: Assessment | None,
) -> Iterator[str]:
    """`assessment` is on the `given`, if that has targets."""
    model = inspector.model
    as_text = {kind: _text_like(model, pattern) for kind, pattern in _READ_AS_TEXT.items()}
    if model.scores_anomalies:
        yield from _text_warnings(model, as_text)
    if model.scores_anomalies or model.forest.n_rows()[0] < _LEAST_ROWS:
        return
    labelled = given if assessment else None
    for feature in _leaking(model, importances, labelled):
        yield (
            f"{model.name_of(feature)!r} alone gives the answer almost perfectly. If it is known "
            "only once the outcome is, it leaks the target: drop it and train again."
        )
    identifiers = _like_identifiers(model, importances, labelled)
    if features := sorted(identifiers.difference(*as_text.values())):
        yield (
            f"{_listed(model, features)} may be an identifier, as most rows have a value of their "
            "own. Trees can only memorise one: drop it and train again."
        )
    yield from _text_warnings(model, as_text)
    fresh = labelled if labelled and not labelled.are_training_rows else None
    if model.kind == "booster":
        overfitting = _too_many_rounds(inspector, fresh)
    else:
        overfitting = _overfitting(inspector, assessment if fresh else None)
    yield from filter(None, [overfitting, _no_better_than_constant(model, labelled, assessment)])


def _text_warnings(model: FittedModel, as_text: dict[str, list[int]]) -> Iterator[str]:
    for kind, features in as_text.items():
        if features:
            yield (
                f"{_listed(model, features)} holds {kind} that were read as text, so the trees "
                "ignore their order. Unless they are codes, convert them and train again."
            )


def _listed(model: FittedModel, features: list[int]) -> str:
    return ", ".join(repr(model.name_of(feature)) for feature in features[:_SUSPECTS])


def training_score(model: FittedModel) -> Score | None:
    """The accuracy or the R² of a single tree, from its leaves."""
    if model.kind != "tree" or model.n_outputs > 1:
        return None
    if model.classes:  # from the records, as a table of nodes by classes can be huge
        (splits, leaf_values, _), nodes = model.forest.tree(0), model.forest.structure(0)
        is_fraction = leaf_values["output_flags"] >> 1 < model.forest.n_columns
        fractions = np.where(is_fraction, leaf_values["value"], 0)
        largest = np.maximum.reduceat(fractions, leaf_offsets(splits))
        accuracy = np.average(largest, weights=nodes.weight[nodes.is_leaf])
        return Score("Accuracy", float(accuracy), float(model.forest.nodes(0, 0).value.max()))
    nodes = model.forest.nodes(0)
    if nodes.outputs.criterion != VARIANCE or not nodes.impurity[0] > 0:
        return None
    left = np.average(nodes.impurity[nodes.is_leaf], weights=nodes.weight[nodes.is_leaf])
    return Score("R²", float(1 - left / nodes.impurity[0]), 0.0)


def out_of_bag_score(inspector: Inspector) -> Score | None:
    """A forest's `oob_score_`, if that is an accuracy or an R²."""
    forest, model = inspector.estimator, inspector.model
    if getattr(forest, "oob_score", None) is not True or not hasattr(forest, "oob_score_"):
        return None
    if not model.classes:
        return Score("R²", forest.oob_score_, 0.0)
    constant = None
    if model.n_outputs == 1 and forest.class_weight is None:
        numbers = range(min(len(model.forest), _TREES_READ))
        constant = float(np.mean([model.forest.nodes(n, 0).value for n in numbers], axis=0).max())
    return Score("Accuracy", forest.oob_score_, constant)


def _leaking(
    model: FittedModel, importances: Float64Array, labelled: GivenRows | None
) -> list[int]:
    suspects = [j for j in np.argsort(-importances)[:_SUSPECTS].tolist() if importances[j] > 0.05]
    if model.n_features == 1:
        return []
    if labelled and len(labelled.sample.rows) >= _LEAST_ROWS:
        return [j for j in suspects if _error_alone(model, j, labelled) <= _LEFT_BY_A_LEAK]
    if model.kind == "booster":
        return [j for j in suspects if importances[j] >= 1 - _LEFT_BY_A_LEAK / 2]
    found = set()
    for number in range(min(len(model.forest), _TREES_READ)):
        nodes = model.forest.nodes(number, max_depth=1)
        children = np.flatnonzero((nodes.parent == 0) & ~nodes.auxiliary)
        left = nodes.impurity[children] @ nodes.weight[children] / nodes.weight[0]
        has_few_branches = 0 < len(children) <= nodes.n_rows[0] / 10
        if has_few_branches and left <= _LEFT_BY_A_LEAK * nodes.impurity[0]:
            found.add(int(nodes.feature[0]))
    return sorted(found)


def _error_alone(model: FittedModel, feature: int, labelled: GivenRows) -> float:
    """Of a tree on one column, on rows that it has not seen, over that of a constant."""
    assert labelled.targets is not None
    rows = labelled.sample.rows
    # With a constant category beside it, the kernel compiled for the imitating tree serves again.
    features = [feature, *np.flatnonzero(model.n_categories)[:1]]
    column, y = labelled.columns(features, rows), labelled.targets[rows]
    column[:, 1:] = 0
    learns = np.random.default_rng(0).permutation(len(y)) < len(y) * 2 // 3
    counts = np.unique(y[~learns], axis=0, return_counts=True)[1]
    if len(counts) == 1:
        return np.inf
    y = y[:, 0] if model.n_outputs == 1 else y
    tree = small_tree(model, features, bool(model.classes), min_samples_leaf=2)
    error = 1 - tree.fit(column[learns], y[learns]).score(column[~learns], y[~learns])
    return error / (1 - counts.max() / counts.sum()) if model.classes else error


def _like_identifiers(
    model: FittedModel, importances: Float64Array, labelled: GivenRows | None
) -> set[int]:
    found = set(np.flatnonzero(model.n_categories > 0.6 * model.forest.n_rows()[0]).tolist())
    if not labelled or labelled.n_rows < _LEAST_ROWS:
        return found
    for feature in set(np.argsort(-importances)[:100].tolist()).difference(model.schema.units):
        column = labelled.columns([feature])[:, 0]
        # Among whole numbers this close together, chance would make some equal.
        are_close = np.isfinite(column).all() and np.ptp(column) < len(column) ** 2 / 10
        if (
            are_close
            and (column == np.floor(column)).all()
            and len(np.unique(column)) == len(column)
        ):
            found.add(feature)
    return found


def _text_like(model: FittedModel, pattern: re.Pattern[str]) -> list[int]:
    """The categorical features whose categories nearly all match."""
    found = []
    for feature in np.flatnonzero(model.n_categories > _LEAST_LABELS).tolist():
        labels = model.schema.categories[feature]
        n_matching = sum(isinstance(x, str) and bool(pattern.fullmatch(x)) for x in labels)
        if n_matching >= 0.9 * len(labels):
            found.append(feature)
    return found


def _no_better_than_constant(
    model: FittedModel, labelled: GivenRows | None, assessment: Assessment | None
) -> str | None:
    if model.init is None and (model.forest.n_leaves() == 1).all():
        return "It has no split, so it always gives the same answer. Relax the limits on its trees."
    if not labelled or not assessment or labelled.n_rows < _LEAST_ROWS:
        return None
    loss = assessment.loss
    if not loss.constant:
        return None
    ratio = loss.value / loss.constant
    if ratio > 1 if labelled.inspector.is_ranker else ratio < 0.99:
        return None
    figures = f"{loss.name}: {loss.value:.3g} against {loss.constant:.3g}"
    default = assessment.default
    has_skill = model.classes and default.value > (default.constant or 0) + 0.05
    if has_skill or (assessment.auc or 0) >= _USEFUL_AUC:
        again = " again, on more rows," if labelled.inspector.is_calibrated else ""
        return (
            f"It tells the classes apart, but its probabilities are no better than a constant "
            f"({figures}). Calibrate it{again} before you rely on them."
        )
    return (
        f"It does no better than a constant prediction on these rows ({figures}). Simplify the "
        "model if it overfits, or find columns that say more."
    )


def _overfitting(inspector: Inspector, fresh: Assessment | None) -> str | None:
    """Of a tree or a forest. `fresh` is on rows that it has not seen."""
    model = inspector.model
    trained, rows_in_leaf = (
        training_score(model),
        model.forest.n_rows().sum() / model.forest.n_leaves().sum(),
    )
    if fresh and trained and trained.value - fresh.default.value > 0.1:
        return (
            f"The tree overfits: its {score_name(inspector)} is {trained.value:.3f} on its "
            f"training rows, but {fresh.default.value:.3f} here. Raise min_samples_leaf, prune it, "
            "or use a forest."
        )
    if fresh or rows_in_leaf >= _FEW_ROWS_IN_LEAF:
        return None
    if model.kind == "tree":
        return (
            f"The tree probably overfits, with {rows_in_leaf:.1f} rows a leaf. Score it on other "
            "rows; then raise min_samples_leaf, prune it, or use a forest."
        )
    unseen = out_of_bag_score(inspector)
    # Accuracy says little where one class has nearly all the rows.
    if unseen and unseen.constant is not None and unseen.value <= unseen.constant + 0.01 < 0.8:
        return (
            "The trees overfit: on rows that they have not seen they do no better than a constant "
            "guess. Raise min_samples_leaf, or find columns that say more."
        )
    return None


def _too_many_rounds(inspector: Inspector, fresh: GivenRows | None) -> str | None:
    if fresh and fresh.targets is not None:
        stages = inspector.staged_raw_scores(fresh.X)
        if inspector.is_ranker:
            losses = -np.array(list(map(inspector.ndcg(fresh.targets, fresh.weights), stages)))
        else:
            by_row = (row_losses(inspector, raw, fresh.targets) for raw in stages)
            losses = np.array([np.average(terms, weights=fresh.weights) for terms in by_row])
        margin = 0.05 + 1 / np.sqrt(fresh.n_rows)
    else:
        losses, margin = np.nan_to_num(-inspector.validation_scores(), nan=np.inf), 0.05
    if not len(losses) or not losses[-1] - losses.min() > margin * abs(losses.min()):
        return None
    return (
        f"Boosting overfits: the model did best after {losses.argmin() + 1:,} of its "
        f"{len(losses):,} rounds. Use fewer, stop early, or lower learning_rate."
    )
