"""What a device must do for the layers above it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol, runtime_checkable

from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import BinEdges, BinnedMatrix
from gputrees.kernels.layout.boosting import BoostingContext, LossInputs
from gputrees.kernels.layout.forest import ForestContext, RowSampling
from gputrees.kernels.layout.level_wise import LevelSplits, ScoredRows
from gputrees.kernels.layout.trees import Tree, Trees
from gputrees.kernels.rules.tree_shap import ShapPlan


class Growth(Protocol):
    """A batch of trees in the making. Its open nodes advance a level at a time."""

    def open_level(self) -> bool:
        """Take up the nodes that the last level opened; False if there are none."""

    def grow_small_nodes(self) -> None:
        """Advance the nodes that fit fast memory by fused steps: by a level, or to their leaves."""

    def find_splits(self) -> Any:
        """Build the other nodes' histograms, and return the best split of each."""

    def partition(self, choices: Any) -> None:
        """Split those nodes, reopen them for more features, or close them as leaves."""


class ForestBuilder(Growth, Protocol):
    """Trees whose nodes draw their own features, and so inherit no histogram.

    `open_level` is the one point in a level at which the host waits for the device.
    """

    def open_nodes(self) -> Array:
        """The level's nodes, as `layout.NODE` records on the host."""

    def set_min_path_gain(self, min_path_gain: Array) -> None:
        """From now on, make no split in tree `i` whose priority is below `min_path_gain[i]`."""

    def compact(self) -> Trees:
        """The finished trees. Records may be in the backend's memory; the rest is on the host."""

    def leaf_rows(self) -> Array:
        """Under `keeps_rows`, each tree's samples from its first leaf to its last, on the host."""

    def prune_to_max_leaves(self, leaves: Array) -> None:
        """After a harvest under `max_leaves`, open `leaves` and drop the splits inside them."""


class Losses(Protocol):
    def derivatives(self, number: int) -> Array:
        """[weighted gradient, weighted hessian or weight, row] of a tree of the present round.

        The weight is 0 for a row that was not drawn.
        """

    def partial_losses(self, scores: LossInputs) -> Array:
        """Weighted sums that add up to the loss of some rows, on the host."""


class BoostingBuilder(Losses, Protocol):
    """The memory that boosting keeps from round to round."""

    updates_scores: bool  # whether growth itself adds the new leaves to the raw scores

    def grow_round(self, round_: int) -> list[Tree]:
        """A tree for each output column, from the gradients at the present scores; on the host."""


@runtime_checkable
class MultiRoundBuilder(Protocol):
    """A `BoostingBuilder` that is faster if the host does not wait for each round."""

    rounds_per_call: int

    def grow_rounds(
        self, rounds: range, datasets: list[ScoredRows], sums_losses: bool
    ) -> tuple[list[Tree], list[Array]]:
        """Grow some rounds, and add them to the scores of the training rows and other datasets.

        Returns the trees and, if asked, each dataset's `partial_losses` after each round.
        """


class Shard(Losses, Protocol):
    """Some of a cluster's training rows. Arguments and results are on the host.

    Histograms are [node, bin of any feature, gradient, hessian or count].
    """

    def compute_gradients(self) -> Array:
        """[tree, gradient or hessian]: the largest magnitudes, at the present scores."""

    def start_round(self, gradient_bounds: Array, round_: int) -> Array:
        """Quantize and sample the rows, and return the histogram of each tree's root."""

    def split_nodes(self, splits: LevelSplits) -> Array:
        """Pass rows to the next level, and return the histogram of each smaller child."""


class Backend(Protocol):
    """A device, held for one call of the library as a context manager."""

    name: str
    xp: Any  # NumPy or CuPy
    # Whether `add_predictions` and `find_leaves` take whole host tables: CSR, or `LazyMatrix` too.
    reads_host_tables: bool

    def __enter__(self) -> "Backend": ...

    def __exit__(self, *exception: object) -> None: ...

    def in_this_thread(self) -> AbstractContextManager[None]:
        """As `with backend`, for one of many calls that may come on any thread."""

    def abandon(self) -> None:
        """From another thread: make the work in hand stop soon."""

    def block_cells(self) -> int:
        """How much of a host table to upload at a time."""

    def upload_binned(self, binned: BinnedMatrix) -> BinnedMatrix:
        """Codes that any backend made."""

    def upload(self, array: Array) -> Array:
        """A NumPy or CuPy array as a C-contiguous array of this backend; no copy if it is one.

        A SciPy sparse table stays as it is, and only the CPU takes it.
        """

    def upload_if_room(self, values: Array) -> Array:
        """A dense table where this backend bins it fastest. One on the host may stay there."""

    def upload_blocks(self, blocks: Iterable[tuple[slice, Array]]) -> Iterator[tuple[slice, Array]]:
        """`upload` of each dense host block. A GPU copies the next while the caller uses one."""

    def download(self, array: Array, out: Array = None) -> Array:
        """An array of this backend, or one that is already on the host, on the host."""

    def find_bins(self, values: Array, max_bins: int | Array) -> list[BinEdges]:
        """The bins of successive runs of columns, on the host; `max_bins` may be one a column."""

    def bin_values(self, values: Array, bin_edges: BinEdges) -> BinnedMatrix:
        """Code a table with bins that are on the host."""

    def map_batches(
        self, grow: Callable[[range], Trees], context: ForestContext, trees: range
    ) -> Iterator[Trees]:
        """Cut `trees` into batches that suit the device, and yield `grow` of each, in order."""

    def start_trees(
        self, context: ForestContext, trees: range, weights: Array = None
    ) -> ForestBuilder:
        """Draw the rows of a batch of trees, or take `weights[tree, row]`; open their roots."""

    def start_boosting(
        self, boost: BoostingContext, scores: LossInputs, may_update: bool
    ) -> BoostingBuilder:
        """`may_update` says that every row is in every tree, and that its leaves are final."""

    def start_shard(self, boost: BoostingContext, scores: LossInputs) -> Shard: ...

    def count_draws(self, sampling: RowSampling, trees: range) -> Array:
        """How often each tree's bootstrap drew each row."""

    def load_trees(self, trees: Trees) -> Any:
        """Host trees in the form that the next two methods take; worth keeping between calls."""

    def add_predictions(
        self, trees: Any, values: Array, totals: Array, hard_vote: bool, skip: Array = None
    ) -> None:
        """Add the leaves of each row to `totals[row]`, in tree order, unless `skip[tree, row]`."""

    def find_leaves(self, trees: Any, values: Array) -> Array:
        """The depth-first number of each row's leaf in each tree."""

    def add_shapley(self, plan: ShapPlan, values: Array, out: Array) -> None:
        """Add each row's Shapley values to `out[column, feature, row]`; `plan` is on the host."""
