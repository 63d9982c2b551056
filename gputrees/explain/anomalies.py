"""What `describe` can say of an isolation forest, which has neither targets nor gains."""

import numpy as np

from gputrees.estimators.inspection import Inspector
from gputrees.explain.given_rows import GivenRows
from gputrees.explain.metrics import Score
from gputrees.explain.shapley import explain_encoded
from gputrees.kernels.layout.arrays import Float64Array

_MOST_EXPLAINED_ROWS = 200


def fraction_of_anomalies(given: GivenRows) -> Score:
    """The fraction of the rows for which `predict` gives -1."""
    is_anomaly = given.inspector.estimator.predict(given.X) < 0
    return Score("Share of anomalies", float(is_anomaly.mean()), None)


def anomaly_importances(inspector: Inspector, given: GivenRows | None) -> Float64Array:
    """Each column's share in shortening the paths of the most unusual tenth of the rows."""
    if given is None:
        return np.zeros(inspector.model.n_features)
    rows, scores, _ = given.sample
    most_unusual = rows[np.argsort(-scores[:, 0])[: min(len(rows) // 10 + 1, _MOST_EXPLAINED_ROWS)]]
    values = explain_encoded(inspector, given.values[most_unusual]).values
    shortening = np.maximum(-values, 0).sum(axis=0)
    return shortening / (shortening.sum() or 1)
