"""A table whose rows are on other machines, as the user gave it. `gputrees.dask` implements it."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from gputrees.data.schema import Schema
from gputrees.data.tables import Table
from gputrees.kernels.layout.arrays import Array, BoolArray


class RemoteTable(ABC):
    """What an estimator needs to read a table that it cannot hold."""

    shape: tuple[int, int]
    example: object  # a local table with the same columns

    @abstractmethod
    def learn_schema(
        self, find_mask: Callable[[Table], BoolArray], counted: BoolArray | None
    ) -> tuple[Schema, BoolArray]:
        """`Schema.of`, and the mask of its categorical columns."""

    @abstractmethod
    def encode(self, schema: Schema) -> Array:
        """`schema.values_of`. The values stay where they are, as a `training.executor.Executor`."""
