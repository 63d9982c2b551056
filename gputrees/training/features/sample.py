"""A sample of the rows on the host, and how much of its targets some grouping explains."""

import math
import threading
from typing import NamedTuple

import numpy as np

from gputrees.data.arrays import to_host
from gputrees.data.dataset import Dataset, count_weighted
from gputrees.kernels.host.group_effects import EXPLAINED, GROUPED_ROWS, VARIANCE_IF_NONE
from gputrees.kernels.layout.arrays import Array, Float64Array, Int64Array
from gputrees.training.executor import executor_of

# Not the estimator's seed: a warm start and an out-of-bag score must find the same features again.
_SEED = 0x5EED_CA75
_MOST_ROWS = 1 << 20


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.generator = np.random.RandomState(_SEED)


_this_thread = _ThreadState()


def fixed_generator() -> np.random.RandomState:
    """The same numbers for every fit, under every version of NumPy. Good until the next call."""
    _this_thread.generator.seed(_SEED)  # a new generator would take ten times as long
    return _this_thread.generator


class Sample(NamedTuple):
    """Some of the rows that have weight."""

    values: Array  # [row, feature]; CSC if the table is sparse
    targets: Float64Array  # [row, output]
    fraction: float  # of the rows that have weight


class Effect(NamedTuple):
    """What the groups of a sample explain of one or more signals."""

    fraction: float  # of the signals' variance, over all the sample's rows
    z_score: float  # how many standard errors that is above nothing
    noise_ratio: float  # the variance within the groups over that between them

    @classmethod
    def of(cls, sums: Float64Array, total: float, n_rows: int) -> "Effect":
        """Read `sum_group_effects` of signals of `n_rows`, whose variances add up to `total`."""
        explained, variance = sums[:, EXPLAINED].sum(), sums[:, VARIANCE_IF_NONE].sum()
        if not (explained > 0 and variance > 0):
            return cls(0.0, 0.0, math.inf)
        between = explained / sums[0, GROUPED_ROWS]
        return cls(
            explained / (total * n_rows),
            explained / math.sqrt(variance),
            max(total - between, 0.0) / between,
        )


def counted_rows(data: Dataset) -> Int64Array:
    """The rows that have weight. The others must not change the model."""
    if data.weights is None:
        return np.arange(len(data.targets))
    return np.flatnonzero(to_host(data.weights))


def spread_positions(length: int, size: int) -> Int64Array:
    """One at random from each of `size` equal runs, so that no period in the rows is missed."""
    if size >= length:
        return np.arange(length)
    bounds = np.arange(size + 1) * length // size
    return fixed_generator().randint(bounds[:-1], bounds[1:], dtype=np.int64)


def draw_sample(data: Dataset, size: int) -> Sample:
    """At most `size` of the rows that have weight, from all through the table."""
    n_counted = count_weighted(data)
    rows = spread_positions(n_counted, min(size, _MOST_ROWS))
    if n_counted < len(data.targets):
        rows = counted_rows(data)[rows]
    values = executor_of(data.values).fetch_rows(rows)
    return Sample(values, to_host(data.targets).take(rows, axis=0), len(rows) / n_counted)


def target_signals(targets: Float64Array, n_classes: tuple[int, ...], most: int) -> Float64Array:
    """Numbers whose means describe the targets, as `[signal, row]`, between -1 and 1.

    A regression has its outputs, and a classifier an indicator for each class, or one for two
    classes. If that makes more than `most`, they are mixed with random factors.
    """
    widths = [count if count > 2 else 1 for count in n_classes]
    if sum(widths) <= most:
        mixing = np.eye(sum(widths))
    else:
        mixing = fixed_generator().uniform(-1, 1, (most, sum(widths))) / len(widths)
    signals = np.zeros((len(mixing), len(targets)))
    parts = np.split(mixing, np.cumsum(widths)[:-1], axis=1)
    for column, part in zip(targets.T, parts, strict=True):
        if part.shape[1] > 1:
            signals += part[:, column.astype(np.intp)]
        else:
            centered = column - column.mean()
            signals += part * (centered / (np.abs(centered).max() or 1.0))
    return signals
