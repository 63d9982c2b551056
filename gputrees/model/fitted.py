"""A fitted model apart from its estimator: what explanations, exports and imports work with."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Literal

import numpy as np

from gputrees.data.schema import Schema
from gputrees.kernels.host import tree_passes
from gputrees.kernels.layout.arrays import Array, Float64Array, Int64Array
from gputrees.kernels.layout.trees import IS_CATEGORICAL, ScalarTrees
from gputrees.model.forest import Forest
from gputrees.model.node_table import NodeTable

Link = Literal["identity", "exp", "logistic", "softmax", "sort"]


@dataclass(frozen=True, eq=False)
class FittedModel:
    """Predictions are `link(link_factor * (baseline + sum of the leaves / divisor))`."""

    kind: Literal["tree", "forest", "booster"]
    forest: Forest
    schema: Schema
    names: list[Any] | None  # of the features, as they were given
    classes: list[Array]  # of each output; empty for a regressor
    baseline: Float64Array  # [output column]
    link: Link = "identity"
    link_factor: float = 1.0
    hard_vote: bool = False
    quantiles: tuple[float, ...] = ()  # of the output columns, if they are quantiles of one output
    has_multi_output_trees: bool = (
        False  # whether each of a booster's trees adds to every output column
    )
    init: Any = None  # an estimator whose raw scores take the place of `baseline`
    needs_offset: bool = False  # whether each row brings a number to add to `baseline`
    missing_value: float | None = None  # a float32 that stands for NaN, in an imported model
    scores_anomalies: bool = False  # the leaves hold path lengths, and predictions are from 0 to 1

    @property
    def n_features(self) -> int:
        """The number of columns of `X`."""
        return self.forest.n_features

    @property
    def n_outputs(self) -> int:
        """The number of columns of `y`."""
        return 1 if self.quantiles else len(self.classes or self.forest.n_classes)

    @property
    def column_names(self) -> list[str]:
        """The output columns' names. A booster's column for two classes is that of the second."""
        if not self.classes:
            names = [f"q{quantile:g}" for quantile in self.quantiles]
            return names or [f"y{output}" for output in range(self.n_outputs)]
        is_logistic, names = self.link == "logistic", []
        for output, labels in enumerate(self.classes):
            prefix = f"y{output}=" if self.n_outputs > 1 else ""
            names += [f"{prefix}{label}" for label in (labels[-1:] if is_logistic else labels)]
        return names

    def columns_of(self, tree: int) -> slice:
        """The output columns that a tree adds to."""
        if self.kind != "booster" or self.has_multi_output_trees:
            return slice(0, self.forest.n_columns)
        column = tree % self.forest.n_columns
        return slice(column, column + 1)

    @property
    def divisor(self) -> int:
        """A forest averages its trees, and a booster adds them."""
        return 1 if self.kind == "booster" else len(self.forest)

    @property
    def is_complementary(self) -> bool:
        """Whether there are two output columns, of which the first is 1 minus the second."""
        return self.forest.n_classes == (2,)

    @cached_property
    def n_categories(self) -> Int64Array:
        """Each feature's number of categories; 0 for those that the trees split as numbers."""
        return self.schema.n_categories(self.n_features)

    @cached_property
    def feature_names(self) -> list[str]:
        """As text. Features without names are x0, x1, ..."""
        return list(map(self.name_of, range(self.n_features)))

    def name_of(self, feature: int) -> str:
        """One of `feature_names`, without listing them all."""
        return str(self.names[feature]) if self.names else f"x{feature}"

    def find_feature(self, key: Any) -> int | None:
        """The feature with this name or position, if there is one."""
        if isinstance(key, Integral):
            return int(key) if 0 <= int(key) < self.n_features else None
        for name in (str(key), str(key).replace(" ", "_")):  # LightGBM stores the second
            if name in self.feature_names:
                return self.feature_names.index(name)
        return None

    def require_baseline(self) -> None:
        """Refuse a model whose predictions do not follow from its trees."""
        if self.needs_offset:
            raise ValueError(
                "This model was fitted with an offset, and none can be given here. Use "
                "model.with_offset(0), which for a log exposure predicts for one unit of exposure."
            )
        self.refuse_init()

    def refuse_init(self) -> None:
        """Refuse a model whose predictions depend on its columns other than through its trees."""
        if self.init is not None:
            raise ValueError(
                f"This model adds its trees to the predictions of init={self.init!r}, which "
                "cannot be exported or explained."
            )

    def nodes(self, number: int) -> NodeTable:
        """One tree, with the values that it adds to the sum: under hard voting, its votes."""
        nodes = self.forest.nodes(number)
        if not self.hard_vote:
            return nodes
        votes = nodes.value.argmax(axis=1)[:, None] == np.arange(nodes.value.shape[1])
        return replace(nodes, value=votes.astype(float))

    def scalar_trees(self, numbers: Iterable[int]) -> ScalarTrees:
        """Some of the trees, divided by output column. Of complementary ones, only the second."""
        parts, n_nodes, n_words = [], 0, 0
        for nodes in map(self.nodes, numbers):
            values = nodes.value[:, 1:] if self.is_complementary else nodes.value
            kept, columns, is_leaf, values = tree_passes.split_by_output(nodes.right, values.copy())
            feature_flags = np.where(is_leaf, 0, nodes.feature_flags[kept])
            parts.append(
                ScalarTrees(
                    right=np.where(
                        is_leaf, 0, n_nodes + tree_passes.find_right_children(is_leaf)[0]
                    ),
                    feature_flags=feature_flags,
                    threshold=nodes.threshold[kept]
                    + np.where(feature_flags & IS_CATEGORICAL, n_words, 0),
                    weight=nodes.weight[kept],
                    value=values,
                    category_bitsets=nodes.category_bitsets,
                    roots=n_nodes + np.flatnonzero(kept == 0),
                    columns=columns[kept == 0],
                )
            )
            n_nodes, n_words = n_nodes + len(kept), n_words + len(nodes.category_bitsets)
        return ScalarTrees(*map(np.concatenate, zip(*parts, strict=True)))
