"""Whether CUDA works here and, if it does not, why and what to do."""

import functools
import os
import re
import shutil
from pathlib import Path

_INSTALL = (
    "Install gputrees with the extra for the CUDA version that `nvidia-smi` shows: "
    "`cuda12` or `cuda13`. A card below compute capability 7.5 needs `cuda12`."
)
_OLDEST_FOR_CUDA_13 = 75  # compute capability
_started_in: set[int] = set()  # processes; a fork inherits the set but no usable driver


def find_problem(index: int | None) -> str | None:
    """The cause and the cure, or None if GPU `index` (None: the current one) runs a kernel."""
    if _started_in - {os.getpid()}:
        return (
            "CUDA was started before this process forked, and does not survive a fork. "
            "Start workers with the 'spawn' method."
        )
    try:
        return _try_device(index)
    except MemoryError as error:  # raised, and so not remembered: it may pass
        return f"The GPU is out of memory ({_describe(error)}). Free some, or use another."


@functools.cache
def _try_device(index: int | None) -> str | None:
    try:
        import cupy

        from gputrees.kernels.cuda import backend
    except Exception as error:  # a broken install can raise anything
        return f"CuPy and numba-cuda could not be imported ({_describe(error)}). {_INSTALL}"
    try:
        n_devices = cupy.cuda.runtime.getDeviceCount()
    except Exception as error:
        return (
            f"The CUDA driver offers no GPU ({_describe(error)}). "
            "Check that `nvidia-smi` lists one, and install or update the NVIDIA driver."
        )
    _started_in.add(os.getpid())
    if (index or 0) >= n_devices:
        return f"There is no GPU {index or 0}: the driver offers {n_devices}, numbered from 0."
    try:
        capability = int(cupy.cuda.Device(index).compute_capability)
        if capability < _OLDEST_FOR_CUDA_13 and cupy.cuda.runtime.runtimeGetVersion() >= 13_000:
            return (
                f"CUDA 13 cannot compile for this GPU, of compute capability {capability / 10}. "
                "Install gputrees with the `cuda12` extra in a fresh environment, whichever "
                "version `nvidia-smi` shows."
            )
        backend.run_trial(index)
    except Exception as error:
        if is_out_of_memory(error):
            raise MemoryError(str(error)) from None
        return f"A trial kernel failed ({_describe(error)}). {_INSTALL}"
    return None


def is_out_of_memory(error: Exception) -> bool:
    """Whether a GPU's memory ran out. Each allocator, and the driver, has its own exception."""
    if isinstance(error, MemoryError):
        return not type(error).__module__.startswith("numpy")  # which is short of the host's
    return bool(re.search("out.of.memory", str(error), re.IGNORECASE))


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def has_card() -> bool:
    """Whether an NVIDIA GPU seems to be there and wanted; this touches no driver."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return bool(shutil.which("nvidia-smi")) or any(
        (device / "vendor").read_text().startswith("0x10de")
        and (device / "class").read_text().startswith("0x03")
        for device in Path("/sys/bus/pci/devices").glob("*")
    )
