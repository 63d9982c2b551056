"""The disk cache never serves a stale kernel, and nothing depends on being able to write it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gputrees
from gputrees.kernels.jit.decorators import cpu_kernel

pty = pytest.importorskip("pty")

PROGRAM = """
import numpy as np
from gputrees.kernels.cpu.predict.traverse import find_leaves, FLIGHT_SHAPE
from gputrees.kernels.layout.trees import LEAF_VALUE, SPLIT, Trees
splits = np.array([(0, 1, 1, 0, 0, 0), (0.5, -1, -2, 0, 0, 0)], SPLIT)
trees = Trees(splits, np.zeros(2, LEAF_VALUE), np.empty(0, int), np.array([[0, 0, 0], [2, 2, 0]]))
out = np.empty((1, 2), int)
find_leaves(trees, np.array([[0.0], [1]]), np.empty(FLIGHT_SHAPE, int), out)
print(*out[0], sum(find_leaves.stats.cache_hits.values()))
"""


@pytest.fixture
def package(tmp_path):
    source, skipped = Path(gputrees.__file__).parent, shutil.ignore_patterns("__pycache__")
    return shutil.copytree(source, tmp_path / "gputrees", ignore=skipped)


def run(package, stderr=None, **variables):
    environment = {name: own for name, own in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-c", PROGRAM]
    return subprocess.check_output(
        command, cwd=package.parent, env=environment | variables, stderr=stderr, text=True
    ).split()


def test_an_edited_rule_is_compiled_again_and_a_terminal_is_told(package):
    terminal, stderr = pty.openpty()
    assert run(package, stderr) == ["1", "2", "0"]
    assert run(package, stderr) == ["1", "2", "1"]
    assert os.read(terminal, 1000).count(b"is compiling") == 1
    for descriptor in (terminal, stderr):
        os.close(descriptor)
    rule = package / "kernels/rules/routing.py"
    rule.write_text(rule.read_text().replace("value <= threshold", "value > threshold"))
    assert run(package) == ["2", "1", "0"]


def test_an_install_with_no_writable_folder_works(package):
    # Permissions would not stop root; a file in the place of each folder stops anyone.
    for folder in (package / "kernels").rglob("__init__.py"):
        folder.with_name("__pycache__").touch()
    nowhere = str(package / "__init__.py")
    for _ in range(2):
        assert run(package, HOME=nowhere, XDG_CACHE_HOME=nowhere) == ["1", "2", "0"]


def test_processes_that_compile_at_once_do_not_swap_their_kernels(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    files = cpu_kernel(run)._cache._cache_file
    Path(files._cache_path).mkdir(parents=True, exist_ok=True)
    files.save("first", "its code")
    index = files._load_index()
    files.flush()  # as the other process found it
    files.save("second", "other code")
    files._save_index(index)
    assert files.load("first") == "its code"
