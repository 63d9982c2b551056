"""The choice of a device, and running work on it."""

import itertools
import re
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from gputrees.backend.protocols import Backend
from gputrees.kernels.cpu.backend import CpuBackend
from gputrees.kernels.cuda import probe
from gputrees.kernels.host.threads import thread_count

Result = TypeVar("Result")

# An allowance for starting CUDA and loading kernels: shorter jobs stay on the CPU.
_CPU_SECONDS_WORTH_A_GPU = 1.0


class DeviceRequest(NamedTuple):
    """What the choice of a device rests on."""

    device: str | Sequence[str]
    n_jobs: int | None
    cpu_seconds: float  # that one core would need
    data_gpu: int | None  # the GPU that already holds the input, if one does
    strict: bool = True  # if not, a named GPU that fails gives way to the CPU, as with "auto"


def host_backend(n_jobs: int | None = None) -> CpuBackend:
    """The CPU's backend, for work that stays on the host whatever the device."""
    return CpuBackend(n_jobs)


def device_names(device: Any) -> Sequence[str]:
    if device in ("auto", "cpu", "cuda"):
        return [device]
    names = device if isinstance(device, list | tuple) else [device]
    if not (names and all(re.fullmatch(r"cuda:\d+", str(name)) for name in names)):
        raise ValueError(
            f"device must be 'auto', 'cpu', 'cuda', 'cuda:N' or a list of the last, not {device!r}."
        )
    return names


def _choose_gpu(job: DeviceRequest) -> Any:
    """A backend for the job's first device, or None if that is the CPU or gives way to it."""
    device = device_names(job.device)[0]
    if device == "cpu" or (device == "auto" and not _gpu_would_gain(job)):
        return None
    index = int(device[5:]) if ":" in device else job.data_gpu
    if problem := probe.find_problem(index):
        return fall_back_to_cpu(job, problem)
    from gputrees.kernels.cuda.backend import CudaBackend

    return CudaBackend(index)


def fall_back_to_cpu(job: DeviceRequest, problem: str) -> None:
    if job.strict and job.device != "auto":
        error = MemoryError if "memory" in problem else RuntimeError
        raise error(f"device={job.device!r} cannot be used. {problem}")
    _warn_once(problem)


def open_backend(job: DeviceRequest) -> Backend:
    """For work that spans many calls, and so cannot start again on the CPU."""
    return _choose_gpu(job) or CpuBackend(job.n_jobs)


def run_job(job: DeviceRequest, work: Callable[[Backend], Result]) -> Result:
    if gpu := _choose_gpu(job):
        try:
            with gpu:
                return work(gpu)
        except gpu.OutOfMemoryError as error:
            message = str(error)  # its traceback holds the job's arrays
        fall_back_to_cpu(job, gpu.describe_shortage(message))
    with CpuBackend(job.n_jobs) as cpu:
        return work(cpu)


def share_job(
    job: DeviceRequest, work: Callable[[Backend, range], Result], items: range
) -> list[Result]:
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


def _gpu_would_gain(job: DeviceRequest) -> bool:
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
