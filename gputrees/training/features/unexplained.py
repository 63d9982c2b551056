"""What is left for a booster's features to explain, once offsets and queries are allowed for."""

import numpy as np

from gputrees.data.arrays import to_host
from gputrees.data.dataset import Dataset
from gputrees.data.queries import Judgments
from gputrees.kernels.layout.arrays import Float64Array
from gputrees.kernels.layout.boosting import HUBER, QUANTILE
from gputrees.training.boosting.objectives import Objective
from gputrees.training.boosting.offsets import best_baseline, derivatives_at
from gputrees.training.features.sample import counted_rows

_LEAST_HESSIAN = 1e-6  # as a fraction of the mean


def examined_rows(objective: Objective, data: Dataset) -> Dataset:
    """The rows with the targets in which to look for an effect of a feature."""
    if data.queries is not None:  # only differences within a query matter
        return data._replace(targets=Judgments.of(data).within_queries()[:, None])
    if data.offsets is not None and not objective.has_unit_of_y:
        gradients, _ = _first_derivatives(objective, data)
        return data._replace(targets=-gradients, n_classes=(0,) * objective.n_columns)
    if data.offsets is not None:
        n_outputs = len(data.n_classes)  # fewer than the offsets' columns, for several quantiles
        data = data._replace(targets=to_host(data.targets) - data.offsets[:, :n_outputs])
    if objective.kind not in (QUANTILE, HUBER):
        return data
    # These losses are chosen to withstand outliers, which would swamp a mean.
    rows = counted_rows(data)
    ranks = np.zeros(data.targets.shape)
    for output, targets in enumerate(to_host(data.targets).T):
        ranks[rows, output] = np.unique_inverse(targets[rows]).inverse_indices
    return data._replace(targets=ranks)


def averaged_rows(objective: Objective, data: Dataset, examined: Dataset) -> Dataset:
    """The rows with the targets and weights from which to take a category's mean."""
    # Several columns cannot share the weights of their Newton steps.
    if data.offsets is None or objective.has_unit_of_y or objective.n_columns > 1:
        return examined
    steps, weights = _newton_steps(objective, data)
    return data._replace(targets=steps, n_classes=(0,), weights=weights[:, 0])


def order_evidence(objective: Objective, data: Dataset) -> tuple[Dataset, Float64Array | None]:
    """What to test an order of categories by: some targets, and any weights of those.

    Under a log link, weights are often exposures. Categories that differ only in their exposures
    would differ in the ranks of their targets, but not in their Newton steps.
    """
    may_have_exposures = objective.has_log_link and data.weights is not None
    if objective.has_unit_of_y or not (may_have_exposures or data.offsets is not None):
        return examined_rows(objective, data), None
    steps, weights = _newton_steps(objective, data)
    return data._replace(targets=steps, n_classes=(0,) * objective.n_columns), weights


def _newton_steps(objective: Objective, data: Dataset) -> tuple[Float64Array, Float64Array]:
    """Steps and weights by [row, column]. The weighted mean of any rows is their Newton step.

    That is a rate, whatever the rows' exposures.
    """
    gradients, hessians = _first_derivatives(objective, data)
    hessians = hessians.clip((_LEAST_HESSIAN * hessians.mean(axis=0)).clip(1e-300))
    weights = 1.0 if data.weights is None else to_host(data.weights)[:, None]
    return -gradients / hessians, hessians * weights


def _first_derivatives(objective: Objective, data: Dataset) -> Float64Array:
    offsets = np.zeros((len(data.targets), 1)) if data.offsets is None else data.offsets
    raw = best_baseline(objective, data) + offsets
    return derivatives_at(objective, to_host(data.targets), raw)
