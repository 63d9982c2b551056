"""The files in which compiled kernels are kept between processes.

Numba's own files notice only edits to the kernel's module, and so miss an edited rule. They also
share an index, which processes that compile at once can garble.
"""

import functools
import hashlib
import pickle
import sys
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


def cache_folder() -> Path | None:
    """The writable folder that Numba chooses for this part of the package, if there is one."""
    try:
        return Path(numba.njit(cache=True)(cache_folder).stats.cache_path)
    except (RuntimeError, OSError, AttributeError):  # the last under NUMBA_DISABLE_JIT
        return None


class KernelFiles:
    """One kernel's machine code, in a file for each key: its argument types and the processor.

    A file is a checksum and a pickle. The checksum covers the sources too, so one comparison
    rejects a file that is stale, damaged or still being written.
    """

    def __init__(self, folder: str, function: Callable[..., Any], source_digest: bytes) -> None:
        self._folder = Path(folder)
        name = function.__qualname__.replace("<locals>.", "")  # it tells variants apart
        self._name = f"{function.__module__.rpartition('.')[2]}.{name}"
        self._source_digest = source_digest

    def load(self, key: Any) -> Any:
        """What was saved under `key`, or None if it must be compiled."""
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, pickled = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return pickle.loads(pickled) if checksum == self._checksum(pickled) else None

    def save(self, key: Any, pickled: bytes) -> None:
        """Replace what was saved under `key`. It raises OSError if the disk refuses."""
        path = self._path(key)
        try:
            path.write_bytes(self._checksum(pickled) + pickled)
        except OSError:
            path.unlink(missing_ok=True)  # leave a full disk no fuller
            raise

    def _path(self, key: Any) -> Path:
        variant = repr((key, sys.implementation.cache_tag, numba.config.BOUNDSCHECK))
        digest = hashlib.sha256(variant.encode()).hexdigest()
        return self._folder / f"{self._name}-{digest[:16]}.nbc"

    def _checksum(self, pickled: bytes) -> bytes:
        return hashlib.sha256(self._source_digest + pickled).digest()
