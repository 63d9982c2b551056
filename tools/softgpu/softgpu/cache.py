"""The on-disk cache of compiled code."""

import contextlib
import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path


@functools.cache
def directory() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    path = Path(os.environ.get("SOFTGPU_CACHE") or Path(home, "softgpu"))
    with contextlib.suppress(OSError):
        path.mkdir(parents=True, exist_ok=True)
    return path if os.access(path, os.W_OK) else Path(tempfile.mkdtemp(prefix="softgpu-"))


def cached_file(key: object, suffix: str, make: Callable[[Path], object]) -> Path:
    """The file for `key`, made on first use. Safe when processes race to make it."""
    path = directory() / (hashlib.sha256(repr(key).encode()).hexdigest()[:32] + suffix)
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=directory()) as scratch:
            draft = Path(scratch, path.name)
            make(draft)
            draft.replace(path)
    return path
