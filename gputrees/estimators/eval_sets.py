"""The rows that a fit watches: the forms in which it takes them, and how it reads them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gputrees.data.arrays import to_host
from gputrees.data.dataset import Dataset
from gputrees.data.fit_table import RemoteTable
from gputrees.data.targets import read_weights
from gputrees.estimators.base_boosting import BaseBoosting

# The names of the sets that do not come from `eval_set`.
TRAINING, VALIDATION = "training", "validation"

Rows = dict[str, Any]  # by the names of `fit`'s arguments: X, y, sample_weight and so on

_FORMS = (
    "eval_set takes a list of sets, or a dict that names them. A set is (X, y), "
    "(X, y, sample_weight), or a dict with those names as its keys."
)


def validation_rows(rows: Rows) -> Rows | None:
    """From the arguments that end in "_val", without that ending. None if there are none."""
    if rows["X"] is None and any(part is not None for part in rows.values()):
        raise ValueError("y_val is provided, but X_val was not provided.")
    if rows["X"] is not None and rows["y"] is None:
        raise ValueError("X_val is provided, but y_val was not provided.")
    return None if rows["X"] is None else rows


def named_sets(eval_set: Any) -> dict[str, Rows]:
    """The sets of `eval_set`. Those of a list are named as in XGBoost."""
    if eval_set is None:
        return {}
    if _is_one_set(eval_set):
        eval_set = [eval_set]
    if isinstance(eval_set, Sequence):
        eval_set = {f"{VALIDATION}_{index}": rows for index, rows in enumerate(eval_set)}
    if not isinstance(eval_set, Mapping):
        raise TypeError(_FORMS)
    return {name: _as_rows(rows) for name, rows in eval_set.items()}


def _is_one_set(item: Any) -> bool:
    """As CatBoost takes it, with no list around it."""
    if isinstance(item, Mapping):
        return "X" in item and "y" in item
    return isinstance(item, tuple) and len(item) > 1 and not isinstance(item[0], tuple | Mapping)


def _as_rows(item: Any) -> Rows:
    if isinstance(item, tuple | list) and len(item) in (2, 3):
        item = dict(zip(("X", "y", "sample_weight"), item, strict=False))
    if not isinstance(item, Mapping) or item.get("X") is None or item.get("y") is None:
        raise TypeError(_FORMS)
    return dict(item)


class ValidatedBoosting(BaseBoosting):
    """A booster whose `fit` takes validation rows."""

    def get_metadata_routing(self) -> Any:
        """As in scikit-learn 1.10 and later, a pipeline can pass the validation rows on unasked."""
        requests = super().get_metadata_routing()
        if hasattr(requests.fit, "add_auto_request"):
            requests.fit.add_auto_request(
                *(name for name in requests.fit.requests if name.endswith("_val"))
            )
        return requests

    def _read_watched(self, data: Dataset, training: Rows, rows: Rows) -> Dataset:
        """`data` was read from `training`, and `rows` are read like them."""
        if unknown := sorted(rows.keys() - training.keys(), key=str):
            raise ValueError(f"A set of eval_set takes {list(training)}, not {unknown}.")
        watched = self._read_validation(data, **rows)
        # Weights that the training rows lack stand for the class weights already.
        if rows.get("sample_weight") is not None and training["sample_weight"] is None:
            return watched
        return self._with_class_weights(watched, data)

    def _read_validation(
        self,
        data: Dataset,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        qid: Any = None,
    ) -> Dataset:
        if isinstance(X, RemoteTable):
            self._read_table(X.example, reset=False)
            values = X.encode(self._schema)
        else:
            values = self._read_values(X, is_fitting=True)
        targets = self._validation_targets(y, values.shape[0])
        self._check_domain(targets)
        weights = None if sample_weight is None else read_weights(sample_weight, len(targets))
        rows = data._replace(values=values, targets=targets, weights=weights)
        rows = self._with_sample_weights(rows, sample_weight)
        return self._with_queries(self._with_offsets(rows, offset), qid)

    def _with_class_weights(self, validation: Dataset, training: Dataset) -> Dataset:
        """Give each class the weight that it has in the training rows, which "balanced" counts."""
        if not is_classifier(self) or self.class_weight is None:
            return validation
        by_class = np.ones(self.n_classes_)
        training_labels = to_host(training.targets)[:, 0].astype(np.intp)
        by_class[training_labels] = self._weigh_classes(training.targets, None)
        weights = by_class[to_host(validation.targets)[:, 0].astype(np.intp)]
        if validation.weights is not None:
            weights *= to_host(validation.weights)
        return validation._replace(weights=read_weights(weights, len(weights)))
