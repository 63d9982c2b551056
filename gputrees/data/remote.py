"""A table whose rows are on other machines. `gputrees.dask` implements these."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from gputrees.data.schema import Schema
from gputrees.data.tables import Table
from gputrees.kernels.layout.arrays import Array


class RemoteValues(ABC):
    """Its encoded values. Each method does there what the function that it names does here."""

    shape: tuple[int, int]

    @abstractmethod
    def __getitem__(self, key: tuple[slice, int]) -> Array:
        """`values[:, feature]`, on this machine."""

    @abstractmethod
    def subset(self, rows: Array) -> "RemoteValues":
        """`arrays.some_rows`, of rising row numbers."""

    @abstractmethod
    def grow_forest(
        self, job: Any, data: Any, forest_params: Any, report: Callable[[int], object]
    ) -> Any:
        """`placement.grow_forest`."""

    @abstractmethod
    def predict_out_of_bag(self, job: Any, forest: Any, bags: Any, hard_vote: bool) -> Array:
        """`bagging.predict_out_of_bag`."""

    @abstractmethod
    def run_rounds(self, job: Any, outset: Any, work: Callable[[Any], None]) -> None:
        """`placement.run_rounds`."""


class RemoteTable(ABC):
    """As the user gave it."""

    shape: tuple[int, int]
    example: Any  # a local table with the same columns

    @abstractmethod
    def learn_schema(
        self, find_mask: Callable[[Table], Array], counted: Array
    ) -> tuple[Schema, Array]:
        """`Schema.of`, and the mask of its categorical columns."""

    @abstractmethod
    def encode(self, schema: Schema) -> RemoteValues:
        """`schema.values_of`."""
