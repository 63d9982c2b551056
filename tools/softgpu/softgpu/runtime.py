"""The ctypes side of native/abi.h."""

import ctypes
import threading
from ctypes import Structure, c_char, c_int32, c_uint32, c_uint64, c_void_p

from .build import runtime_library

_PAUSED, _FAULTED = 1, 2
_one_at_a_time = threading.RLock()  # emulated atomics are plain loads and stores


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Window(Structure):
    _fields_ = _fields(c_uint32, "offset size")


class Counts(Structure):
    _fields_ = _fields(
        c_uint64,
        "thread_instructions warp_instructions sectors_loaded sectors_stored shared_atomics global_atomics barriers"
        " shared_passes",
    )


class Launch(Structure):
    _fields_ = [
        *_fields(c_void_p, "code arguments symbols allocations used"),
        *_fields(c_uint64, "allocation_count seed max_instructions"),
        *_fields(c_uint32 * 3, "grid_dim block_dim"),
        *_fields(c_uint32, "sms max_resident shared_bytes site_count check_races check_uninit"),
        ("windows", Window * 256),
        ("counts", Counts),
        *_fields(c_int32, "fault_site other_site"),
        *_fields(c_uint32 * 3, "fault_block fault_thread"),
        ("message", c_char * 256),
        ("machine", c_void_p),
    ]

    def run(self) -> bool:
        """Run the grid to its end; False if it faulted."""
        library, reference = runtime_library(), ctypes.byref(self)
        try:
            with _one_at_a_time:
                while (status := library.sg_run(reference)) == _PAUSED:
                    pass  # Python handles pending signals here
        finally:
            library.sg_release(reference)
        return status != _FAULTED
