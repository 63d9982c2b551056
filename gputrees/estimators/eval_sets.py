"""The forms in which a fit takes the rows that it watches."""

from collections.abc import Mapping, Sequence
from typing import Any

# The names of the sets that do not come from `eval_set`.
TRAINING, VALIDATION = "training", "validation"

Rows = dict[str, Any]  # by the names of `fit`'s arguments: X, y, sample_weight and so on

_FORMS = (
    "eval_set takes a list of sets, or a dict that names them. A set is (X, y), "
    "(X, y, sample_weight), or a dict with those names as its keys."
)


def named_sets(eval_set: Any) -> dict[str, Rows]:
    """The sets of `eval_set`. Those of a list are named as in XGBoost."""
    if eval_set is None:
        return {}
    if _is_one_set(eval_set):
        eval_set = [eval_set]
    if isinstance(eval_set, Sequence):
        eval_set = {f"{VALIDATION}_{index}": own for index, own in enumerate(eval_set)}
    if not isinstance(eval_set, Mapping):
        raise TypeError(_FORMS)
    return {name: _as_rows(own) for name, own in eval_set.items()}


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
