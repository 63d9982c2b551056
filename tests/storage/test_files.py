"""A file is whole or as it was, and no draft of it stays for good."""

import os
import subprocess
import sys

import pytest

from gputrees.storage import files
from gputrees.storage.files import atomic_write

# It reads the one module by its path, as importing the package takes seconds.
KILLED_WHILE_WRITING = """
import os, runpy, sys
if sys.argv[3] == "named":
    vars(os).pop("O_TMPFILE", None)
with runpy.run_path(sys.argv[1])["atomic_write"](sys.argv[2]) as file:
    file.write(b"new")
    file.flush()
    os._exit(9)
"""


def kill_a_write(path, draft):
    command = [sys.executable, "-c", KILLED_WHILE_WRITING, files.__file__, path, draft]
    assert subprocess.run(command).returncode == 9


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").write_bytes(b"old")
    return tmp_path / "model"


def test_a_killed_write_leaves_nothing(path):
    if (unnamed := files._open_unnamed(path.parent)) is None:
        pytest.skip("this file system has no unnamed files")
    unnamed.close()
    kill_a_write(path, "unnamed")
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"old")


def test_the_next_write_removes_a_named_draft_but_not_one_in_use(path, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    kill_a_write(path, "named")
    assert (len(list(path.parent.iterdir())), path.read_bytes()) == (2, b"old")
    with atomic_write(path) as outer:
        outer.write(b"outer")
        outer.flush()
        with atomic_write(path) as inner:
            inner.write(b"inner")
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"outer")


def test_a_replaced_file_keeps_its_permissions(path):
    path.chmod(0o640)
    mode = path.stat().st_mode
    with atomic_write(path) as file:
        file.write(b"new")
    assert (path.stat().st_mode, path.read_bytes()) == (mode, b"new")
