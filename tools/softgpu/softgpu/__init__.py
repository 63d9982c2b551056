"""A software GPU for numba-cuda and CuPy code. Importing this package does not activate it."""

from .errors import KernelFault, LaunchError, SoftGPUError, StreamRace, Unsupported

__all__ = ["KernelFault", "LaunchError", "SoftGPUError", "StreamRace", "Unsupported", "counters", "reset_counters"]


def counters() -> dict:
    """A snapshot of the counts behind ``--profile``; the key ``"kernels"`` holds them per kernel."""
    from . import profile

    return profile.snapshot()


def reset_counters() -> None:
    from . import profile

    profile.reset()
