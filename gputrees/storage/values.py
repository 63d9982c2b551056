"""Python values as JSON and arrays.

What JSON has no type for is an object with one key, which starts with "$" and names the type.
"""

import datetime
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np

from gputrees.kernels.layout.arrays import Array
from gputrees.storage.packed_trees import pack_trees, unpack_trees

STATE_KEY = "gputrees_state"  # under which an estimator's `__getstate__` gives its named fields

WriteArray = Callable[[str, Array], Any]  # takes a name for the array; returns what JSON holds
ReadArray = Callable[[Any], Array]


@dataclass(frozen=True)
class UnsavedFunction:
    """Stands for a loss or a scorer, which predictions do not need."""

    name: str

    def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
        """Raises ValueError."""
        raise ValueError(f"A model file holds no code. Pass {self.name} to set_params again.")


def encode(value: Any, write_array: WriteArray, path: str = "model") -> Any:
    """`value` as JSON. Its arrays go to `write_array`, named by the fields that lead to them."""

    def each(items: Iterable[Any]) -> list[Any]:
        return [encode(item, write_array, path) for item in items]

    def by_name(fields: Mapping[str, Any]) -> dict[str, Any]:
        return {name: encode(item, write_array, f"{path}.{name}") for name, item in fields.items()}

    kind = type(value)
    match value:
        case None | bool() | int() | str():
            return value
        case np.generic():
            return {"$scalar": [value.dtype.str, value.tobytes().hex()]}
        case float():
            return value if math.isfinite(value) else {"$float": str(value)}
        case list():
            return each(value)
        case tuple():
            return {"$tuple": each(value)}
        case set():
            return {"$set": each(value)}
        case range():
            return {"$range": [value.start, value.stop, value.step]}
        case Mapping() if all(isinstance(key, str) and key.isidentifier() for key in value):
            return by_name(value)
        case Mapping():
            return {"$dict": list(map(each, value.items()))}
        case bytes():
            return {"$bytes": value.hex()}
        case Decimal():
            return {"$decimal": str(value)}
        case datetime.time():
            return {"$time": value.isoformat()}
        case np.ndarray() if value.dtype.hasobject:
            return {"$objects": each(value)}
        case np.ndarray():
            return {"$array": write_array(path, value)}
        case np.random.RandomState():
            return {"$random": each(value.get_state())}
        case UnsavedFunction():
            return {"$function": value.name}
    if kind.__module__ == "gputrees" and not callable(value):  # an estimator, not a loss
        fields = value.__getstate__()[STATE_KEY]
        if "trees" in fields:  # an `init` parameter may be unfitted
            fields["trees"] = pack_trees(fields["trees"])
        return {"$estimator": {"class": kind.__name__, **by_name(fields)}}
    if kind.__name__ == "Interval":  # the categories that `pandas.cut` makes
        return {"$interval": each([value.left, value.right, value.closed])}
    if kind.__name__ == "Period":
        return {"$period": [value.ordinal, value.freqstr]}
    if hasattr(value, "to_list"):  # a parameter that was given as a column or an index
        return each(value.to_list())
    if callable(value):
        return {"$function": getattr(value, "__name__", kind.__name__)}
    raise TypeError(
        f"A model file cannot hold a {kind.__module__}.{kind.__name__}. Use pickle for this model."
    )


def decode(item: Any, read_array: ReadArray, estimators: Mapping[str, type]) -> Any:
    """The inverse of `encode`. It builds no estimator whose class is not in `estimators`."""
    if isinstance(item, list):
        return [decode(inner, read_array, estimators) for inner in item]
    if not isinstance(item, dict):
        return item
    if not next(iter(item), "").startswith("$"):
        return {name: decode(inner, read_array, estimators) for name, inner in item.items()}
    [(tag, content)] = item.items()
    if tag == "$array":
        return read_array(content)
    content = decode(content, read_array, estimators)
    if tag == "$estimator":
        if "trees" in content:
            content["trees"] = unpack_trees(content["trees"])
        return new_estimator(estimators[content.pop("class")], {STATE_KEY: content})
    return DECODERS[tag](content)


def new_estimator(kind: Any, state: dict[str, Any]) -> Any:
    """Build an estimator as `pickle` does."""
    estimator = kind.__new__(kind)
    estimator.__setstate__(state)
    return estimator


def _random_state(state: list[Any]) -> np.random.RandomState:
    generator = np.random.RandomState()
    generator.set_state(tuple(state))
    return generator


def _interval(ends: list[Any]) -> Any:
    import pandas

    return pandas.Interval(*ends)


def _period(fields: list[Any]) -> Any:
    import pandas

    return pandas.Period(ordinal=fields[0], freq=fields[1])


DECODERS: dict[str, Callable[[Any], Any]] = {
    "$scalar": lambda pair: np.frombuffer(bytes.fromhex(pair[1]), pair[0])[0],
    "$float": float,
    "$tuple": tuple,
    "$set": set,
    "$range": lambda limits: range(*limits),
    "$dict": dict,
    "$bytes": bytes.fromhex,
    "$decimal": Decimal,
    "$time": datetime.time.fromisoformat,
    "$objects": lambda items: np.fromiter(items, object, len(items)),
    "$random": _random_state,
    "$interval": _interval,
    "$period": _period,
    "$function": UnsavedFunction,
}
