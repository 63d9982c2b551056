"""The disk cache never serves a stale kernel, and compiling survives whatever else goes wrong."""

import ctypes
import errno
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numba.core import event

import gputrees
from gputrees.kernels.jit.cache import KernelFiles
from gputrees.kernels.jit.decorators import abandon_compiling_when, cpu_kernel

RULE = """
from gputrees.kernels.jit.decorators import inline_function

@inline_function
def answer():
    return 1
"""
KERNEL = """
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.rule import answer

@cpu_kernel
def kernel():
    return answer()
"""
PROGRAM = """
from gputrees.kernels.kernel import kernel
print(kernel(), "loaded" if kernel.stats.cache_hits else "compiled")
"""


@pytest.fixture(autouse=True)
def one_tier(monkeypatch):
    monkeypatch.setenv("GPUTREES_OPTIMIZE", "always")


@pytest.fixture
def kernels(tmp_path):
    """A package with the real decorators, one rule and one kernel."""
    kernels, skipped = tmp_path / "gputrees/kernels", shutil.ignore_patterns("__pycache__")
    for folder in ("jit", "layout"):
        source = Path(gputrees.__file__).parent / "kernels" / folder
        shutil.copytree(source, kernels / folder, ignore=skipped)
    (kernels / "cuda").mkdir()
    (kernels.parent / "__init__.py").touch()
    (kernels / "rule.py").write_text(RULE)
    (kernels / "kernel.py").write_text(KERNEL)
    return kernels


def run(kernels, program=PROGRAM, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    return subprocess.check_output(
        [sys.executable, "-B", "-c", program],
        cwd=kernels.parents[1],
        env=environment | variables,
        text=True,
    ).strip()


def test_only_an_edit_that_a_kernel_can_reach_compiles_it_again(kernels):
    assert run(kernels) == "1 compiled"
    (kernels / "cuda/other.py").write_text("EDITED = True")
    needs_no_compiler = "import sys; assert 'numba.np.linalg' not in sys.modules"
    assert run(kernels, PROGRAM + needs_no_compiler) == "1 loaded"
    (kernels / "rule.py").write_text(RULE.replace("1", "2"))
    assert run(kernels) == "2 compiled"


def test_kernels_run_with_no_writable_folder_and_with_numba_switched_off(kernels):
    # Permissions would not stop root; a file in the place of each folder stops anyone.
    (kernels / "__pycache__").touch()
    nowhere = str(kernels / "rule.py")
    program = PROGRAM + "import numba; assert numba.config.DISABLE_JIT"
    found = run(kernels, program, HOME=nowhere, XDG_CACHE_HOME=nowhere, NUMBA_DISABLE_JIT="1")
    assert found == "1 compiled"


READ_ONLY = """
import numba, tempfile
def refuse(**options):
    raise PermissionError
tempfile.TemporaryFile = refuse
"""


def test_kernels_are_loaded_from_a_folder_that_has_become_read_only(kernels):
    assert run(kernels) == "1 compiled"
    assert run(kernels, READ_ONLY + PROGRAM, XDG_CACHE_HOME=str(kernels / "cache")) == "1 loaded"


WITHOUT_PRIVATE_NAMES = """
import importlib, warnings
from numba.core import caching
del caching.IndexDataCacheFile._dump
real_import = importlib.import_module
def import_module(name, *rest):
    is_hidden = name.startswith("numba.core.") and name != caching.__name__
    return real_import("moved_away" if is_hidden else name, *rest)
importlib.import_module = import_module
warnings.showwarning = lambda message, *rest: print(message)
import gputrees.kernels.kernel
importlib.import_module = real_import
"""


def test_a_numba_without_the_private_names_costs_warnings_and_speed(kernels):
    *warnings, result = run(kernels, WITHOUT_PRIVATE_NAMES + PROGRAM).splitlines()
    assert result == "1 compiled"
    for loss in ("run more slowly", "takes longer", "compiles the kernels again", "Ctrl-C waits"):
        assert any(loss in warning for warning in warnings)
    assert not list(kernels.rglob("*.nb?"))


def add_one(value):
    return value + 1


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-99], lambda data: data.replace(b"ELF", b"ELK") + b"."],
    ids=["empty", "truncated", "changed"],
)
def test_a_damaged_file_is_replaced(cache_folder, damage):
    cpu_kernel(add_one)(1)
    (file,) = cache_folder.rglob("*.nbc")
    file.write_bytes(damage(file.read_bytes()))
    for is_loaded in (False, True):
        kernel = cpu_kernel(add_one)
        assert kernel(1) == 2
        assert bool(kernel.stats.cache_hits) == is_loaded


def test_a_full_disk_means_compiling_in_memory(cache_folder, monkeypatch):
    def fill_disk(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_disk)
    assert cpu_kernel(add_one)(1) == 2
    assert not list(cache_folder.rglob("*.nbc"))


def test_processes_that_compile_at_once_keep_each_others_kernels(tmp_path):
    first, second = (KernelFiles([tmp_path], add_one, b"sources") for _ in range(2))
    first.save("int64", b"I1\n.")
    second.save("float64", b"I2\n.")
    assert (second.load("int64"), first.load("float64"), first.load("bool")) == (1, 2, None)


class AtFirstPass(event.Listener):
    def __init__(self, action):
        self.action, self.n_passes = action, 0

    def on_start(self, event):
        self.n_passes += 1

    def on_end(self, event):
        if self.n_passes == 1:
            self.action()


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


class PressesCtrlCWhenCollected:
    def __init__(self, in_cycle=False):
        self.cycle = self if in_cycle else None

    def __del__(self):
        press_ctrl_c()


@pytest.mark.usefixtures("cache_folder", "hears_ctrl_c")
@pytest.mark.parametrize(
    ("action", "is_prompt"),
    [
        (ctypes.CFUNCTYPE(None)(press_ctrl_c), True),
        (PressesCtrlCWhenCollected, True),
        (lambda: PressesCtrlCWhenCollected(in_cycle=True), False),
    ],
    ids=["callback", "finalizer", "garbage"],
)
def test_ctrl_c_is_not_lost_where_python_drops_exceptions(action, is_prompt):
    kernel, listener = cpu_kernel(add_one), AtFirstPass(action)
    with event.install_listener("numba:run_pass", listener), pytest.raises(KeyboardInterrupt):
        kernel(1)
    assert (listener.n_passes == 1) == is_prompt
    assert kernel(1) == 2


@pytest.mark.usefixtures("cache_folder")
def test_a_worker_thread_stops_compiling_when_told():
    kernel, stop = cpu_kernel(add_one), np.zeros(1, np.uint8)
    with (
        event.install_listener("numba:run_pass", AtFirstPass(lambda: stop.fill(1))),
        ThreadPoolExecutor(1, initializer=abandon_compiling_when, initargs=(stop,)) as pool,
    ):
        assert isinstance(pool.submit(kernel, 1).exception(), KeyboardInterrupt)
    assert kernel(1) == 2
