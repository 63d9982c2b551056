"""ID3 and C4.5: trees with a branch for each category of a categorical column."""

from typing import Any

from gputrees.data.arrays import to_device_of, to_host
from gputrees.data.dataset import Dataset
from gputrees.estimators.base_tree import BaseTree
from gputrees.estimators.mixins import Classifier, SingleOutput
from gputrees.estimators.parameters import CLASSIFIER_CONSTRAINTS, TREE_CONSTRAINTS
from gputrees.kernels.layout.arrays import Array
from gputrees.model.node_table import NodeTable
from gputrees.training.forest.fit import ForestParams
from gputrees.training.forest.pruning import prune_by_estimated_error


class _MultiwayTree(SingleOutput, Classifier, BaseTree):
    _parameter_constraints = TREE_CONSTRAINTS | CLASSIFIER_CONSTRAINTS

    # What the binary trees take as parameters, and these algorithms fix.
    splitter = "best"
    max_features = max_leaf_nodes = monotonic_cst = None
    min_impurity_decrease = 0.0

    def _forest_params(self, data: Dataset) -> ForestParams:
        return super()._forest_params(data)._replace(multiway=True)

    def apply(self, X: Any) -> Array:
        """The number of the node where each row stops, when nodes are counted depth first.

        That is a leaf, or a split that has no branch for the row's category.
        """
        leaves = super().apply(X)
        return to_device_of(self._nodes.numbers[to_host(leaves)], leaves)


class ID3Classifier(_MultiwayTree):
    """Splits by information gain, with a branch for each category, or a threshold for numbers.

    Examples
    --------
    >>> tree = ID3Classifier().fit([["red"], ["amber"], ["green"]], ["stop", "wait", "go"])
    >>> tree.get_depth(), tree.get_n_leaves()
    (1, 3)
    """

    criterion = "entropy"

    def __init__(
        self,
        *,
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        random_state: Any = None,
        device: str | list[str] = "auto",
        max_bins: int | str = "auto",
    ) -> None:
        self._store(locals())


class C45Classifier(_MultiwayTree):
    """As ID3, but it chooses by gain ratio, and prunes by an estimate of the error.

    A test needs two branches of at least `min_samples_leaf` cases; a row of weight 2 is two cases.
    A lower `confidence` prunes more, and None not at all.
    """

    criterion = "gain_ratio"

    def __init__(
        self,
        *,
        confidence: float | None = 0.25,
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 2,
        min_weight_fraction_leaf: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        random_state: Any = None,
        device: str | list[str] = "auto",
        max_bins: int | str = "auto",
    ) -> None:
        self._store(locals())

    def _forest_params(self, data: Dataset) -> ForestParams:
        params, confidence = super()._forest_params(data), self.confidence
        case = 1.0  # the weight of one case
        if data.weights is not None:  # a scale that made rows fractions of cases would stop growth
            weights = to_host(data.weights)
            case = min(float(weights[weights > 0].mean()), 1.0)
        params = params._replace(min_samples_leaf=1, min_weight_leaf=params.min_samples_leaf * case)
        if confidence is None:
            return params

        def prune(nodes: NodeTable, unit: float) -> NodeTable:
            return prune_by_estimated_error(nodes, confidence, unit / case)

        return params._replace(prune=(prune, *params.prune))
