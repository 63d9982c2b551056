"""What a device must do for the layers above it, and the choice of device."""

import itertools
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeVar

from gputrees.kernels.boosting_layout import BoostTask, Scores
from gputrees.kernels.cpu.backend import CpuBackend
from gputrees.kernels.cpu.threads import thread_count
from gputrees.kernels.cuda import probe
from gputrees.kernels.layout import Array, Bins, Codes, Sampling, Task, Tree, Trees
from gputrees.kernels.levelwise import Choices
from gputrees.kernels.rules.shapley import Plan

Result = TypeVar("Result")

# An allowance for starting CUDA and loading kernels: shorter jobs stay on the CPU.
_CPU_SECONDS_WORTH_A_GPU = 1.0


class Growth(Protocol):
    """A batch of trees in the making. Its open nodes advance a level at a time."""

    def open_level(self) -> bool:
        """Take up the nodes that the last level opened; False if there are none."""

    def grow_small_nodes(self) -> None:
        """Advance the nodes that fit fast memory by fused steps: by a level, or to their leaves."""

    def choose_splits(self) -> Any:
        """Build the other nodes' histograms, and return the best split of each."""

    def partition(self, choices: Any) -> None:
        """Split those nodes, reopen them for more features, or close them as leaves."""


class ForestGrowth(Growth, Protocol):
    """Trees whose nodes draw their own features, and so inherit no histogram.

    `open_level` is the one point in a level at which the host waits for the device.
    """

    def open_nodes(self) -> Array:
        """The level's nodes, as `layout.NODE` records on the host."""

    def set_floors(self, floors: Array) -> None:
        """From now on, make no split in tree `i` whose priority is below `floors[i]`."""

    def harvest(self) -> Trees:
        """The finished trees. Records may be in the backend's memory; the rest is on the host."""

    def leaf_rows(self) -> Array:
        """Under `keeps_rows`, each tree's samples from its first leaf to its last, on the host."""

    def cut_back(self, leaves: Array) -> None:
        """After a harvest under `max_leaves`, open `leaves` and drop the splits inside them."""


class RoundGrowth(Growth, Protocol):
    """The trees of one round of boosting."""

    def finished_trees(self) -> list[Tree]:
        """On the host; the leaves of tree `i` add to column `i`."""


class Losses(Protocol):
    def derivatives(self, number: int) -> Array:
        """[weighted gradient, weighted hessian or weight, row] of a tree of the present round.

        The weight is 0 for a row that was not drawn.
        """

    def partial_losses(self, scores: Scores) -> Array:
        """Weighted sums that add up to the loss of some rows, on the host."""


class Booster(Losses, Protocol):
    """The memory that boosting keeps from round to round."""

    updates_scores: bool  # whether growth itself adds the new leaves to the raw scores

    def plant(self, trees: range) -> RoundGrowth:
        """Take the gradients at the present scores, draw the rows, and open a round's roots."""


class Shard(Losses, Protocol):
    """Some of the training rows: `levelwise.Rows`, with `fill` in place of `search`."""

    def measure(self) -> Array: ...

    def plant(self, extremes: Array, round_: int) -> Array: ...

    def fill(self, links: Array) -> Array:
        """The histograms of a `Frontier`'s buds that are not differences, on the host."""

    def divide(self, choices: Choices, parents: Array) -> None: ...


class Backend(Protocol):
    """A device, held for one call of the library as a context manager."""

    name: str
    xp: Any  # NumPy or CuPy
    # Whether `add_predictions` and `find_leaves` take whole host tables: CSR, or `Chunked` too.
    reads_host_tables: bool

    def __enter__(self) -> "Backend": ...

    def __exit__(self, *exception: object) -> None: ...

    def in_this_thread(self) -> AbstractContextManager[None]:
        """As `with backend`, for one of many calls that may come on any thread."""

    def abandon(self) -> None:
        """From another thread: make the work in hand stop soon."""

    def block_cells(self) -> int:
        """How much of a host table to upload at a time."""

    def upload_codes(self, codes: Codes) -> Codes:
        """Codes that any backend made."""

    def upload(self, array: Array) -> Array:
        """A NumPy or CuPy array as a C-contiguous array of this backend; no copy if it is one.

        A SciPy sparse table stays as it is, and only the CPU takes it.
        """

    def download(self, array: Array, out: Array = None) -> Array:
        """An array of this backend, or one that is already on the host, on the host."""

    def find_bins(self, values: Array, max_bins: int) -> list[Bins]:
        """The bins of successive runs of columns, on the host."""

    def encode(self, values: Array, bins: Bins) -> Codes:
        """Code a table with bins that are on the host."""

    def map_batches(
        self, grow: Callable[[range], Trees], task: Task, trees: range
    ) -> Iterator[Trees]:
        """Cut `trees` into batches that suit the device, and yield `grow` of each, in order."""

    def plant(self, task: Task, trees: range, weights: Array = None) -> ForestGrowth:
        """Draw the rows of a batch of trees, or take `weights[tree, row]`; open their roots."""

    def start_boosting(self, boost: BoostTask, scores: Scores, may_update: bool) -> Booster:
        """`may_update` says that every row is in every tree, and that its leaves are final."""

    def start_shard(self, boost: BoostTask, scores: Scores) -> Shard: ...

    def count_draws(self, sampling: Sampling, trees: range) -> Array:
        """How often each tree's bootstrap drew each row."""

    def load_trees(self, trees: Trees) -> Any:
        """Host trees in the form that the next two methods take; worth keeping between calls."""

    def add_predictions(
        self, trees: Any, values: Array, totals: Array, hard_vote: bool, skip: Array = None
    ) -> None:
        """Add the leaves of each row to `totals[row]`, in tree order, unless `skip[tree, row]`."""

    def find_leaves(self, trees: Any, values: Array) -> Array:
        """The depth-first number of each row's leaf in each tree."""

    def add_shapley(self, plan: Plan, values: Array, out: Array) -> None:
        """Add each row's Shapley values to `out[column, feature, row]`; `plan` is on the host."""


class Job(NamedTuple):
    """What the choice of a device rests on."""

    device: str | Sequence[str]
    n_jobs: int | None
    cpu_seconds: float  # that one core would need
    data_gpu: int | None  # the GPU that already holds the input, if one does
    insists: bool = True  # if not, a named GPU that fails gives way to the CPU, as with "auto"


def device_names(device: Any) -> Sequence[str]:
    if device in ("auto", "cpu", "cuda"):
        return [device]
    names = device if isinstance(device, list | tuple) else [device]
    if not (names and all(re.fullmatch(r"cuda:\d+", str(name)) for name in names)):
        raise ValueError(
            f"device must be 'auto', 'cpu', 'cuda', 'cuda:N' or a list of the last, not {device!r}."
        )
    return names


def _choose_gpu(job: Job) -> Any:
    """A backend for the job's first device, or None if that is the CPU or gives way to it."""
    device = device_names(job.device)[0]
    if device == "cpu" or (device == "auto" and not _gpu_would_gain(job)):
        return None
    index = int(device[5:]) if ":" in device else job.data_gpu
    if problem := probe.find_problem(index):
        return _give_way(job, problem)
    from gputrees.kernels.cuda.backend import CudaBackend

    return CudaBackend(index)


def _give_way(job: Job, problem: str) -> None:
    if job.insists and job.device != "auto":
        error = MemoryError if "memory" in problem else RuntimeError
        raise error(f"device={job.device!r} cannot be used. {problem}")
    _warn_once(problem)


def open_backend(job: Job) -> Backend:
    """For work that spans many calls, and so cannot start again on the CPU."""
    return _choose_gpu(job) or CpuBackend(job.n_jobs)


def run_job(job: Job, work: Callable[[Backend], Result]) -> Result:
    if gpu := _choose_gpu(job):
        try:
            with gpu:
                return work(gpu)
        except gpu.OutOfMemoryError as error:
            message = str(error)  # its traceback holds the job's arrays
        _give_way(job, gpu.describe_shortage(message))
    with CpuBackend(job.n_jobs) as cpu:
        return work(cpu)


def share_job(job: Job, work: Callable[[Backend, range], Result], items: range) -> list[Result]:
    """Give each of the job's devices a run of the items, and a thread."""
    devices = device_names(job.device)[: len(items)]
    if len(devices) <= 1:
        return [run_job(job, lambda on: work(on, items))]
    backends: list[Backend] = []

    def run(device: str, own: range) -> Result:
        return run_job(job._replace(device=device), lambda on: backends.append(on) or work(on, own))  # type: ignore[func-returns-value]

    with ThreadPoolExecutor(len(devices), "gputrees") as executor:
        try:
            return list(executor.map(run, devices, runs_of(items, len(devices))))
        finally:  # after a failure or Ctrl-C, the others must not run on
            for backend in backends:
                backend.abandon()


def runs_of(items: range, count: int) -> list[range]:
    bounds = [len(items) * part // count for part in range(count + 1)]
    return [items[start:stop] for start, stop in itertools.pairwise(bounds)]


def _gpu_would_gain(job: Job) -> bool:
    if job.data_gpu is not None:
        return True
    enough = _CPU_SECONDS_WORTH_A_GPU
    return job.cpu_seconds > enough and job.cpu_seconds > enough * thread_count(job.n_jobs)


_reported: set[str] = set()


def _warn_once(problem: str) -> None:
    if (kind := re.sub(r"[\d,]+", "", problem)) not in _reported:
        _reported.add(kind)
        if probe.has_card():
            message = f"This machine has an NVIDIA GPU, but gputrees is using the CPU. {problem}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
