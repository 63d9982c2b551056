"""The `trees` of an estimator's state, in the smaller form that a file holds."""

from typing import Any

import numpy as np

from gputrees.kernels.host import packing
from gputrees.kernels.host.packing import Packed
from gputrees.kernels.layout.arrays import RecordArray
from gputrees.kernels.layout.trees import LEAF_VALUE, SPLIT
from gputrees.storage.validate import expect, is_array

_MOST_CACHE_BITS = 19  # a larger cache finds few more repeats, and misses the processor's


def pack_trees(trees: dict[str, Any]) -> dict[str, Any]:
    """The same fields, with `splits` and `leaf_values` packed."""
    splits, leaf_values = np.asarray(trees["splits"]), np.asarray(trees["leaf_values"])
    starts, gains = trees["offsets"][:, 0].copy(), np.empty(len(splits))
    room = _room_for(len(splits), packing.INTEGERS_PER_SPLIT)
    used = packing.pack_splits(splits, starts, _cache_for(len(splits)), room, gains)
    packed_splits = _cut_to(room, used) | {"gain": gains}
    room = _room_for(len(leaf_values), packing.INTEGERS_PER_LEAF_VALUE)
    used = packing.pack_leaf_values(leaf_values, _cache_for(len(leaf_values)), room)
    return trees | {"splits": packed_splits, "leaf_values": _cut_to(room, used)}


def unpack_trees(trees: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `pack_trees`. The records still need `check_trees`."""
    offsets, gains = trees["offsets"], trees["splits"]["gain"]
    expect(is_array(offsets, np.int64, -1, 3) and is_array(gains, float, -1), "the arrays")
    starts, n_leaf_values = offsets[:, 0].copy(), offsets[-1, 1]
    expect(starts.min() == starts[0] == 0 and starts[-1] == len(gains), "the trees' sizes")
    expect((np.diff(starts) > 0).all(), "the trees' sizes")

    packed, splits = _checked(trees["splits"]), np.empty(len(gains), SPLIT)
    used = packing.unpack_splits(packed, gains, starts, splits)
    expect(used == _lengths(packed), "the splits")

    packed = _checked(trees["leaf_values"])
    expect(n_leaf_values <= len(packed.stream), "the trees' sizes")
    leaf_values = np.empty(n_leaf_values, LEAF_VALUE)
    expect(packing.unpack_leaf_values(packed, leaf_values) == _lengths(packed), "the leaves")
    return trees | {"splits": splits, "leaf_values": leaf_values}


def _room_for(n_records: int, n_integers: int) -> Packed:
    """For the worst case. Pages that are never touched cost nothing."""
    n_bytes = n_records * n_integers * packing.MOST_BYTES_PER_INTEGER
    return Packed(np.empty(n_bytes, np.uint8), np.empty(n_records))


def _cache_for(n_records: int) -> RecordArray:
    return np.zeros(1 << min(n_records.bit_length() + 1, _MOST_CACHE_BITS), packing.CACHE_ENTRY)


def _cut_to(room: Packed, used: tuple[int, int]) -> dict[str, Any]:
    n_bytes, n_entries = used
    return {"stream": room.stream[:n_bytes], "dictionary": room.dictionary[:n_entries]}


def _lengths(packed: Packed) -> tuple[int, int]:
    return len(packed.stream), len(packed.dictionary)


def _checked(fields: dict[str, Any]) -> Packed:
    packed = Packed(fields["stream"], fields["dictionary"])
    expect(is_array(packed.stream, np.uint8, -1) and len(packed.stream), "the arrays")
    expect(is_array(packed.dictionary, float, -1) and len(packed.dictionary), "the arrays")
    return packed
