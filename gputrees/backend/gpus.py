"""What GPUs this machine has, and whether they work. Importing this starts no driver."""

from gputrees.kernels.cuda.probe import find_problem, has_card

__all__ = ["describe_devices", "find_problem", "has_card"]


def describe_devices() -> list[str]:
    """A line for each GPU, with its name and free memory. `find_problem` must have found none."""
    from gputrees.kernels.cuda import backend

    return backend.describe_devices()
