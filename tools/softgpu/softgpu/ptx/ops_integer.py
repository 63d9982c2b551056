"""Moves, integer arithmetic, bit manipulation, comparison and selection."""

from .emit import Op, handles

_BINARY = {"and": "&", "or": "|", "xor": "^"}
_ORDERED = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_COMPARISONS = " ".join([*_ORDERED, *_UNSIGNED, *(f"{name}u" for name in _ORDERED), "num", "nan"])


@handles("mov", "v2 v4")
def _move(op: Op) -> str:
    targets, sources = op.elements(0), op.elements(1)
    if len(targets) == len(sources):
        return " ".join(op.write_raw(d, op.raw(a)) for d, a in zip(targets, sources, strict=False))
    width = op.bits // max(len(targets), len(sources))
    if len(sources) > 1:
        parts = (f"(u64){op.read(a, f'b{width}')} << {i * width}" for i, a in enumerate(sources))
        return op.write_raw(0, " | ".join(parts))
    parts = (op.write(f"v >> {i * width}", f"b{width}", d) for i, d in enumerate(targets))
    return f"u64 v = {op.raw(1)}; {' '.join(parts)}"


def _sum(op: Op, a: str, b: str, subtract: bool = False) -> str:
    """a + b or a - b, with the carry flag where the instruction uses it."""
    sign = "-" if subtract else "+"
    if op.has("sat"):
        return op.write(f"clamp((s128){a} {sign} {b}, INT32_MIN, INT32_MAX)")
    carry = "t->carry" if op.opcode.endswith("c") else "0"
    if not op.has("cc"):
        return op.write(f"(u64){a} {sign} (u64){b} {sign} {carry}")
    unsigned = f"(u128)(u{op.bits})"
    total = f"u128 v = {unsigned}{a} {sign} {unsigned}{b} {sign} {carry};"
    return f"{total} t->carry = v >> {op.bits} & 1; {op.write('v')}"


@handles("add addc sub subc", "cc sat", floating=False)
def _add(op: Op) -> str:
    return _sum(op, op.read(1), op.read(2), op.opcode.startswith("sub"))


@handles("mul mad madc", "lo hi wide cc", floating=False)
def _multiply(op: Op) -> str:
    wide = f"{op.type[0]}{op.bits * 2}"
    product = f"(({wide}){op.read(1)} * ({wide}){op.read(2)}{f' >> {op.bits}' if op.has('hi') else ''})"
    if op.has("wide"):
        return op.write(product + (f" + {op.read(3, wide)}" if op.opcode == "mad" else ""), wide)
    return op.write(product) if op.opcode == "mul" else _sum(op, product, op.read(3))


@handles("mul24 mad24", "lo hi", floating=False)
def _multiply24(op: Op) -> str:
    a, b = (f"(({op.type[0]}64){op.read(i)} << 40 >> 40)" for i in (1, 2))
    addend = op.read(3) if op.opcode == "mad24" else "0"
    return op.write(f"({a} * {b} >> {16 if op.has('hi') else 0}) + {addend}")


@handles("div rem", floating=False)
def _divide(op: Op) -> str:
    a, b = op.read(1), op.read(2)
    value = f"{a} {'/' if op.opcode == 'div' else '%'} {b}"
    if op.type[0] == "s":  # the host traps on MIN / -1
        value = f"{b} == -1 ? {f'-{a}' if op.opcode == 'div' else 0} : {value}"
    return op.write(f"{b} == 0 ? -1 : {value}")


@handles("abs neg min max sad", floating=False)
def _simple(op: Op) -> str:
    template = {
        "abs": "{0} < 0 ? -{0} : {0}",
        "neg": "-{0}",
        "min": "{0} < {1} ? {0} : {1}",
        "max": "{0} > {1} ? {0} : {1}",
        "sad": "{2} + ({0} < {1} ? {1} - {0} : {0} - {1})",
    }[op.opcode]
    return op.write(template.format(*(op.read(i) for i in range(1, len(op.operands)))))


@handles("and or xor")
def _logic(op: Op) -> str:
    return op.write(f"{op.read(1)} {_BINARY[op.opcode]} {op.read(2)}")


@handles("not cnot")
def _not(op: Op) -> str:
    return op.write(("!" if op.type == "pred" or op.opcode == "cnot" else "~") + op.read(1))


@handles("lop3")
def _lookup_logic(op: Op) -> str:
    return op.write(f"lop3({op.read(1)}, {op.read(2)}, {op.read(3)}, {op.read(4)})")


@handles("shl shr")
def _shift(op: Op) -> str:
    a, count = op.read(1), op.read(2, "u32")
    if op.type[0] == "s":
        return op.write(f"{a} >> ({count} < {op.bits} ? {count} : {op.bits - 1})")
    return op.write(f"{count} < {op.bits} ? (u64){a} {'<<' if op.opcode == 'shl' else '>>'} {count} : 0")


@handles("shf", "l r clamp wrap")
def _funnel_shift(op: Op) -> str:
    count = op.read(3)
    count = f"({count} > 32 ? 32 : {count})" if op.has("clamp") else f"({count} & 31)"
    pair = f"((u64){op.read(2)} << 32 | {op.read(1)})"
    return op.write(f"{pair} << {count} >> 32" if op.has("l") else f"{pair} >> {count}")


@handles("popc clz")
def _count_bits(op: Op) -> str:
    a = op.read(1)
    return op.write(f"__builtin_popcountll({a})" if op.opcode == "popc" else f"{op.bits - 1} - top_bit({a})", "u32")


@handles("brev")
def _reverse_bits(op: Op) -> str:
    return op.write(f"reverse_bits({op.read(1)}) >> {64 - op.bits}")


@handles("bfind", "shiftamt")
def _find_bit(op: Op) -> str:
    a = op.read(1)
    position = f"top_bit({a} < 0 ? ~{a} : {a})"
    result = f"v < 0 ? v : {op.bits - 1} - v" if op.has("shiftamt") else "v"
    return f"int v = {position}; {op.write(result, 'u32')}"


@handles("bfe")
def _extract_field(op: Op) -> str:
    signed = int(op.type[0] == "s")
    return op.write(f"bfe({op.read(1)}, {op.read(2, 'u8')}, {op.read(3, 'u8')}, {op.bits}, {signed})")


@handles("bfi")
def _insert_field(op: Op) -> str:
    return op.write(f"bfi({op.read(1)}, {op.read(2)}, {op.read(3, 'u8')}, {op.read(4, 'u8')})")


@handles("prmt")
def _permute_bytes(op: Op) -> str:
    return op.write(f"prmt({op.read(1)}, {op.read(2)}, {op.read(3)})")


@handles("selp")
def _select(op: Op) -> str:
    return op.write_raw(0, f"{op.read(3, 'pred')} ? {op.raw(1)} : {op.raw(2)}")


@handles("slct")
def _select_by_sign(op: Op) -> str:
    return op.write_raw(0, f"{op.read(3)} >= 0 ? {op.raw(1, op.types[0])} : {op.raw(2, op.types[0])}")


def _comparison(op: Op) -> str:
    a, b = op.read(1), op.read(2)
    if op.has("ftz"):
        a, b = f"flush_{op.type}({a})", f"flush_{op.type}({b})"
    name = op.pick(_COMPARISONS)
    name = _UNSIGNED.get(name, name)
    if op.type[0] != "f":
        return f"{a} {_ORDERED[name]} {b}"
    unordered = f"__builtin_isunordered({a}, {b})"
    if name in ("num", "nan"):
        return f"{'!' * (name == 'num')}{unordered}"
    test = f"{a} {_ORDERED[name[:2]]} {b}"
    return f"{unordered} || {test}" if name.endswith("u") else f"!{unordered} && {test}"


@handles("setp set", f"{_COMPARISONS} and or xor ftz")
def _compare(op: Op) -> str:
    code = f"int v = {_comparison(op)};"
    combine = ""
    if logic := op.pick("and or xor"):
        code += f" int c = {op.read(3, 'pred')};"
        combine = f" {_BINARY[logic]} c"
    if op.opcode == "set":
        true = "1.0f" if op.types[0][0] == "f" else "-1"
        return code + op.write(f"(v{combine}) ? {true} : 0", op.types[0])
    return code + " ".join(
        op.write_raw(d, f"{v}{combine}") for d, v in zip(op.elements(0), ("v", "(!v)"), strict=False)
    )
