"""An object's state as JSON and arrays. Decoding builds only the classes that it is given.

A JSON object has one key, which says what its value stands for.
"""

import datetime
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np

from gputrees.kernels.layout.arrays import Array


@dataclass(frozen=True)
class UnsavedFunction:
    """Stands for a loss or a scorer, which predictions do not need."""

    name: str

    def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ValueError(f"A model file holds no code. Pass {self.name} to set_params again.")


def encode(value: Any, arrays: list[Array]) -> Any:
    """Arrays are appended to `arrays`, and named by their place there."""

    def each(items: Any) -> list[Any]:
        return [encode(item, arrays) for item in items]

    kind = type(value)
    if kind.__module__.startswith("gputrees."):
        state = value._asdict() if hasattr(value, "_asdict") else value.__getstate__() or {}
        return {"object": [kind.__name__, dict(zip(state, each(state.values()), strict=True))]}
    match value:
        case None | bool() | int() | str():
            return value
        case np.generic():
            return {"scalar": [value.dtype.str, value.tobytes().hex()]}
        case float():
            return value if math.isfinite(value) else {"float": str(value)}
        case list():
            return each(value)
        case tuple():
            return {"tuple": each(value)}
        case set():
            return {"set": each(value)}
        case range():
            return {"range": [value.start, value.stop, value.step]}
        case Mapping():
            return {"dict": list(map(each, value.items()))}
        case bytes():
            return {"bytes": value.hex()}
        case Decimal():
            return {"decimal": str(value)}
        case datetime.time():
            return {"time": value.isoformat()}
        case np.ndarray() if value.dtype.hasobject:
            return {"objects": each(value)}
        case np.ndarray():
            arrays.append(value)
            return {"array": len(arrays) - 1}
        case np.random.RandomState():
            return {"random": each(value.get_state())}
    if kind.__name__ == "Interval":  # the categories that `pandas.cut` makes
        return {"interval": each([value.left, value.right, value.closed])}
    if hasattr(value, "to_list"):  # a parameter that was given as a column or an index
        return each(value.to_list())
    if callable(value):
        return encode(UnsavedFunction(getattr(value, "__name__", kind.__name__)), arrays)
    raise TypeError(
        f"A model file cannot hold a {kind.__module__}.{kind.__name__}. Use pickle for this model."
    )


def decode(item: Any, read_array: Callable[[int], Array], classes: Mapping[str, type]) -> Any:
    def each(items: Any) -> list[Any]:
        return [decode(inner, read_array, classes) for inner in items]

    if not isinstance(item, dict):
        return each(item) if isinstance(item, list) else item
    [(tag, value)] = item.items()
    if tag == "object":
        name, state = value
        return _rebuild(classes[name], dict(zip(state, each(state.values()), strict=True)))
    return read_array(value) if tag == "array" else _DECODERS[tag](each([value])[0])


def _rebuild(kind: Any, state: dict[str, Any]) -> Any:
    if not hasattr(kind, "__setstate__"):
        return kind(**state)
    rebuilt = kind.__new__(kind)
    rebuilt.__setstate__(state)
    return rebuilt


def _random_state(state: list[Any]) -> np.random.RandomState:
    generator = np.random.RandomState()
    generator.set_state(tuple(state))
    return generator


def _interval(ends: list[Any]) -> Any:
    import pandas

    return pandas.Interval(*ends)


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "scalar": lambda pair: np.frombuffer(bytes.fromhex(pair[1]), pair[0])[0],
    "float": float,
    "tuple": tuple,
    "set": set,
    "range": lambda limits: range(*limits),
    "dict": dict,
    "bytes": bytes.fromhex,
    "decimal": Decimal,
    "time": datetime.time.fromisoformat,
    "objects": lambda items: np.fromiter(items, object, len(items)),
    "random": _random_state,
    "interval": _interval,
}
