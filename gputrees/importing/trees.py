"""One of Treelite's trees as `NodeTable`, with the same decisions on float64 values."""

from typing import NamedTuple

import numpy as np

from gputrees.importing.sources import Source
from gputrees.kernels.host import tree_passes
from gputrees.kernels.layout.arrays import Array, Float64Array, Int32Array, Int64Array, UInt32Array
from gputrees.kernels.layout.trees import IS_CATEGORICAL, float32_at_most
from gputrees.kernels.rules.categorical import bitset_words
from gputrees.model.treelite_codes import AT_MOST, CATEGORICAL_NODE, LEAF_NODE, LESS

_LIGHTGBM_ZERO = float(np.float32(1e-35))  # it takes anything this small for 0


class Conditions(NamedTuple):
    """These fields of a `NodeTable`."""

    feature_flags: Int32Array
    threshold: Float64Array
    category_bitsets: Int64Array


class ForeignTree:
    """Its fields, in depth-first order. A list of categories that goes right is complemented."""

    def __init__(self, source: Source, number: int) -> None:
        self._source, self._accessor = source, source.trees.get_tree_accessor(number)
        left, right = map(self._accessor.get_field, ("cleft", "cright"))
        self._order = tree_passes.order_depth_first(left.astype(np.int64), right.astype(np.int64))
        self.is_leaf = self.field("node_type") == LEAF_NODE
        self.feature = np.where(self.is_leaf, 0, self.field("split_index"))
        if source.columns is not None:
            self.feature = source.columns[self.feature]

    def field(self, name: str) -> Array:
        """Zeros if the source left it empty."""
        values = self._accessor.get_field(name)
        return values[self._order] if len(values) else np.zeros(len(self._order))

    def categories(self) -> dict[int, UInt32Array]:
        """The codes that each categorical split lists."""
        codes = self._accessor.get_field("category_list")
        starts, stops = self.field("category_list_begin"), self.field("category_list_end")
        nodes = np.flatnonzero(self.field("node_type") == CATEGORICAL_NODE).tolist()
        return {node: codes[starts[node] : stops[node]] for node in nodes}

    def leaf_values(self, width: int) -> Float64Array:
        """The leaves' values as [node, column], with 0 at the splits."""
        vectors = self._accessor.get_field("leaf_vector")
        values = np.zeros((len(self._order), width))
        if len(vectors):
            starts = self.field("leaf_vector_begin")[self.is_leaf].astype(np.intp)
            values[self.is_leaf] = vectors[starts[:, None] + np.arange(width)]
        else:
            values[self.is_leaf, 0] = self.field("leaf_value")[self.is_leaf]
        return values

    def weights(self) -> Float64Array:
        """Those that the source's own SHAP values rest on."""
        hessians, counts = self.field("sum_hess"), self.field("data_count")
        by_count = self._source.library == "LightGBM" or not hessians.any()
        return np.where(self.is_leaf, counts if by_count else hessians, 0.0).astype(float)

    def conditions(self, n_categories: Int64Array) -> Conditions:
        """What sends a row left at each split."""
        feature_flags = np.where(self.is_leaf, 0, self.feature << 1 | self.field("default_left"))
        threshold, category_bitsets, n_words = self._thresholds(), [np.empty(0, np.int64)], 0
        lists_right = self.field("category_list_right_child")
        for node, codes in self.categories().items():
            bits = np.zeros(64 * bitset_words(n_categories[self.feature[node]]), bool)
            bits[codes[codes < len(bits)]] = True
            category_bitsets.append(
                np.packbits(bits ^ bool(lists_right[node]), bitorder="little").view("<i8")
            )
            feature_flags[node], threshold[node] = feature_flags[node] | IS_CATEGORICAL, n_words
            n_words += len(category_bitsets[-1])
        return Conditions(feature_flags, threshold, np.concatenate(category_bitsets))

    def _thresholds(self) -> Float64Array:
        threshold, comparison = self.field("threshold"), self.field("cmp")
        is_numeric = ~self.is_leaf & (self.field("node_type") != CATEGORICAL_NODE)
        if not np.isin(comparison[is_numeric], (LESS, AT_MOST)).all():
            raise ValueError("Only splits by < and <= can be imported.")
        threshold, is_strict = np.where(is_numeric, threshold, 0).astype(float), comparison == LESS
        if self._source.library == "LightGBM":
            is_strict = is_strict | (threshold == -_LIGHTGBM_ZERO)
        threshold = np.where(is_strict, np.nextafter(threshold, -np.inf), threshold)
        return _before_rounding(threshold) if self._source.in_float32 else threshold


def _before_rounding(threshold: Float64Array) -> Float64Array:
    """The greatest float64 that is at most `threshold` once it is rounded to float32."""
    below = float32_at_most(threshold)
    with np.errstate(over="ignore"):
        middle = (below.astype(float) + np.nextafter(below, np.inf)) / 2
        return np.where(middle.astype(np.float32) > below, np.nextafter(middle, -np.inf), middle)
