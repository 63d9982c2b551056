"""Reading an array's fields from its value. Numba would copy it to the stack at each index."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from numba.np import arrayobj

_make_array = arrayobj.make_array


@contextlib.contextmanager
def arrays_read_in_place() -> Iterator[None]:
    """For the length of one function's lowering, during which Numba's compiler is locked."""
    previous, arrayobj.make_array = arrayobj.make_array, _array_view
    try:
        yield
    finally:
        arrayobj.make_array = previous


@functools.cache
def _array_view(array_type: Any) -> Any:
    """As Numba's `make_array`. The copy is made only if something needs its address."""
    on_stack = _make_array(array_type)

    class ArrayView(on_stack):  # type: ignore[valid-type,misc]
        def __init__(self, context: Any, builder: Any, value: Any = None, ref: Any = None) -> None:
            self._uncopied = value if ref is None else None
            if self._uncopied is None:
                super().__init__(context, builder, value, ref)
            else:
                self._context, self._builder, self._block = context, builder, builder.block
                self._datamodel = context.data_model_manager[self._fe_type]

        def __getattr__(self, name: str) -> Any:
            if name in ("_value", "_outer_ref", "_be_type") and self._uncopied is not None:
                value, self._uncopied = self._uncopied, None
                with self._builder.goto_block(self._block):  # which precedes every use
                    super().__init__(self._context, self._builder, value)
                return getattr(self, name)
            return super().__getattr__(name)

        def __getitem__(self, index: int) -> Any:
            if self._uncopied is None:
                return super().__getitem__(index)
            return self._builder.extract_value(self._uncopied, index)

        @property
        def shape(self) -> Any:
            return self[self._datamodel.get_field_position("shape")]

    return ArrayView
