"""Compiling CUDA kernels to PTX, which needs no GPU.

Only the oldest supported architecture is compiled for. `make test-cuda` runs the newest.
"""

import importlib
import pkgutil
import re
from types import SimpleNamespace
from unittest import mock

import numba
import numpy as np

from gputrees.kernels.cuda.compiler import Kernel, Specialized, cuda
from gputrees.kernels.jit.frames import with_room_for_frames

OLDEST = (7, 5)


def array(dtype, n_dimensions=1):
    return np.empty((2,) * n_dimensions, dtype)


def kernels_in(*names):
    """The kernels that these packages or modules of `gputrees.kernels.cuda` define, by name."""
    modules = [importlib.import_module(f"gputrees.kernels.cuda.{name}") for name in names]
    for package in [module for module in modules if hasattr(module, "__path__")]:
        found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        modules += [importlib.import_module(module.name) for module in found]
    return {
        name: value
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, Kernel | Specialized)
        and (value.function if isinstance(value, Kernel) else value.define).__module__
        == module.__name__
    }


def assert_compiles_with_nothing_to_fuse(name, kernel, examples):
    """`examples` has a value for each parameter, under its name or under (kernel, name).

    The constants of a specialized kernel are looked up in the same way.
    """

    def arguments_of(function):
        parameters = function.__code__.co_varnames[: function.__code__.co_argcount]
        return [examples[(name, key) if (name, key) in examples else key] for key in parameters]

    if isinstance(kernel, Specialized):
        kernel = kernel(*arguments_of(kernel.define))
    signature = tuple(map(numba.typeof, arguments_of(kernel.function)))

    device = SimpleNamespace(compute_capability=OLDEST)
    with mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device):
        ptx, _ = with_room_for_frames(cuda.compile_ptx)(kernel.function, signature, cc=OLDEST)

    assert ".target sm_75" in ptx
    assert ".entry" in ptx
    assert not re.search(r"\bfma\.|\.approx\.", ptx)  # either would differ from the CPU's bits
    # NVVM 13 has been seen to leave out the label after a loop, which only the assembler notices.
    assert set(re.findall(r"\bbra(?:\.uni)?\s+(\$\w+)", ptx)) <= set(re.findall(r"(\$\w+):", ptx))
