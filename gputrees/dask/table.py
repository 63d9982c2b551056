"""A Dask collection's partitions, and its schema from summaries that ignore where they are cut."""

import copy
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from distributed import Client, Future

from gputrees.dask.partitions import ClusterValues
from gputrees.dask.tasks import Piece
from gputrees.data.precision import distinct_values, may_round, merge_distinct
from gputrees.data.remote import RemoteTable
from gputrees.data.schema import Schema, numeric_columns
from gputrees.data.tables import MAX_ROWS, Table, read_table
from gputrees.kernels.layout.arrays import Array


class _Survey(NamedTuple):
    schema: Schema
    huge: list[int]  # the columns whose values float64 could round


class ClusterTable(RemoteTable):
    """`X` as the user gave it: partitions of rows, on the workers."""

    def __init__(self, client: Client, blocks: list[Future], lengths: list[int]) -> None:
        bounds = np.cumsum([0, *lengths]).tolist()
        if not 0 < (n_rows := bounds[-1]) <= MAX_ROWS:
            raise ValueError(f"X has {n_rows:,} rows; it must have from 1 to {MAX_ROWS:,}.")
        ranges = itertools.starmap(range, itertools.pairwise(bounds))
        self._pieces = [Piece(*piece) for piece in zip(blocks, ranges, strict=True) if piece[1]]
        self.example = client.submit(_first_row, self._pieces[0].block).result()
        self._client, self.shape = client, (n_rows, self.example.shape[1])

    def _each(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [
            self._client.submit(function, piece.block, *arguments, pure=False)
            for piece in self._pieces
        ]

    def learn_schema(
        self, find_mask: Callable[[Table], Array], counted: Array
    ) -> tuple[Schema, Array]:
        client, names = self._client, read_table(self.example).names or range(self.shape[1])
        mask = np.any(client.gather(self._each(_mask_of, find_mask)), axis=0)
        surveys = client.gather(
            [
                client.submit(
                    _survey,
                    block,
                    mask,
                    None if counted is None else counted[rows.start : rows.stop],
                    pure=False,
                )
                for block, rows in self._pieces
            ]
        )
        schema = Schema.merged([survey.schema for survey in surveys], names)
        for feature in sorted({feature for survey in surveys for feature in survey.huge}):
            parts = self._each(_distinct, feature)
            schema = client.submit(_kept_apart, schema, feature, parts, pure=False).result()
        return schema, mask

    def encode(self, schema: Schema) -> ClusterValues:
        blocks = self._each(_values_of, self._client.submit(_same, schema, pure=False))
        pieces = [
            piece._replace(block=own) for piece, own in zip(self._pieces, blocks, strict=True)
        ]
        return ClusterValues(self._client, pieces, self.shape[1])


def _same(value: Any) -> Any:
    return value


def _first_row(block: Any) -> Any:
    return getattr(block, "iloc", block)[:1].copy()


def _mask_of(block: Any, find_mask: Callable[[Table], Array]) -> Array:
    return find_mask(read_table(block))


def _survey(block: Any, mask: Array, counted: Array) -> _Survey:
    table = read_table(block)
    huge = [j for j, column in numeric_columns(table, mask).items() if may_round(column)]
    return _Survey(Schema.of(table, mask, counted), huge)


def _distinct(block: Any, feature: int) -> Array:
    return distinct_values(read_table(block).column(feature).as_numeric())


def _kept_apart(schema: Schema, feature: int, parts: list[Array]) -> Schema:
    schema = copy.deepcopy(schema)
    schema.keep_apart(feature, merge_distinct(parts))
    return schema


def _values_of(block: Any, schema: Schema) -> Array:
    return schema.values_of(read_table(block))
