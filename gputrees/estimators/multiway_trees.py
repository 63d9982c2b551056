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
    """Quinlan's ID3: a tree with a branch for each category, chosen by information gain.

    A column of numbers is split at a threshold.

    Parameters
    ----------
    max_depth : int or None, default=None
        The most splits between the root and a leaf. None sets no limit.
    min_samples_split : int or float, default=2
        The fewest rows in a node that is split: a number, or a fraction of the table.
    min_samples_leaf : int or float, default=1
        The fewest rows in a leaf: a number, or a fraction of the table. A row that was drawn twice
        counts once.
    min_weight_fraction_leaf : float, default=0.0
        The least fraction of a tree's total weight in a leaf.
    class_weight : dict, "balanced" or None, default=None
        A weight for each class, which multiplies `sample_weight`. "balanced" gives all classes the
        same total.
    ccp_alpha : float, default=0.0
        Prune each subtree that lowers the impurity by no more than this for each leaf that it adds.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns that hold categories, as names, positions or a mask. "from_dtype" takes those
        with text or a categorical dtype.
    n_jobs : int or None, default=None
        The number of CPU threads. None and -1 use every core that the process may, and -2 all but
        one. The model does not depend on it.
    random_state : int, RandomState or None, default=None
        The seed. The same integer gives the same model on every device.
    device : str or list of str, default="auto"
        "cpu", "cuda", "cuda:1", or a list of GPUs. "auto" uses a GPU if there is one and the work
        is large enough to gain from it.
    max_bins : int or "auto", default="auto"
        A column of numbers is cut into at most this many ranges, and splits fall between them. From
        2 to 65,535; "auto" chooses for each column.

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of `predict_proba`'s columns. A tree or a forest with several
        outputs has a list of such arrays.
    n_classes_ : int
        The number of classes, or an array of each output's.
    is_categorical_ : ndarray of bool or None
        The columns that were read as categories. None if there are none.
    n_outputs_ : int
        The number of columns of `y`.
    n_features_in_, feature_names_in_ : int, ndarray
        The number of columns in `fit`, and their names if those are text.
    device_ : str
        Where the model was fitted, such as "cpu" or "cuda:0".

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
    """Quinlan's C4.5: as ID3, but it chooses by gain ratio and prunes by an estimate of the error.

    Parameters
    ----------
    confidence : float or None, default=0.25
        How optimistic pruning is, up to 0.5. A lower value prunes more, and None not at all.
    max_depth : int or None, default=None
        The most splits between the root and a leaf. None sets no limit.
    min_samples_split : int or float, default=2
        The fewest rows in a node that is split: a number, or a fraction of the table.
    min_samples_leaf : int or float, default=2
        A split needs two branches of at least this many rows. A row of weight 2 counts twice.
    min_weight_fraction_leaf : float, default=0.0
        The least fraction of a tree's total weight in a leaf.
    class_weight : dict, "balanced" or None, default=None
        A weight for each class, which multiplies `sample_weight`. "balanced" gives all classes the
        same total.
    ccp_alpha : float, default=0.0
        Prune each subtree that lowers the impurity by no more than this for each leaf that it adds.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns that hold categories, as names, positions or a mask. "from_dtype" takes those
        with text or a categorical dtype.
    n_jobs : int or None, default=None
        The number of CPU threads. None and -1 use every core that the process may, and -2 all but
        one. The model does not depend on it.
    random_state : int, RandomState or None, default=None
        The seed. The same integer gives the same model on every device.
    device : str or list of str, default="auto"
        "cpu", "cuda", "cuda:1", or a list of GPUs. "auto" uses a GPU if there is one and the work
        is large enough to gain from it.
    max_bins : int or "auto", default="auto"
        A column of numbers is cut into at most this many ranges, and splits fall between them. From
        2 to 65,535; "auto" chooses for each column.

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of `predict_proba`'s columns. A tree or a forest with several
        outputs has a list of such arrays.
    n_classes_ : int
        The number of classes, or an array of each output's.
    is_categorical_ : ndarray of bool or None
        The columns that were read as categories. None if there are none.
    n_outputs_ : int
        The number of columns of `y`.
    n_features_in_, feature_names_in_ : int, ndarray
        The number of columns in `fit`, and their names if those are text.
    device_ : str
        Where the model was fitted, such as "cpu" or "cuda:0".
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
