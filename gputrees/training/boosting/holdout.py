"""Which rows are held out for validation."""

import math
from numbers import Integral

import numpy as np
from sklearn.model_selection import train_test_split

from gputrees.data.arrays import to_host
from gputrees.data.dataset import Dataset
from gputrees.data.queries import Judgments
from gputrees.kernels.layout.arrays import Array, Int32Array

# scikit-learn's stratified split makes a Python object of each row, which can be the peak of a
# fit's memory. Up to this size it is used all the same, so that a seed holds out the same rows.
_MOST_LISTED_ROWS = 50_000


def hold_out(data: Dataset, size: float, seed: int) -> list[Int32Array]:
    """The training rows and the validation rows, each in order and with some of the weight."""
    if data.queries is not None:
        return _split_queries(Judgments.of(data), size, seed)
    parts = _split(data, np.arange(len(data.targets), dtype=np.int32), size, seed)
    weights = to_host(data.weights)
    if weights is not None and not all(weights[rows].any() for rows in parts):
        return _split(data, np.flatnonzero(weights).astype(np.int32), size, seed)
    return parts


def _split_queries(judged: Judgments, size: float, seed: int) -> list[Int32Array]:
    """Each query stays whole, and each part has its fraction of those with an order to learn."""
    has_order, rng = judged.has_order(), np.random.default_rng(seed)
    ordered, others = (rng.permutation(np.flatnonzero(mask)) for mask in (has_order, ~has_order))
    n_held = size if isinstance(size, Integral) else math.ceil(size * len(has_order))
    n_ordered = math.ceil(n_held * len(ordered) / len(has_order))
    if n_ordered >= len(ordered):
        raise ValueError(
            f"validation_fraction={size} would hold out all {len(ordered)} of the queries whose "
            "rows differ in relevance. Lower it, or set early_stopping=False."
        )
    is_held = np.isin(judged.queries, np.append(ordered[:n_ordered], others[: n_held - n_ordered]))
    return [np.flatnonzero(part).astype(np.int32) for part in (~is_held, is_held)]


def _split(data: Dataset, rows: Int32Array, size: float, seed: int) -> list[Int32Array]:
    """With the classes in proportion, if each part can have them all."""
    labels = None
    if data.n_classes[0]:
        labels = to_host(data.targets)[:, 0].astype(np.uint16)[rows]
        n_held = size if isinstance(size, Integral) else size * len(rows)
        counts = np.bincount(labels)
        if 1 in counts or min(n_held, len(rows) - n_held - 1) < len(counts):
            labels = None
    if labels is not None and len(rows) > _MOST_LISTED_ROWS:
        return _split_many(rows, labels, size, seed)
    parts = train_test_split(rows, test_size=size, stratify=labels, random_state=seed)
    return list(map(np.sort, parts))


def _split_many(rows: Int32Array, labels: Array, size: float, seed: int) -> list[Int32Array]:
    """Hold out evenly spaced rows of an order that is random within each class."""
    n_held = size if isinstance(size, Integral) else math.ceil(size * len(rows))
    # NumPy shuffles int64 twice as fast as int32.
    order = np.random.default_rng(seed).permutation(len(rows)).astype(np.int32)
    by_class = np.argsort(labels[order], kind="stable")
    is_held = np.zeros(len(rows), bool)
    is_held[order[by_class[(2 * np.arange(n_held) + 1) * len(rows) // (2 * n_held)]]] = True
    return [rows[~is_held], rows[is_held]]
