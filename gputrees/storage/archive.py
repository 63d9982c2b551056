"""The container: an uncompressed ZIP of `model.json` and NumPy's `.npy` arrays."""

import json
import zipfile
from collections.abc import Mapping
from typing import IO, Any, BinaryIO

import numpy as np

from gputrees.kernels.layout.arrays import Array
from gputrees.storage import format_2
from gputrees.storage.files import PathLike, atomic_write
from gputrees.storage.values import decode, encode
from gputrees.storage.version import FORMAT, check_format

_MANIFEST = "model.json"
_MOST_MANIFEST_BYTES = 1 << 30


def write_archive(path: PathLike, estimator: Any) -> None:
    """Write an estimator's state to a file, whole or not at all."""
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:

        def write_array(name: str, array: Array) -> str:
            name = f"{len(archive.infolist())}-{name}.npy"
            with archive.open(name, "w", force_zip64=True) as member:
                _write_npy(member, array)
            return name

        manifest = {"format": FORMAT, "model": encode(estimator, write_array)}
        text = json.dumps(manifest, allow_nan=False)
        if len(text) > _MOST_MANIFEST_BYTES:
            raise ValueError("The names of this model's columns and categories pass 1 GiB.")
        archive.writestr(zipfile.ZipInfo(_MANIFEST), text)


def _write_npy(member: IO[bytes], array: Array) -> None:
    """NumPy's `write_array` would copy every byte on its way to a member."""
    array = np.asarray(array, order="C")
    np.lib.format.write_array_header_1_0(member, np.lib.format.header_data_from_array_1_0(array))
    member.write(array.reshape(-1).view(np.uint8).data)


def read_archive(file: BinaryIO, estimators: Mapping[str, type]) -> Any:
    """The estimator in a file, not yet checked. `estimators` are the classes that it may have."""
    size = file.seek(0, 2)
    with zipfile.ZipFile(file) as archive:
        members = {member.filename: member for member in archive.infolist()}
        if any(member.compress_type != zipfile.ZIP_STORED for member in members.values()):
            raise ValueError("it has compressed members")
        if sum(member.file_size for member in members.values()) > size:
            raise ValueError("its members are larger than the file")
        if members[_MANIFEST].file_size > _MOST_MANIFEST_BYTES:
            raise ValueError(f"{_MANIFEST} passes the limit of 1 GiB")
        manifest = json.loads(archive.read(members.pop(_MANIFEST)))
        check_format(manifest["format"])

        def read_array(name: str) -> Array:
            # Each member is read once and to its end, where its checksum is tested.
            with archive.open(members.pop(name)) as member:
                array = np.lib.format.read_array(member, allow_pickle=False)
                if member.read(1):
                    raise ValueError("an array is shorter than its member")
            return array.astype(array.dtype.newbyteorder("="), copy=False)

        read = format_2.decode if manifest["format"] == 2 else decode
        return read(manifest["model"], read_array, estimators)
