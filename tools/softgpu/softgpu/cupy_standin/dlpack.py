"""DLPack capsules, by which numba-cuda and other libraries exchange arrays with CuPy."""

import ctypes

import numpy as np

CUDA_DEVICE = 2
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def describe(capsule: object) -> dict:
    """The array in an unversioned capsule, in the terms of `__cuda_array_interface__`."""
    tensor = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    kind, itemsize = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}[tensor.type_code], tensor.bits // 8
    return {
        "data": ((tensor.data or 0) + tensor.byte_offset, False),
        "shape": tuple(tensor.shape[: tensor.ndim]),
        "strides": tuple(step * itemsize for step in tensor.strides[: tensor.ndim]) if tensor.strides else None,
        "typestr": f"{kind}{itemsize}",
    }


def export(values: np.ndarray, device_id: int, max_version: tuple[int, int] | None) -> object:
    """NumPy's capsule, relabelled as device memory."""
    versioned = max_version is not None and max_version[0] >= 1 and np.lib.NumpyVersion(np.__version__) >= "2.1.0"
    capsule = values.__dlpack__(max_version=max_version) if versioned else values.__dlpack__()
    tensor = (
        _capsule_pointer(capsule, b"dltensor_versioned") + 32 if versioned else _capsule_pointer(capsule, b"dltensor")
    )
    (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = CUDA_DEVICE, device_id
    return capsule
