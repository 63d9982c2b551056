"""A loss that the user writes, and the checks on what it returns."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gputrees.backend.protocols import Backend
from gputrees.data.arrays import as_array
from gputrees.kernels.layout.arrays import Float64Array
from gputrees.kernels.layout.boosting import GRADIENT, LossInputs

_LEAST_SPREAD = 1e-3  # of the first gradients, as a fraction of the largest
_SCALE_ADVICE = (
    "Raw scores start from, and mean, what they do for the default loss. If this loss takes them "
    "on another scale, say so: loss=CustomLoss(function, link='log'), or give it a baseline."
)


@dataclass(frozen=True)
class CustomLoss:
    """A boosting loss whose raw scores have their own scale or starting point.

    Parameters
    ----------
    function : callable
        Takes the targets and the raw scores, and returns the gradients and the hessians.
    link : {"identity", "log"}, default=None
        Of a regressor. With "log", predictions are `exp(raw)`. A classifier's raw scores are always
        log-odds, or the inputs of a softmax.
    baseline : float, or one for each class, default=None
        The raw score before the first round. By default it is the link of the mean target.

    Examples
    --------
    >>> def negative_binomial(y, raw):
    ...     chance = 1 / (1 + np.exp(-raw))
    ...     return (y + 1) * chance - y, (y + 1) * chance * (1 - chance)
    >>> CustomLoss(negative_binomial, link="log").link
    'log'
    """

    function: Callable[..., Any]
    link: Literal["identity", "log"] | None = None
    baseline: float | Sequence[float] | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"CustomLoss takes a function, not {self.function!r}.")
        if self.link not in (None, "identity", "log"):
            raise ValueError(f"link must be 'identity' or 'log', not {self.link!r}.")
        if self.baseline is not None and not np.isfinite(np.asarray(self.baseline, float)).all():
            raise ValueError(f"baseline must be finite, not {self.baseline!r}.")

    def __call__(self, y: Any, raw: Any) -> Any:
        return self.function(y, raw)

    def baseline_for(self, n_columns: int) -> Float64Array:
        """The stated baseline of each column of the raw scores."""
        baseline = np.asarray(self.baseline, float)
        if baseline.shape not in ((), (n_columns,)):
            raise ValueError(
                f"baseline has shape {baseline.shape}, for {n_columns} raw scores a row."
            )
        return np.full(n_columns, baseline)


def write_custom_derivatives(
    backend: Backend, function: Callable[..., Any], scores: LossInputs, takes_gpu_arrays: bool
) -> None:
    """Call `function` on copies of the targets and raw scores, and fill `scores.custom`."""
    targets, raw = _by_row(scores.targets), _by_row(scores.raw)
    if not takes_gpu_arrays:
        targets, raw = (backend.download(backend.upload(array)) for array in (targets, raw))
    results = function(targets.copy(), raw.copy())
    if not isinstance(results, tuple | list) or len(results) != 2:
        raise ValueError("A loss function must return (gradients, hessians).")
    for out, result in zip(scores.custom, results, strict=True):
        array = as_array(result) if hasattr(result, "shape") else np.asarray(result)
        if array.shape != raw.shape:
            raise ValueError(f"The loss function returned shape {array.shape}, not {raw.shape}.")
        out[:] = backend.upload(array).T
    gradients, hessians = scores.custom
    if not bool(backend.xp.isfinite(scores.custom).all()):
        raise ValueError(
            "A loss function's results must be finite, but they overflow or are NaN at raw scores "
            f"from {float(raw.min()):.4g} to {float(raw.max()):.4g}. {_SCALE_ADVICE}"
        )
    if float(hessians.min()) < 0:
        raise ValueError("A loss function's hessians must be positive or 0, not negative.")
    if bool((gradients.any(axis=1) & ~hessians.any(axis=1)).any()):
        raise ValueError(
            "The loss function's hessians are all 0, which gives no step. "
            f"Return 1 where the loss has no curvature. {_SCALE_ADVICE}"
        )


def _by_row(columns: Float64Array) -> Float64Array:
    return columns.T if len(columns) > 1 else columns[0]


def check_first_gradients(scores: LossInputs) -> None:
    """Trees learn from the differences between rows' gradients, so say if there are none."""
    if float(scores.targets.min()) == float(scores.targets.max()):
        return
    gradients, start = scores.custom[GRADIENT], f"{float(scores.raw.mean()):.4g}"
    largest = float(abs(gradients).max())
    if largest == 0:
        raise ValueError(
            f"The loss function's gradients all vanish at the first raw score, {start}, so no tree "
            f"can learn. {_SCALE_ADVICE}"
        )
    if float((gradients.max(axis=1) - gradients.min(axis=1)).max()) < _LEAST_SPREAD * largest:
        warnings.warn(
            f"At the first raw score, {start}, the loss function's gradients hardly depend on y. "
            f"That score is far from the best, and the model may stay constant. {_SCALE_ADVICE}",
            stacklevel=2,
        )
