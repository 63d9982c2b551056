"""The baseline of a booster that has offsets.

An offset is a known part of a row's raw score, such as the logarithm of its exposure.
"""

import numpy as np

from gputrees.data.arrays import to_host
from gputrees.data.dataset import Dataset
from gputrees.kernels.host.derivatives import write_derivatives
from gputrees.kernels.layout.arrays import Float64Array
from gputrees.training.boosting.objectives import Objective

_MOST_STEPS, _LEAST_STEP = 100, 1e-4  # of Newton's method, whose last step leaves far less
_MOST_LOG_EXPOSURE = 100.0


def check_offsets(objective: Objective, offsets: Float64Array) -> None:
    """Refuse exposures that were plainly given in place of their logarithms."""
    if not (objective.has_log_link and offsets.size):
        return
    if min(offsets.max(), np.ptp(offsets)) > _MOST_LOG_EXPOSURE:
        raise ValueError(
            f"offset reaches {offsets.max():g}, but under this loss it is a logarithm. Pass "
            "np.log(exposure)."
        )


def best_baseline(objective: Objective, data: Dataset) -> Float64Array:
    """The best constant to add to any offsets, for each column of the raw scores."""
    targets, weights, offsets = to_host(data.targets), to_host(data.weights), data.offsets
    if offsets is None or objective.states_baseline:
        return objective.baseline(targets, weights)
    if objective.has_unit_of_y:
        return objective.baseline(targets - offsets, weights)
    baseline = objective.baseline(targets, weights) - _mean(offsets, weights)
    longest, last_step = np.ones(len(baseline)), np.zeros(len(baseline))
    for _ in range(_MOST_STEPS):
        gradients, hessians = derivatives_at(objective, targets, offsets + baseline)
        step = -_mean(gradients, weights) / _mean(hessians, weights).clip(1e-300)
        # Far from its minimum the loss is nearly straight, and full steps would swing past it.
        longest[step * last_step < 0] /= 2
        last_step = step.clip(-longest, longest)
        baseline += last_step
        if abs(last_step).max() < _LEAST_STEP:
            break
    return baseline


def derivatives_at(objective: Objective, targets: Float64Array, raw: Float64Array) -> Float64Array:
    """[gradient or hessian, row, column]"""
    out = np.empty((2, *raw.shape))
    targets, raw = np.ascontiguousarray(targets), np.ascontiguousarray(raw)
    write_derivatives(objective.kind, objective.parameters[0], targets, raw, out)
    return out


def _mean(by_row: Float64Array, weights: Float64Array | None) -> Float64Array:
    return np.average(by_row, axis=0, weights=None if weights is None else weights / weights.max())
