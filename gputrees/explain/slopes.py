"""How a change in a booster's raw scores between two rows becomes a change in its prediction.

The *slopes* turn the one into the other exactly, so SHAP values that are multiplied by them still
add up. They come from the logarithmic mean, (p - q) / (log p - log q). With one raw score, a slope
is simply the change in the prediction over the change in that score, as in the `shap` package.
"""

import numpy as np
from scipy.special import exprel, log_softmax

from gputrees.kernels.layout.arrays import Float64Array
from gputrees.model.fitted import FittedModel


def slopes(model: FittedModel, raw: Float64Array, other_raw: Float64Array) -> Float64Array:
    """Each prediction's slope against its own raw score, as [row, output column, other row].

    Under softmax, these are the logarithmic means that `softmax_slopes` takes.
    """
    logs, other_logs = _log_predictions(model, raw), _log_predictions(model, other_raw)
    logs, other_logs = logs[..., None], np.moveaxis(other_logs, 0, -1)
    means = np.maximum(np.exp(logs), np.exp(other_logs)) * exprel(-abs(logs - other_logs))
    if model.link == "logistic":
        means = means[:, 0] * means[:, 1] / (means[:, 0] + means[:, 1])
    return model.link_factor * means


def softmax_slopes(means: Float64Array, index: int) -> Float64Array:
    """One class's slope against each raw score, as [row, output column, other row]."""
    is_own = np.arange(means.shape[1])[:, None] == index
    return means[:, [index]] * (is_own - means / means.sum(axis=1, keepdims=True))


def _log_predictions(model: FittedModel, raw: Float64Array) -> Float64Array:
    """A logistic link gets an axis for its two outcomes, before that of the output columns."""
    scores = model.link_factor * raw
    if model.link == "logistic":
        return -np.logaddexp(0, np.stack([scores, -scores], axis=1))
    return log_softmax(scores, axis=1) if model.link == "softmax" else scores
