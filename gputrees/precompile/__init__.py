"""Compiling the kernels ahead of time, by running a job of each kind."""

import logging
from collections.abc import Callable

import joblib

from gputrees.backend.gpus import find_problem
from gputrees.kernels.host.threads import thread_count
from gputrees.kernels.jit import tiers
from gputrees.kernels.jit.cache import cache_folders, is_writable

GROUPS = ("forests", "boosters", "prediction")

_MOST_PROCESSES_ON_A_GPU = 4  # each takes some hundred megabytes of the card


def compile_kernels(
    only: str | None = None,
    *,
    device: str = "auto",
    n_jobs: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> str:
    """Compile and optimize the kernels now, so that no later program waits for the compiler.

    They are kept on disk, for this kind of processor and these versions of Python, Numba and
    gputrees. `NUMBA_CACHE_DIR` chooses the folder, which may be read-only afterwards. The kernels
    for boosting on a Dask cluster are left out, with a few that take a moment to compile.

    Parameters
    ----------
    only : {"forests", "boosters", "prediction"}, default=None
        One group of kernels in place of all. "prediction" is what a server needs: it includes
        loading and explaining a model.
    device : {"auto", "cpu", "cuda"}, default="auto"
        "auto" compiles for the CPU, and for CUDA too if there is a working GPU.
    n_jobs : int, default=None
        How many processes compile at once. None is one for each core.
    progress : callable, default=None
        Called after each job with the number done and the number in all.

    Returns
    -------
    str
        The folder that holds the kernels.
    """
    from gputrees.precompile.jobs import jobs_for  # which needs the whole package imported

    if only not in (None, *GROUPS):
        raise ValueError(f"only must be one of {', '.join(GROUPS)}, not {only!r}.")
    if not is_writable(folder := cache_folders()[-1]):
        raise OSError("No folder for the kernels is writable. Set NUMBA_CACHE_DIR to one that is.")
    jobs = {name: jobs_for(name, [only] if only else GROUPS) for name in _devices(device)}
    n_done, n_in_all = 0, sum(map(len, jobs.values()))
    for name, of_device in jobs.items():
        most = _MOST_PROCESSES_ON_A_GPU if name == "cuda" else len(of_device)
        n_processes = min(thread_count(n_jobs), most)
        parallel = joblib.Parallel(n_processes, "loky", "generator_unordered", batch_size=1)
        for _ in parallel(map(joblib.delayed(_run), of_device)):
            n_done += 1
            if progress is not None:
                progress(n_done, n_in_all)
    tiers.budget.use_up()
    return str(folder)


def _devices(device: str) -> list[str]:
    if device not in ("auto", "cpu", "cuda"):
        raise ValueError(f"device must be 'auto', 'cpu' or 'cuda', not {device!r}.")
    problem = device != "cpu" and find_problem(None)
    if device == "auto":
        return ["cpu"] if problem else ["cpu", "cuda"]
    if problem:
        raise RuntimeError(f"device='cuda' cannot be used. {problem}")
    return [device]


def _run(job: Callable[[], None]) -> None:
    """With every kernel optimized, and without the notice that kernels are being compiled."""
    logger = logging.getLogger("gputrees")
    was_disabled, logger.disabled = logger.disabled, True
    tiers.budget.use_up()
    try:
        job()
    finally:
        logger.disabled = was_disabled
