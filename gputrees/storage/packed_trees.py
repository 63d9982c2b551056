"""The `trees` of an estimator's state, in the smaller form that a file holds."""

from typing import Any

import numpy as np

from gputrees.kernels.host import tree_stream
from gputrees.kernels.host.tree_stream import Packed
from gputrees.kernels.layout.arrays import Float64Array, UInt8Array, UInt32Array
from gputrees.kernels.layout.trees import FIRST_LEAF_VALUE, FIRST_SPLIT, LEAF_VALUE, SPLIT
from gputrees.storage.validate import expect, is_array

_MOST_CACHE_BITS = 19  # a larger cache finds few more repeats, and misses the processor's


def pack_trees(trees: dict[str, Any]) -> dict[str, Any]:
    """The same fields, with `splits` and `leaf_values` packed."""
    splits, leaf_values = np.asarray(trees["splits"]), np.asarray(trees["leaf_values"])
    starts, gains = trees["offsets"][:, FIRST_SPLIT].copy(), np.empty(len(splits))
    dictionary, codes = _dictionary_of(splits["threshold"])
    stream = _room_for(len(splits) * tree_stream.INTEGERS_PER_SPLIT)
    length = tree_stream.pack_splits(splits, starts, codes, stream, gains)
    packed_splits = {"stream": stream[:length], "dictionary": dictionary, "gain": gains}

    dictionary, codes = _dictionary_of(leaf_values["value"])
    stream = _room_for(len(leaf_values) * tree_stream.INTEGERS_PER_LEAF_VALUE)
    length = tree_stream.pack_leaf_values(leaf_values, codes, stream)
    packed_leaf_values = {"stream": stream[:length], "dictionary": dictionary}
    return trees | {"splits": packed_splits, "leaf_values": packed_leaf_values}


def unpack_trees(trees: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `pack_trees`. The records still need `check_trees`."""
    offsets, gains = trees["offsets"], trees["splits"]["gain"]
    expect(is_array(offsets, np.int64, -1, 3) and is_array(gains, float, -1), "the arrays")
    starts, n_leaf_values = offsets[:, FIRST_SPLIT].copy(), offsets[-1, FIRST_LEAF_VALUE]
    expect(starts.min() == starts[0] == 0 and starts[-1] == len(gains), "the trees' sizes")
    expect((np.diff(starts) > 0).all(), "the trees' sizes")

    packed, splits = _checked(trees["splits"]), np.empty(len(gains), SPLIT)
    used = tree_stream.unpack_splits(packed, gains, starts, splits)
    expect(used == _lengths(packed), "the splits")

    packed = _checked(trees["leaf_values"])
    expect(n_leaf_values <= len(packed.stream), "the trees' sizes")
    leaf_values = np.empty(n_leaf_values, LEAF_VALUE)
    expect(tree_stream.unpack_leaf_values(packed, leaf_values) == _lengths(packed), "the leaves")
    return trees | {"splits": splits, "leaf_values": leaf_values}


def _dictionary_of(values: Float64Array) -> tuple[Float64Array, UInt32Array]:
    """A dictionary of the values, and each value's index in it."""
    cache = np.zeros(
        1 << min(len(values).bit_length() + 1, _MOST_CACHE_BITS), tree_stream.CACHE_ENTRY
    )
    dictionary, codes = np.empty(len(values)), np.empty(len(values), np.uint32)
    return dictionary[: tree_stream.build_dictionary(values, cache, dictionary, codes)], codes


def _room_for(n_integers: int) -> UInt8Array:
    """For the worst case. Pages that are never touched cost nothing."""
    return np.empty(n_integers * tree_stream.MOST_BYTES_PER_INTEGER, np.uint8)


def _lengths(packed: Packed) -> tuple[int, int]:
    return len(packed.stream), len(packed.dictionary)


def _checked(fields: dict[str, Any]) -> Packed:
    packed = Packed(fields["stream"], fields["dictionary"])
    expect(is_array(packed.stream, np.uint8, -1) and len(packed.stream), "the arrays")
    expect(is_array(packed.dictionary, float, -1) and len(packed.dictionary), "the arrays")
    return packed
