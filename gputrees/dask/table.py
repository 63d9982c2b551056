"""A Dask collection's partitions, and its schema, which does not depend on how it is divided."""

import copy
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from distributed import Client, Future

from gputrees.dask.partitions import ClusterExecutor
from gputrees.dask.tasks import Piece, send_to_cluster
from gputrees.data.fit_table import RemoteTable
from gputrees.data.precision import distinct_values, may_round, merge_distinct
from gputrees.data.schema import Schema, numeric_columns
from gputrees.data.tables import MAX_ROWS, Table, read_table
from gputrees.kernels.layout.arrays import Array, BoolArray


class _Summary(NamedTuple):
    schema: Schema
    imprecise: list[int]  # the features whose values float64 could round


class ClusterTable(RemoteTable):
    """`X` as the user gave it: partitions of rows, on the workers."""

    def __init__(self, client: Client, blocks: list[Future], lengths: list[int]) -> None:
        bounds = np.cumsum([0, *lengths]).tolist()
        if not 0 < (n_rows := bounds[-1]) <= MAX_ROWS:
            raise ValueError(f"X has {n_rows:,} rows; it must have from 1 to {MAX_ROWS:,}.")
        ranges = itertools.starmap(range, itertools.pairwise(bounds))
        self._pieces = [Piece(*piece) for piece in zip(blocks, ranges, strict=True) if piece[1]]
        self.example: Any = client.submit(_first_row, self._pieces[0].block).result()
        self._client, self.shape = client, (n_rows, self.example.shape[1])

    def _each(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [
            self._client.submit(function, piece.block, *arguments, pure=False)
            for piece in self._pieces
        ]

    def learn_schema(
        self, find_mask: Callable[[Table], BoolArray], counted: BoolArray | None
    ) -> tuple[Schema, BoolArray]:
        """The merged schema of the partitions, and which columns are categorical."""
        client, names = self._client, read_table(self.example).names or range(self.shape[1])
        mask = np.any(client.gather(self._each(_mask_of, find_mask)), axis=0)
        summaries = client.gather(
            [
                client.submit(
                    _summarize,
                    block,
                    mask,
                    None if counted is None else counted[rows.start : rows.stop],
                    pure=False,
                )
                for block, rows in self._pieces
            ]
        )
        schema = Schema.merged([summary.schema for summary in summaries], names)
        for feature in sorted({feature for summary in summaries for feature in summary.imprecise}):
            parts = self._each(_distinct, feature)
            schema = client.submit(_kept_apart, schema, feature, parts, pure=False).result()
        return schema, mask

    def encode(self, schema: Schema) -> ClusterExecutor:
        """The partitions as numbers, on the same workers."""
        blocks = self._each(_values_of, send_to_cluster(self._client, schema))
        pieces = [
            piece._replace(block=block) for piece, block in zip(self._pieces, blocks, strict=True)
        ]
        return ClusterExecutor(self._client, pieces, self.shape[1])


def _first_row(block: Any) -> Any:
    return getattr(block, "iloc", block)[:1].copy()


def _mask_of(block: Any, find_mask: Callable[[Table], BoolArray]) -> BoolArray:
    return find_mask(read_table(block))


def _summarize(block: Any, mask: BoolArray, counted: BoolArray | None) -> _Summary:
    table = read_table(block)
    features = [j for j, column in numeric_columns(table, mask).items() if may_round(column)]
    return _Summary(Schema.of(table, mask, counted), features)


def _distinct(block: Any, feature: int) -> Array:
    return distinct_values(read_table(block).column(feature).as_numeric())


def _kept_apart(schema: Schema, feature: int, parts: list[Array]) -> Schema:
    schema = copy.deepcopy(schema)
    schema.keep_apart(feature, merge_distinct(parts))
    return schema


def _values_of(block: Any, schema: Schema) -> Array:
    return schema.values_of(read_table(block))
