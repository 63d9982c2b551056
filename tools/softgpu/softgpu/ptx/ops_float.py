"""Floating-point arithmetic and all conversions."""

from .emit import Op, handles
from .model import TYPE_BITS

_DIRECTED = {"rz": "FE_TOWARDZERO", "rm": "FE_DOWNWARD", "rp": "FE_UPWARD"}
_TO_INTEGER = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_ARITHMETIC = {
    "add": "a + b",
    "sub": "a - b",
    "mul": "a * b",
    "div": "a / b",
    "rcp": "1 / a",
    "fma": "__builtin_fma{f}(a, b, c)",
    "mad": "__builtin_fma{f}(a, b, c)",
    "sqrt": "__builtin_sqrt{f}(a)",
    "rsqrt": "1 / __builtin_sqrt(a)",
    "sin": "sin(a)",
    "cos": "cos(a)",
    "tanh": "tanh(a)",
    "lg2": "log2(a)",
    "ex2": "exp2(a)",
}


def _flushed(op: Op, value: str, type_: str) -> str:
    return f"flush_{type_}({value})" if op.has("ftz") else value


def _finish(op: Op, value: str, type_: str) -> str:
    value = _flushed(op, value, type_)
    if op.has("sat"):
        value = f"saturate({value})"
    if type_ == "f64":
        return op.write(value, type_)
    return op.write_raw(0, f"result_{type_}({value})")


def _rounded(op: Op, inputs: dict[str, str], source: str, result: str, expression: str) -> str:
    """C code that sets `v` to `expression`, in the instruction's rounding mode."""
    mode = _DIRECTED.get(op.pick("rz rm rp"))
    volatile = "volatile " if mode else ""  # keeps the arithmetic between the mode switches
    declared = " ".join(f"{volatile}{source} {name} = {value};" for name, value in inputs.items())
    computed = f"{volatile}{result} v = {expression};"
    return f"{declared} fesetround({mode}); {computed} fesetround(FE_TONEAREST);" if mode else f"{declared} {computed}"


@handles(" ".join(_ARITHMETIC), "rn rz rm rp approx full ftz sat", floating=True)
def _arithmetic(op: Op) -> str:
    inputs = {
        name: _flushed(op, op.read(i), op.type) for i, name in zip(range(1, len(op.operands)), "abc", strict=False)
    }
    expression = _ARITHMETIC[op.opcode].format(f="f" if op.type == "f32" else "")
    if op.type == "f64" and op.has("approx") and op.has("ftz"):  # works on the upper 32 bits only
        inputs["a"] = f"upper_half({inputs['a']})"
        expression = f"upper_half({expression})"
    elif op.opcode == "div" and op.has("approx"):  # multiplies by a reciprocal that underflows
        expression = "__builtin_fabsf(b) > 0x1p126f ? a * __builtin_copysignf(0, b) : a / b"
    working = "f32" if op.type == "f32" else "f64"
    return _rounded(op, inputs, working, working, expression) + _finish(op, "v", op.type)


@handles("abs neg", "ftz", floating=True)
def _sign(op: Op) -> str:
    bits = f"from_{op.type}({_flushed(op, op.read(1), op.type)})"
    return op.write_raw(0, f"{bits} {'^' if op.opcode == 'neg' else '& ~'} (1ull << {op.bits - 1})")


@handles("copysign", floating=True)
def _copy_sign(op: Op) -> str:
    sign = f"(1ull << {op.bits - 1})"
    return op.write_raw(0, f"({op.raw(1)} & {sign}) | ({op.raw(2)} & ~{sign})")


@handles("min max", "ftz NaN", floating=True)
def _extreme(op: Op) -> str:
    if len(op.operands) != 3:
        raise op.unsupported()
    a, b = (_flushed(op, op.read(i), op.type) for i in (1, 2))
    value = f"float_{op.opcode}({a}, {b})"
    return _finish(op, f"__builtin_isunordered({a}, {b}) ? NAN : {value}" if op.has("NaN") else value, op.type)


@handles("testp", "finite infinite number notanumber normal subnormal", floating=True)
def _classify(op: Op) -> str:
    template = {
        "finite": "isfinite({0})",
        "infinite": "isinf({0})",
        "number": "!isnan({0})",
        "notanumber": "isnan({0})",
        "normal": "isnormal({0}) || {0} == 0",
        "subnormal": "fpclassify({0}) == FP_SUBNORMAL",
    }[op.instruction.modifiers[0]]
    return op.write_raw(0, f"!!({template.format(op.read(1))})")


def _limits(type_: str) -> tuple[str, str]:
    bits = TYPE_BITS[type_]
    return (f"INT{bits}_MIN", f"INT{bits}_MAX") if type_[0] == "s" else ("0", f"UINT{bits}_MAX")


@handles("cvt", "rn rz rm rp rni rzi rmi rpi ftz sat")
def _convert(op: Op) -> str:
    target, source = op.types
    value = op.read(1)
    if source == "f32":
        value = _flushed(op, value, source)
    if whole := op.pick(" ".join(_TO_INTEGER)):
        value = f"__builtin_{_TO_INTEGER[whole]}({value})"
    if target[0] == "f":
        if target == "f16" and op.pick("rz rm rp"):
            raise op.unsupported()
        code = _rounded(op, {"a": value}, "f64" if source[0] == "f" else source, target.replace("16", "64"), "a")
        return code + _finish(op, "v", target)
    low, high = _limits(target)
    if source[0] != "f":
        return op.write(f"clamp({value}, {low}, {high})" if op.has("sat") else value, target)
    # NaN converts to 0, or to the top bit alone if the source is f64 or the target has 64 bits.
    bits = TYPE_BITS[target]
    nan = f"({target})(1ull << {bits - 1})" if source == "f64" or bits == 64 else "0"
    return f"f64 v = {value};" + op.write(
        f"v != v ? {nan} : v <= {low} ? {low} : v >= {high} ? {high} : ({target})v", target
    )
