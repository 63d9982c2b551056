"""The files in which compiled kernels are kept between processes.

Numba's own files notice only edits to the kernel's module, and so miss an edited rule. They also
share an index, which processes that compile at once can garble.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

_KERNELS = Path(__file__).parents[1]
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@functools.cache
def source_digest(*, with_cuda: bool) -> bytes:
    """A hash of all that a kernel can be compiled from. The CPU's never reach into `cuda/`."""
    digest = hashlib.sha256(numba.__version__.encode())
    for path in sorted(_KERNELS.rglob("*.py")):
        if with_cuda or not path.is_relative_to(_KERNELS / "cuda"):
            digest.update(path.read_bytes())
    return digest.digest()


def cache_folders() -> list[Path]:
    """Those to read, up to the first that is writable: an image may hold a read-only one."""
    return _cache_folders(numba.config.CACHE_DIR)


@functools.cache
def _cache_folders(chosen: str) -> list[Path]:
    name = f"gputrees-{hashlib.sha256(bytes(_KERNELS)).hexdigest()[:16]}"  # of this installation
    candidates = [Path(chosen, name).absolute()] if chosen else []
    candidates.append(_KERNELS / "__pycache__")
    of_user = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or "~/.cache"
    with contextlib.suppress(RuntimeError):  # the user may have no home
        candidates.append(Path(of_user, name).expanduser())
    for count, folder in enumerate(candidates, 1):
        if is_writable(folder):
            return candidates[:count]
    return candidates


def is_writable(folder: Path) -> bool:
    """Make the folder if it is missing, and try a file in it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


class KernelFiles:
    """One kernel's machine code, in a file for each key: its argument types and the processor.

    A file is a checksum and a pickle. The checksum covers the sources too, so one comparison
    rejects a file that is stale, damaged or still being written.
    """

    def __init__(
        self, folders: list[Path], function: Callable[..., Any], source_digest: bytes
    ) -> None:
        self._folders, self._source_digest = folders, source_digest
        name = function.__qualname__.replace("<locals>.", "")  # it tells variants apart
        self._name = f"{function.__module__.removeprefix('gputrees.kernels.')}.{name}"

    def load(self, key: Any) -> Any:
        """What was saved under `key`, or None if it must be compiled."""
        for folder in self._folders:
            try:
                content = (folder / self._file_name(key)).read_bytes()
            except OSError:
                continue
            checksum, pickled = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum == self._checksum(pickled):
                return pickle.loads(pickled)
        return None

    def save(self, key: Any, pickled: bytes) -> None:
        """Replace what was saved under `key`. It raises OSError if the disk refuses."""
        path = self._folders[-1] / self._file_name(key)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self._checksum(pickled) + pickled)
        except OSError:
            path.unlink(missing_ok=True)  # leave a full disk no fuller
            raise

    def _file_name(self, key: Any) -> str:
        variant = repr((key, sys.implementation.cache_tag, numba.config.BOUNDSCHECK))
        return f"{self._name}-{hashlib.sha256(variant.encode()).hexdigest()[:16]}.nbc"

    def _checksum(self, pickled: bytes) -> bytes:
        return hashlib.sha256(self._source_digest + pickled).digest()
