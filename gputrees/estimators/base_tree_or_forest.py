"""Turning the parameters of a tree or a forest into those of the grower."""

from gputrees.backend.selection import DeviceRequest
from gputrees.data.arrays import (
    device_id,
)
from gputrees.data.binning import finest_bins
from gputrees.data.dataset import Dataset
from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.parameters import (
    count_rows,
    criterion_code,
    features_per_node,
    growth_limit,
    monotonic_directions,
    seed_from,
)
from gputrees.kernels.layout.forest import ABSOLUTE
from gputrees.model.node_table import NodeTable
from gputrees.training.forest.fit import ForestParams
from gputrees.training.forest.pruning import prune_by_cost_complexity

# What one core needs for a row, feature and tree, roughly; it only steers device="auto".
_SECONDS_TO_SEARCH_FEATURE = 15e-9


class BaseTreeOrForest(TreeEstimator):
    """An estimator whose trees come from the forest grower."""

    def _forest_params(self, data: Dataset) -> ForestParams:
        """The parameters of a single tree."""
        (n_rows, n_features), alpha = data.values.shape, self.ccp_alpha

        def prune(nodes: NodeTable, weight_scale: float) -> NodeTable:
            return prune_by_cost_complexity(nodes, alpha)

        return ForestParams(
            seed=seed_from(self.random_state),
            trees=range(1),
            criterion=criterion_code(self.criterion, data.n_classes),
            use_gain_ratio=self.criterion == "gain_ratio",
            max_features=features_per_node(self.max_features, n_features),
            max_bins=finest_bins(n_features) if self.max_bins == "auto" else int(self.max_bins),
            max_depth=growth_limit(self.max_depth),
            max_leaves=growth_limit(self.max_leaf_nodes, if_none=0),
            min_samples_split=count_rows(self.min_samples_split, n_rows),
            min_samples_leaf=count_rows(self.min_samples_leaf, n_rows),
            min_weight_fraction=float(self.min_weight_fraction_leaf),
            min_impurity_decrease=float(self.min_impurity_decrease),
            monotonic_cst=monotonic_directions(self.monotonic_cst, data, self._names),
            prune=(prune,) if alpha else (),
            random_splits=self.splitter == "random",
        )

    def _device_request(self, data: Dataset, forest_params: ForestParams) -> DeviceRequest:
        device = self.device
        if forest_params.criterion == ABSOLUTE:
            if device not in ("auto", "cpu"):
                raise ValueError(
                    "criterion='absolute_error' runs only on the CPU, as medians have no "
                    "histogram. Use device='auto' or device='cpu'."
                )
            device = "cpu"
        n_searched = len(forest_params.trees) * data.values.shape[0] * forest_params.max_features
        seconds = n_searched * _SECONDS_TO_SEARCH_FEATURE
        return DeviceRequest(device, self.n_jobs, seconds, device_id(data.values))
