"""What a device must do for the layers above it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol, runtime_checkable

from gputrees.kernels.layout.arrays import (
    Array,
    Float64Array,
    Histogram,
    Int64Array,
    RecordArray,
    UInt32Array,
    ValueArray,
)
from gputrees.kernels.layout.bins import BinEdges, BinnedMatrix
from gputrees.kernels.layout.boosting import (
    BoostingContext,
    Derivatives,
    Groups,
    LossInputs,
    RowLeaves,
)
from gputrees.kernels.layout.forest import ForestContext, RowSampling
from gputrees.kernels.layout.level_wise import LevelSplits, ScoredRows
from gputrees.kernels.layout.ranking import Queries
from gputrees.kernels.layout.trees import Tree, Trees
from gputrees.kernels.rules.background_shap import BackgroundGroup
from gputrees.kernels.rules.tree_shap import ShapPlan


class ForestBuilder(Protocol):
    """A batch of growing trees, whose open nodes advance a level at a time.

    Each node samples its own features, and so inherits no histogram. `open_level` is the one point
    in a level at which the host waits for the device.
    """

    def open_level(self) -> bool:
        """Move on to the nodes that the last level created; False if there are none."""

    def open_nodes(self) -> RecordArray:
        """The level's nodes, as `layout.forest.NODE` records on the host."""

    def set_min_path_gain(self, min_path_gain: Float64Array) -> None:
        """From now on, make no split in tree `i` whose path gain is below `min_path_gain[i]`."""

    def grow_small_nodes(self) -> None:
        """Grow the nodes that fit fast memory to their leaves."""

    def find_splits(self) -> Any:
        """The best split of each of the other nodes, in whatever form `partition` takes."""

    def partition(self, choices: Any) -> None:
        """Split those nodes, keep them open to try more features, or make them leaves."""

    def compact(self) -> Trees:
        """The finished trees. Records may be in the backend's memory; the rest is on the host."""

    def leaf_rows(self) -> Int64Array:
        """Under `keeps_rows`, each tree's samples from its first leaf to its last, on the host."""

    def prune_to_max_leaves(self, leaves: RecordArray) -> None:
        """After `compact` under `max_leaves`, open `leaves` again and drop the splits below."""


class Losses(Protocol):
    """What can be asked about the loss of some rows at their present scores."""

    def derivatives(self, number: int) -> Derivatives:
        """The derivatives for tree `number` of the model, which is in the present round."""

    def partial_losses(self, scores: LossInputs) -> Float64Array:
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
    ) -> tuple[list[Tree], list[Float64Array]]:
        """Grow some rounds, and add them to the scores of the training rows and other datasets.

        Returns the trees and, if asked, each dataset's `partial_losses` after each round.
        """


@runtime_checkable
class LeafListingBuilder(Protocol):
    """A `BoostingBuilder` that can tell the rows' leaves sooner than prediction would."""

    def grow_round_with_leaves(self, round_: int) -> tuple[list[Tree], list[RowLeaves]]:
        """As `grow_round`, if every row is in every tree and none is pruned. No score changes."""


class LeafKernels(Losses, Protocol):
    """Passes over the rows, for leaves whose values do not come from histograms.

    A softmax can only be added to. `ClassProbabilities` does the rest for it.
    """

    def project_gradients(self, directions: Float64Array, out: Float64Array) -> Float64Array:
        """Write `out[0, tree, row]`: the sum of `directions[tree, column]` times the gradients.

        `out[1, tree, row]` is the sum of the hessians. Returns the largest weighted magnitudes, as
        [column, gradient or hessian]. That and `directions` are on the host.
        """

    def sum_leaves(
        self, nodes: Int64Array, weights: Float64Array, scales: Float64Array, limit: float, n: int
    ) -> Int64Array:
        """[column, each of `n` nodes, gradient or hessian]: the sums of its rows' `leaf_terms`.

        `weights[row]` replace those of the scores. The result and `scales` are on the host.
        """

    def add_leaves(
        self, scores: LossInputs, nodes: Int64Array, values: Float64Array, first_column: int
    ) -> None:
        """Add the host's `values[index, nodes[row]]` to `scores.raw[first_column + index, row]`."""


class ClassProbabilities(Protocol):
    """[row, class], padded to a multiple of `CLASS_LANES` classes. At first they are all 1."""

    def multiply(self, nodes: Int64Array, factors: Float64Array) -> None:
        """Multiply by the host's `factors[nodes[row], class]`, and make each row add up to 1.

        `nodes` must stay as they are until the next call of any method.
        """

    def of_targets(self) -> Float64Array:
        """Each row's probability of its own class, on the host."""

    def project_gradients(self, directions: Float64Array, out: Float64Array) -> None:
        """As in `LeafKernels`."""

    def sum_leaves(
        self, nodes: Int64Array, weights: Float64Array, scales: Float64Array, limit: float, n: int
    ) -> Int64Array:
        """As in `LeafKernels`. All the classes take the scales of the first."""


class Shard(Losses, Protocol):
    """Some of a cluster's training rows. Arguments and results are on the host.

    Histograms are [node, bin of any feature, gradient, hessian or count].
    """

    def compute_gradients(self) -> Float64Array:
        """[tree, gradient or hessian]: the largest magnitudes, at the present scores."""

    def start_round(self, gradient_bounds: Float64Array, round_: int) -> Histogram:
        """Quantize and sample the rows, and return the histogram of each tree's root."""

    def split_nodes(self, splits: LevelSplits) -> Histogram:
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

    def block_size(self) -> int:
        """How many values of a host table to upload at a time."""

    def upload_binned(self, binned: BinnedMatrix) -> BinnedMatrix:
        """Bins that any backend made, in this one's memory."""

    def upload(self, array: Array) -> Array:
        """A NumPy or CuPy array as a C-contiguous array of this backend; no copy if it is one.

        A SciPy sparse table stays as it is, and only the CPU takes it.
        """

    def upload_if_room(self, values: Array) -> Array:
        """A dense table where this backend bins it fastest. One on the host may stay there."""

    def upload_blocks(self, blocks: Iterable[tuple[slice, Array]]) -> Iterator[tuple[slice, Array]]:
        """`upload` of each dense host block. A GPU copies the next while the caller uses one."""

    def download(self, array: Array, out: Array | None = None) -> Array:
        """An array of this backend, or one that is already on the host, on the host."""

    def find_bins(self, values: Array, max_bins: int | Int64Array) -> Iterable[BinEdges]:
        """The bins of successive runs of columns, on the host; `max_bins` may be one a column."""

    def bin_values(self, values: Array, bin_edges: BinEdges) -> BinnedMatrix:
        """The bin of each value of a table. `bin_edges` are on the host."""

    def map_batches(
        self, grow: Callable[[range], Trees], context: ForestContext, trees: range
    ) -> Iterator[Trees]:
        """Divide `trees` into batches that suit the device, and yield `grow` of each, in order."""

    def start_trees(
        self, context: ForestContext, trees: range, weights: UInt32Array | None = None
    ) -> ForestBuilder:
        """Sample the rows of a batch of trees, or take `weights[tree, row]`; create the roots."""

    def start_boosting(
        self, boost: BoostingContext, scores: LossInputs, may_update: bool
    ) -> BoostingBuilder:
        """`may_update` says that every row is in every tree, and that its leaves are final."""

    def start_leaves(self, boost: BoostingContext, scores: LossInputs) -> LeafKernels:
        """The leaf kernels of the training rows."""

    def start_probabilities(self, targets: Float64Array, width: int) -> ClassProbabilities:
        """The probabilities of rows of these classes, with room for `width` classes."""

    def select_in_groups(
        self, groups: Groups, values: Float64Array, weights: Int64Array, ranks: Int64Array
    ) -> Float64Array:
        """For each of `ranks[group]`, the least value at which the running weight reaches it.

        Ranks do not fall, and are from 1 to the group's weight. They and the result are on the
        host. `weights[row]` is empty if every row weighs 1.
        """

    def start_shard(self, boost: BoostingContext, scores: LossInputs) -> Shard:
        """Hold one worker's rows for a fit on a cluster."""

    def write_pair_derivatives(
        self, queries: Queries, raw: Float64Array, out: Float64Array
    ) -> None:
        """LambdaMART's, at `raw[row]`, in `out[gradient or hessian, row]` for the queries' rows."""

    def count_draws(self, sampling: RowSampling, trees: range) -> UInt32Array:
        """How often each tree's bootstrap drew each row."""

    def load_trees(self, trees: Trees) -> Any:
        """Host trees in the form that the next two methods take; worth keeping between calls."""

    def add_predictions(
        self,
        trees: Any,
        values: Array,
        totals: Float64Array,
        hard_vote: bool,
        skip: Array | None = None,
    ) -> None:
        """Add the leaves of each row to `totals[row]`, in tree order, unless `skip[tree, row]`."""

    def find_leaves(self, trees: Any, values: Array) -> Int64Array:
        """The depth-first number of each row's leaf in each tree."""

    def add_shapley(self, plan: ShapPlan, values: ValueArray, out: Float64Array) -> None:
        """Add each row's Shapley values to `out[column, feature, row]`; `plan` is on the host.

        If `out` has more values than features, twice each interaction is added at `pair_position`.
        """

    def add_background_shapley(
        self,
        plan: ShapPlan,
        group: BackgroundGroup,
        values: ValueArray,
        scales: Float64Array,
        out: Float64Array,
    ) -> None:
        """As `add_shapley`, but summed over a group of background rows.

        Each is weighed by `scales[row, column, background row]`, in which one row may stand for
        all. `group` and `scales` are on the host.
        """
