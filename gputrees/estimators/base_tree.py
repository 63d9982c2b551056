"""What every single tree can do."""

import copy
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from gputrees.data.arrays import to_host
from gputrees.data.targets import read_weights
from gputrees.estimators.base_tree_or_forest import BaseTreeOrForest
from gputrees.estimators.sklearn_private import native_tree
from gputrees.kernels.layout.arrays import Array
from gputrees.model.node_table import NodeTable, write_nodes
from gputrees.model.paths import decision_paths
from gputrees.training.executor import executor_of
from gputrees.training.forest.pruning import (
    Validation,
    cost_complexity_path,
    keep_splits_that_help,
    prune_by_reduced_error,
)


class BaseTree(BaseTreeOrForest):
    """One tree, which can be pruned and read in scikit-learn's own structure."""

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Grow the tree. If this fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), default=None
        X_val, y_val, sample_weight_val : default=None
            A validation set. A split is then kept only if it lowers the error on these rows.
        """
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("A validation set needs both X_val and y_val.")

        def fit(tree: Self) -> None:
            data = tree._read_data(X, y, sample_weight)
            params = tree._forest_params(data)
            tree._forest, _, tree.device_ = executor_of(data.values).grow_forest(
                tree._device_request(data, params), data, params
            )
            tree.max_features_ = params.max_features
            if X_val is not None:
                validation = tree._validation(X_val, y_val, sample_weight_val)
                tree._replace_nodes(keep_splits_that_help(tree._nodes, validation))

        return self._fit_atomically(fit)

    def prune(self, X_val: Any, y_val: Any, sample_weight: Any = None) -> Self:
        """A new tree, without the subtrees that do no better than a leaf on a validation set."""
        validation, pruned = self._validation(X_val, y_val, sample_weight), copy.copy(self)
        pruned._replace_nodes(prune_by_reduced_error(self._nodes, validation))
        return pruned

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """The `ccp_alphas` at which splits go, and the leaves' total `impurities` at each."""
        tree = clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)
        alphas, impurities = cost_complexity_path(tree._nodes)
        return Bunch(ccp_alphas=alphas, impurities=impurities)

    def _validation(self, X: Any, y: Any, sample_weight: Any) -> Validation:
        leaves = to_host(self._leaves(X))[:, 0]
        weights = read_weights(1.0 if sample_weight is None else sample_weight, len(leaves))
        return Validation(leaves, self._validation_targets(y, len(leaves)), to_host(weights))

    def _replace_nodes(self, nodes: NodeTable) -> None:
        self._forest = self._forest.with_trees([write_nodes(nodes)])

    @property
    def _nodes(self) -> NodeTable:
        check_is_fitted(self)
        return self._forest.derived("nodes", lambda: self._forest.nodes(0))

    @property
    def tree_(self) -> Any:
        """The tree in scikit-learn's own structure, which has no room for categories."""
        check_is_fitted(self)
        return self._forest.derived("tree_", self._native_tree)

    def _native_tree(self) -> Any:
        nodes, schema = self._forest.nodes(0), self._schema
        if np.isin(nodes.feature[~nodes.is_leaf], list(schema.categories)).any():
            raise AttributeError(
                "tree_ cannot describe splits on categories. Use gputrees.explain.to_text, or "
                "encode the columns as numbers before fitting."
            )
        origins = np.zeros(self.n_features_in_)
        origins[list(schema.origins)] = list(schema.origins.values())
        return native_tree(nodes, self._forest.tree_info["weight_scale"][0], origins)

    def apply(self, X: Any) -> Array:
        """The number of each row's leaf, when nodes are counted depth first."""
        return self._leaves(X)[:, 0]

    def decision_path(self, X: Any) -> Any:
        """A CSR matrix with a 1 for each row at each node that it passes."""
        return decision_paths([self._nodes], to_host(self._leaves(X)))[0]

    def get_depth(self) -> int:
        """The most splits on a path from the root to a leaf."""
        check_is_fitted(self)
        return int(self._forest.depths()[0])

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        check_is_fitted(self)
        return int(self._forest.n_leaves()[0])
