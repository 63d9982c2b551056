"""Conversions between vectors of int64 and of float64, for the x86 processors that have none.

Without AVX-512, LLVM would convert a lane at a time. These take each half of an integer as the low
bits of a float, and give the same results as the instructions do.
"""

import struct
from typing import Any

from llvmlite import ir

from gputrees.kernels.cpu.processor import has_feature

ARE_NEEDED = has_feature("sse4.2") and not has_feature("avx512dq")
# The last bit of a float of this size stands for 1, or for 2**32.
_LOW, _HIGH = 2.0**52, 2.0**84


def _bits(value: float) -> int:
    return struct.unpack("q", struct.pack("d", value))[0]


def integers_to_floats(builder: Any, vector: Any, is_signed: bool) -> Any:
    """The nearest floats: both halves are exact, so only their sum is rounded."""
    integers, floats = vector.type, ir.VectorType(ir.DoubleType(), vector.type.count)
    high_base = _HIGH + 2.0**63 if is_signed else _HIGH  # flipping the sign bit adds 2**63
    low = builder.or_(builder.and_(vector, integers(0xFFFFFFFF)), integers(_bits(_LOW)))
    high = builder.xor(builder.lshr(vector, integers(32)), integers(_bits(high_base)))
    high = builder.fsub(builder.bitcast(high, floats), floats(high_base + _LOW))
    return builder.fadd(high, builder.bitcast(low, floats))


def floats_to_integers(builder: Any, vector: Any) -> Any:
    """Rounded towards zero."""
    floats, integers = vector.type, ir.VectorType(ir.IntType(64), vector.type.count)
    kind = ir.FunctionType(floats, [floats])
    trunc = builder.module.declare_intrinsic(f"llvm.trunc.v{floats.count}f64", fnty=kind)
    whole = builder.call(trunc, [vector])
    # Halfway between two powers of two, a base keeps its exponent whatever the sign of the rest.
    high = builder.fadd(whole, floats(1.5 * _HIGH))
    rest = builder.fsub(whole, builder.fsub(high, floats(1.5 * _HIGH)))
    low = builder.bitcast(builder.fadd(rest, floats(1.5 * _LOW)), integers)
    high = builder.shl(builder.bitcast(high, integers), integers(32))
    return builder.add(high, builder.sub(low, integers(_bits(1.5 * _LOW))))
