"""A dataset whose scores follow multi-output trees, on one device or on one worker of a cluster."""

import numpy as np

from gputrees.backend.protocols import Backend, LeafKernels
from gputrees.kernels.host.logistic import write_factors, write_logarithms
from gputrees.kernels.layout.arrays import Float64Array, Int64Array, ceil_div
from gputrees.kernels.layout.boosting import CLASS_LANES, SOFTMAX, BoostingContext, RowLeaves
from gputrees.kernels.layout.trees import Tree, join_trees
from gputrees.model.forest import split_trees
from gputrees.training.boosting.multi_output_trees import values_by_node
from gputrees.training.boosting.rounds import BoostingInputs
from gputrees.training.boosting.scored_dataset import ScoredDataset


class MultiOutputRows:
    """A dataset whose derivatives come from its raw scores."""

    def __init__(self, backend: Backend, dataset: ScoredDataset, kernels: LeafKernels) -> None:
        self._backend, self._dataset, self._kernels = backend, dataset, kernels

    def project_gradients(self, directions: Float64Array, out: Float64Array) -> Float64Array:
        """As `LeafKernels.project_gradients`, of the training rows."""
        return self._kernels.project_gradients(directions, out)

    def sum_leaves(
        self, leaves: RowLeaves, weights: Float64Array, scales: Float64Array, limit: float
    ) -> Int64Array:
        """[column, leaf, gradient or hessian], as `LeafKernels.sum_leaves`."""
        sums = self._kernels.sum_leaves(leaves.nodes, weights, scales, limit, leaves.n_nodes)
        return sums[:, leaves.numbers]

    def add_tree(self, tree: Tree, leaves: RowLeaves | None = None) -> None:
        """Add a tree to the scores. Pass the rows' `leaves` in it if they are known."""
        self._dataset.add_leaves(
            self._kernels, tree, leaves or self._dataset.leaves_in(self._backend, tree)
        )

    def partial_losses(self) -> Float64Array:
        """Weighted sums that add up to the loss, on the host."""
        return self._kernels.partial_losses(self._dataset.scores)

    def update_raw_scores(self) -> None:
        """Bring the dataset's raw scores up to date, before they are read."""


class SoftmaxRows(MultiOutputRows):
    """Keeps the classes' probabilities, and multiplies them by the exponentials of the leaves.

    That spares an exponential for each row and class of every tree, which would be most of the
    work. The raw scores fall behind until somebody asks for them.
    """

    def __init__(self, backend: Backend, dataset: ScoredDataset, start: Float64Array) -> None:
        """`start[row or 0, class]` are the raw scores before the first tree."""
        self._backend, self._dataset, scores = backend, dataset, dataset.scores
        self._width = CLASS_LANES * ceil_div(len(scores.raw), CLASS_LANES)
        self._probabilities = backend.start_probabilities(scores.targets[0], self._width)
        self._weights = backend.download(scores.weights) if len(scores.weights) else np.ones(1)
        self._unscored: list[Tree] = []
        self._multiply(backend.xp.arange(scores.n_rows).clip(0, len(start) - 1), start)

    def _multiply(self, nodes: Int64Array, log_factors: Float64Array) -> None:
        factors = np.zeros((len(log_factors), self._width))
        write_factors(np.ascontiguousarray(log_factors), factors)
        self._probabilities.multiply(nodes, factors)

    def follow(self, tree: Tree, leaves: RowLeaves | None = None) -> None:
        """Add a tree to the probabilities alone."""
        leaves = leaves or self._dataset.leaves_in(self._backend, tree)
        self._multiply(leaves.nodes, values_by_node(tree, leaves).T)

    def project_gradients(self, directions: Float64Array, out: Float64Array) -> Float64Array:
        n_trees, n_classes = directions.shape
        padded = np.zeros((n_trees, self._width))
        padded[:, :n_classes] = directions
        self._probabilities.project_gradients(padded, out)
        return np.full((n_classes, 2), self._weights.max() if out.size else 0.0)

    def sum_leaves(
        self, leaves: RowLeaves, weights: Float64Array, scales: Float64Array, limit: float
    ) -> Int64Array:
        sums = self._probabilities.sum_leaves(leaves.nodes, weights, scales, limit, leaves.n_nodes)
        return sums[: len(scales), leaves.numbers]

    def add_tree(self, tree: Tree, leaves: RowLeaves | None = None) -> None:
        self.follow(tree, leaves)
        self._unscored.append(tree)

    def partial_losses(self) -> Float64Array:
        logarithms = self._probabilities.of_targets()
        write_logarithms(logarithms)
        return -logarithms * self._weights

    def update_raw_scores(self) -> None:
        if self._unscored:
            self._dataset.add_trees(self._backend, join_trees(self._unscored))
            self._unscored = []


def add_tree_to_all(
    datasets: list[MultiOutputRows], tree: Tree, training_leaves: RowLeaves | None
) -> None:
    """Add a tree to each dataset's scores. The first dataset is the training rows."""
    datasets[0].add_tree(tree, training_leaves)
    for rows in datasets[1:]:
        rows.add_tree(tree)


def start_multi_output_rows(
    backend: Backend, boost: BoostingContext, inputs: BoostingInputs, datasets: list[ScoredDataset]
) -> list[MultiOutputRows]:
    """Wrap each dataset, if the trees are multi-output. Its scores must hold any kept trees."""
    objective = inputs.params.objective
    if not objective.n_multi_output_trees:
        return []
    if objective.kind != SOFTMAX:
        # The trees see only projections, but these kernels need the loss itself.
        boost = boost._replace(newton=boost.newton._replace(loss=objective.kind))
        kernels = backend.start_leaves(boost, datasets[0].scores)
        return [MultiOutputRows(backend, dataset, kernels) for dataset in datasets]
    all_rows, kept = list[MultiOutputRows](), split_trees(inputs.kept) if inputs.kept else []
    for dataset, start in zip(datasets, inputs.starts, strict=True):
        all_rows.append(rows := SoftmaxRows(backend, dataset, start))
        for tree in kept:
            rows.follow(tree)
    return all_rows
