"""The choice of a device, and running work on it."""

import itertools
import re
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from gputrees.backend.protocols import Backend
from gputrees.kernels.cpu.backend import CpuBackend
from gputrees.kernels.cuda import probe
from gputrees.kernels.host.threads import thread_count

if TYPE_CHECKING:
    from gputrees.kernels.cuda.backend import CudaBackend

Result = TypeVar("Result")

# An allowance for starting CUDA and loading kernels: shorter work stays on the CPU.
_CPU_SECONDS_WORTH_A_GPU = 1.0


class DeviceRequest(NamedTuple):
    """What the choice of a device rests on."""

    device: str | Sequence[str]
    n_jobs: int | None
    cpu_seconds: float  # that one core would need
    data_gpu: int | None  # the GPU that already holds the input, if one does
    strict: bool = True  # if not, a named GPU that fails falls back to the CPU, as with "auto"


def host_backend(n_jobs: int | None = None) -> CpuBackend:
    """The CPU's backend, for work that stays on the host whatever the device."""
    return CpuBackend(n_jobs)


def device_names(device: Any) -> Sequence[str]:
    """An estimator's `device` parameter, checked, as a list."""
    if device in ("auto", "cpu", "cuda"):
        return [device]
    names = device if isinstance(device, list | tuple) else [device]
    if not (names and all(re.fullmatch(r"cuda:\d+", str(name)) for name in names)):
        raise ValueError(
            f"device must be 'auto', 'cpu', 'cuda', 'cuda:N' or a list of the last, not {device!r}."
        )
    return names


def _choose_gpu(request: DeviceRequest) -> "CudaBackend | None":
    """A backend for the first device asked for; None if that is the CPU or falls back to it."""
    device = device_names(request.device)[0]
    if device == "cpu" or (device == "auto" and not _gpu_would_gain(request)):
        return None
    index = int(device[5:]) if ":" in device else request.data_gpu
    if problem := probe.find_problem(index):
        fall_back_to_cpu(request, problem)
        return None
    from gputrees.kernels.cuda.backend import CudaBackend

    return CudaBackend(index)


def fall_back_to_cpu(request: DeviceRequest, problem: str) -> None:
    """Warn that the CPU takes over or, if a named GPU is required, raise."""
    if request.strict and request.device != "auto":
        error = MemoryError if "memory" in problem else RuntimeError
        raise error(f"device={request.device!r} cannot be used. {problem}")
    _warn_once(problem)


def open_backend(request: DeviceRequest) -> Backend:
    """A backend for work that spans many calls, and so cannot start again on the CPU."""
    return _choose_gpu(request) or CpuBackend(request.n_jobs)


def run_on_device(request: DeviceRequest, work: Callable[[Backend], Result]) -> Result:
    """Run `work` on the first device asked for, or on the CPU if that may take its place."""
    return _run_on(_choose_gpu(request), request, work)


def _run_on(
    gpu: "CudaBackend | None", request: DeviceRequest, work: Callable[[Backend], Result]
) -> Result:
    if gpu is not None:
        try:
            with gpu:
                return work(gpu)
        except Exception as error:
            if not probe.is_out_of_memory(error):
                raise
            cause = str(error)  # its traceback holds the arrays
        fall_back_to_cpu(request, gpu.describe_shortage(cause))
    with CpuBackend(request.n_jobs) as cpu:
        return work(cpu)


def run_on_devices(
    request: DeviceRequest, work: Callable[[Backend, range], Result], items: range
) -> list[Result]:
    """Give each of the devices asked for a run of the items, and a thread."""
    devices = device_names(request.device)[: len(items)]
    if len(devices) <= 1:
        return [run_on_device(request, lambda backend: work(backend, items))]
    requests = [request._replace(device=device) for device in devices]
    gpus = list(map(_choose_gpu, requests))  # on this thread, whose streams they take over
    started: list[Backend] = []

    def run(gpu: "CudaBackend | None", request: DeviceRequest, part: range) -> Result:
        def work_on(backend: Backend) -> Result:
            started.append(backend)
            return work(backend, part)

        return _run_on(gpu, request, work_on)

    with ThreadPoolExecutor(len(devices), "gputrees") as executor:
        try:
            return list(executor.map(run, gpus, requests, runs_of(items, len(devices))))
        finally:  # after a failure or Ctrl-C, the others must not run on
            for backend in started:
                backend.abandon()


def runs_of(items: range, count: int) -> list[range]:
    """`items` in `count` nearly equal runs."""
    bounds = [len(items) * part // count for part in range(count + 1)]
    return [items[start:stop] for start, stop in itertools.pairwise(bounds)]


def _gpu_would_gain(request: DeviceRequest) -> bool:
    if request.data_gpu is not None:
        return True
    enough = _CPU_SECONDS_WORTH_A_GPU
    return request.cpu_seconds > enough and request.cpu_seconds > enough * thread_count(
        request.n_jobs
    )


_reported: set[str] = set()


def _warn_once(problem: str) -> None:
    if (kind := re.sub(r"[\d,]+", "", problem)) not in _reported:
        _reported.add(kind)
        if probe.has_card():
            message = f"This machine has an NVIDIA GPU, but gputrees is using the CPU. {problem}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
