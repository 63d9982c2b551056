"""Arithmetic that gives the same bits on every device.

Each primitive takes scalars or the CPU backend's vectors (`cpu.simd.vector`), so a rule that is
built from them and from operators serves a CUDA thread and eight CPU lanes alike.
"""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.jit.numba_private import AS_CALLEE

ScalarOrVector = Any  # a scalar, or a vector of lanes


def _shaped_like(model: Any, scalar: Any) -> Any:
    return model.of(scalar) if hasattr(model, "of") else scalar


def broadcast_like(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Emit `value` as the type `target`, repeating a scalar in every lane of a vector."""
    if hasattr(source, "of"):
        return value
    if not hasattr(target, "of"):
        return context.cast(builder, value, source, target)
    vector, index = context.get_value_type(target), ir.IntType(32)
    scalar = context.cast(builder, value, source, target.dtype)
    first = builder.insert_element(vector(ir.Undefined), scalar, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, vector.count)(None))


def _conversion(name: str, source: Any, target: Any, *steps: tuple[str, Any]) -> Callable[..., Any]:
    def convert(typing_context: Any, value: Any) -> Any:
        is_vector = hasattr(value, "of")

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            result = arguments[0]
            for instruction, scalar in steps:
                shaped = context.get_value_type(_shaped_like(value, scalar))
                if is_vector:
                    result = value.emit_cast(builder, instruction, result, shaped)
                else:
                    result = getattr(builder, instruction)(result, shaped)
            return result

        return _shaped_like(value, target)(value if is_vector else source), emit

    convert.__name__ = name
    return intrinsic(target="generic")(convert)


_I32, _I64, _F32, _F64 = types.int32, types.int64, types.float32, types.float64

to_float = _conversion("to_float", _I64, _F64, ("uitofp", _F64))  # of one that is not negative
signed_to_float = _conversion("signed_to_float", _I64, _F64, ("sitofp", _F64))
to_int64 = _conversion("to_int64", _F64, _I64, ("fptosi", _I64))
to_float32 = _conversion("to_float32", _F64, _F32, ("fptrunc", _F32))
to_float64 = _conversion("to_float64", _F32, _F64, ("fpext", _F64))
bits_of = _conversion("bits_of", _F64, _I64, ("bitcast", _I64))
from_bits = _conversion("from_bits", _I64, _F64, ("bitcast", _F64))
bits_of_float32 = _conversion("bits_of_float32", _F32, _I64, ("bitcast", _I32), ("zext", _I64))
from_float32_bits = _conversion(
    "from_float32_bits", _I64, _F64, ("trunc", _I32), ("bitcast", _F32), ("fpext", _F64)
)


@intrinsic(target="generic")
def _select(typing_context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    if vectors := [kind for kind in (if_true, if_false) if hasattr(kind, "of")]:
        result = vectors[0]
    else:
        scalar = types.unliteral(typing_context.unify_types(if_true, if_false))
        result = _shaped_like(condition, scalar)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        choices = zip(arguments[1:], signature.args[1:], strict=True)
        chosen = builder.select(
            arguments[0], *(broadcast_like(context, builder, *choice, result) for choice in choices)
        )
        # Without this, LLVM's x86 back end turns a select in a loop into a branch.
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return result(condition, if_true, if_false), emit


select: Callable[..., Any] = _select  # `a if condition else b`, without a branch


def multiply_unfused(a: ScalarOrVector, b: ScalarOrVector) -> ScalarOrVector:
    """A float64 product that is rounded before anything is added to it.

    CUDA's compilers fuse `a * b + c`; `cuda.compiler` gives this function a form that they cannot.
    """
    return a * b


@overload(multiply_unfused, target="cpu", jit_options={"forceinline": True, **AS_CALLEE})
def _multiply_on_cpu(a: ScalarOrVector, b: ScalarOrVector) -> Any:
    return multiply_unfused


@inline_function
def exponent_of(value: float) -> int:
    """floor(log2(value)) of a positive number."""
    return (bits_of(value) >> 52) - 1023


@inline_function
def power_of_two(exponent: int) -> float:
    """2.0 ** exponent, within the range of normal numbers."""
    return from_bits((exponent + 1023) << 52)


@inline_function
def bit_length(value: int) -> int:
    """As `int.bit_length`, from 1 to 2**53."""
    return exponent_of(to_float(value)) + 1


LN2 = 0.6931471805599453
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_TWO_OVER_LN2 = 2.8853900817779268


@inline_function
def log2(value: ScalarOrVector) -> ScalarOrVector:
    """log2 of a positive number, to a few units in the last place; libm and libdevice differ."""
    bits = bits_of(value)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = from_bits(bits - (exponent << 52))
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = multiply_unfused(ratio, ratio)
    series = multiply_unfused(square, 1 / 19) + 1 / 17  # of atanh(ratio) / ratio
    for coefficient in (1 / 15, 1 / 13, 1 / 11, 1 / 9, 1 / 7, 1 / 5, 1 / 3, 1.0):
        series = multiply_unfused(series, square) + coefficient
    whole_part = to_float(exponent + 1023) - 1023.0
    return whole_part + multiply_unfused(multiply_unfused(ratio, _TWO_OVER_LN2), series)


_ROUNDER = 1.5 * 2.0**52  # adding it leaves a number's nearest integer in the low bits
_INVERSE_FACTORIALS = tuple(1 / math.factorial(n) for n in range(9, -1, -1))


@inline_function
def exp(value: ScalarOrVector) -> ScalarOrVector:
    """e ** value to about twelve digits, with the argument held within ±700."""
    value = min(max(value, -700.0), 700.0)
    shifted = multiply_unfused(value, 1 / LN2) + _ROUNDER
    rest = value - multiply_unfused(shifted - _ROUNDER, LN2)
    series = multiply_unfused(rest, 1 / 3_628_800) + _INVERSE_FACTORIALS[0]
    for coefficient in _INVERSE_FACTORIALS[1:]:
        series = multiply_unfused(series, rest) + coefficient
    return from_bits(bits_of(series) + (bits_of(shifted) << 52))
