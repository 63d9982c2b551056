"""The types of the arrays that kernels take.

An alias names a dtype, not a device. The array is NumPy's on the CPU backend, and CuPy's or
Numba's view of it on the CUDA backend.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import sparray, spmatrix

BoolArray = NDArray[np.bool_]
UInt8Array = NDArray[np.uint8]
UInt16Array = NDArray[np.uint16]
UInt32Array = NDArray[np.uint32]
Int32Array = NDArray[np.int32]
Int64Array = NDArray[np.int64]
Float32Array = NDArray[np.float32]
Float64Array = NDArray[np.float64]
RecordArray = NDArray[np.void]  # with one of the structured dtypes of this package

BinArray = NDArray[np.uint8 | np.uint16]  # the narrowest that holds every feature's bins
ValueArray = NDArray[np.float32 | np.float64]  # features before binning; NaN where missing
RowIndices = NDArray[np.uint32]
Histogram = NDArray[np.int64]  # fixed-point sums for each bin

SparseMatrix: TypeAlias = sparray | spmatrix  # SciPy's, in CSR or CSC
Array = Any  # of any dtype, for code that only moves it; above the kernels, maybe sparse or lazy
Record = Any  # one element of a `RecordArray`
# `X | MaybeNone`, as in typeshed: None only where the code that reads it is not compiled.
MaybeNone = Any

START, STOP = range(2)  # along an axis that holds a range of indices
LOW, HIGH = range(2)  # along one that holds the bounds of some values


def ceil_div(total: int, size: int) -> int:
    """How many blocks of `size` it takes to hold `total`."""
    return -(-total // size)
