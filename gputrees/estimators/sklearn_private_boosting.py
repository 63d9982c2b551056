"""The private state of scikit-learn's `HistGradientBoosting*`, for exports and imports.

It is imported on first use, so a change there cannot stop gputrees itself from importing.
"""

import copy
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble._hist_gradient_boosting import common, predictor

from gputrees.kernels.layout.arrays import Int64Array
from gputrees.model.fitted import FittedModel


def fill_booster(booster: Any, model: FittedModel) -> None:
    """Replace the trees of a fitted booster."""
    size, trees = model.forest.n_columns, []
    no_bitsets = np.zeros((0, 8), common.X_BITSET_INNER_DTYPE)
    for number in range(len(model.forest)):
        nodes = model.nodes(number)
        records = np.zeros(len(nodes), common.PREDICTOR_RECORD_DTYPE)
        records["left"] = np.where(nodes.is_leaf, 0, np.arange(1, len(nodes) + 1))
        records["right"] = nodes.right
        records["feature_idx"], records["num_threshold"] = nodes.feature, nodes.threshold
        records["missing_go_to_left"], records["is_leaf"] = nodes.feature_flags & 1, nodes.is_leaf
        records["count"], records["gain"], records["depth"] = nodes.n_rows, nodes.gain, nodes.depth
        for values in nodes.value[
            :, model.columns_of(number)
        ].T:  # a multi-output tree becomes a round
            records["value"] = values * model.link_factor
            trees.append(predictor.TreePredictor(records.copy(), no_bitsets, no_bitsets))
    booster._predictors = [trees[first : first + size] for first in range(0, len(trees), size)]
    booster._baseline_prediction = model.baseline[None] * model.link_factor
    booster.max_iter = len(booster._predictors)


class BareBooster(NamedTuple):
    """A booster without the encoder that puts categorical columns first and gives them codes."""

    booster: Any
    columns: Int64Array | None  # the user's column for each of the booster's
    categories: dict[int, list[Any]]  # by the user's column


def without_encoder(booster: Any) -> BareBooster:
    """A shallow copy that takes codes."""
    if booster._preprocessor is None:
        return BareBooster(booster, None, {})
    columns = np.argsort(~booster.is_categorical_, kind="stable")
    known = booster._preprocessor.named_transformers_["encoder"].categories_
    bare = copy.copy(booster)
    bare._preprocessor = None
    categories = {j: labels.tolist() for j, labels in zip(columns.tolist(), known, strict=False)}
    return BareBooster(bare, columns, categories)
