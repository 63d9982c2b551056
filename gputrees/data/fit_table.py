"""The table of a fit before it is encoded: in this process, or on other machines."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from gputrees.data.schema import Schema
from gputrees.data.sparse import by_column
from gputrees.data.tables import Table
from gputrees.kernels.layout.arrays import Array, BoolArray


class FitTable(ABC):
    """What an estimator needs to read its training rows, wherever they are."""

    shape: tuple[int, int]

    @abstractmethod
    def learn_schema(
        self, find_mask: Callable[[Table], BoolArray], counted: BoolArray | None
    ) -> tuple[Schema, BoolArray]:
        """`Schema.of`, and the mask of its categorical columns."""

    @abstractmethod
    def encode(self, schema: Schema) -> Array:
        """`schema.values_of`. Remote values stay where they are, as an `Executor`."""


class RemoteTable(FitTable):
    """A table whose rows are on other machines. `gputrees.dask` implements it."""

    example: object  # a local table with the same columns


class LocalTable(FitTable):
    """A table in this process."""

    def __init__(self, table: Table) -> None:
        self._table, self.shape = table, table.shape

    def learn_schema(
        self, find_mask: Callable[[Table], BoolArray], counted: BoolArray | None
    ) -> tuple[Schema, BoolArray]:
        mask = find_mask(self._table)
        return Schema.of(self._table, mask, counted), mask

    def encode(self, schema: Schema) -> Array:
        return by_column(schema.values_of(self._table, lazily=True))
