"""Writing a file so that it is either whole or as it was, even if the process is killed."""

import contextlib
import os
import shutil
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]

_DRAFT = ".gputrees-{}.part"
_OPEN_FILES = Path("/proc/self/fd")
_SECONDS_TO_LOCK = 60  # far more than a writer needs between creating a draft and locking it


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A draft to write, which replaces the file at `path` if the block ends without an error.

    On Linux the draft has no name until it is whole, so a killed process leaves nothing. Elsewhere
    the next write in the folder removes what it left.
    """
    target = Path(path).resolve()  # write through a link, not over it
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {target.parent}.")
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is not a regular file.")
    draft = target.with_name(_DRAFT.format(uuid.uuid4().hex))
    unnamed = _open_unnamed(target.parent)
    if unnamed is None:
        _remove_abandoned_drafts(target.parent)
    try:
        with unnamed or draft.open("xb") as file:
            with contextlib.suppress(OSError):  # some file systems have no locks
                _lock(file)
            where = _OPEN_FILES / str(file.fileno()) if unnamed else draft
            if target.exists():
                shutil.copymode(target, where)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if unnamed:  # only with a descriptor does Python ask the system to follow the link
                os.link(where, draft, src_dir_fd=file.fileno())
            if sys.platform == "win32":  # it cannot rename an open file
                file.close()
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _open_unnamed(folder: Path) -> BinaryIO | None:
    """None if the system or the file system has no such files."""
    if not hasattr(os, "O_TMPFILE") or not _OPEN_FILES.is_dir():
        return None
    try:
        return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    except OSError:
        return None


def _remove_abandoned_drafts(folder: Path) -> None:
    """A writer locks its draft before the first byte, and a lock ends with its process."""
    for draft in folder.glob(_DRAFT.format("*")):
        with contextlib.suppress(OSError):
            status = draft.stat()
            if status.st_size or time.time() - status.st_mtime > _SECONDS_TO_LOCK:
                with draft.open("r+b") as file:
                    _lock(file)
                draft.unlink()


def _lock(file: BinaryIO) -> None:
    """Raises OSError if another has the lock. Windows needs none, as it removes no open file."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
