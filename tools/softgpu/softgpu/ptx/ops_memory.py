"""Loads, stores, atomics and address-space conversion."""

from .emit import Op, decode, encode, handles

_SPACES = "global shared shared::cta local const param param::entry param::func"
_ORDERING = "weak volatile relaxed acquire release acq_rel cta gpu sys cluster"
_HINTS = (
    "nc ca cg cs lu cv wb wt L1::evict_normal L1::evict_first L1::evict_last L1::no_allocate L2::64B L2::128B L2::256B"
)
_GENERIC_BASE = {"shared": "SHARED_BASE", "local": "LOCAL_BASE"}
_ATOMICS = {
    "add": "a + b",
    "min": "a < b ? a : b",
    "max": "a > b ? a : b",
    "and": "a & b",
    "or": "a | b",
    "xor": "a ^ b",
    "exch": "b",
    "cas": "a == b ? c : a",
    "inc": "a >= b ? 0 : a + 1",
    "dec": "a == 0 || a > b ? b : a - 1",
}


def _space(op: Op) -> str:
    return op.pick(_SPACES, "generic").partition("::")[0]


def _pointer(op: Op, operand: int, size: int, access: str, stored: str = "0", offset: int = 0) -> str:
    """C code that checks an access and sets `p` to the host address of its data."""
    address = op.raw(op.operands[operand].strip("[]"), "u64") + f" + {offset}"
    space = _space(op)
    if space == "param":
        return f"u8 *p = (u8 *)({address});"
    space = "global" if space == "const" else space
    return f"u8 *p = {space}_at(t, {address}, {size}, {access}, {op.site}, {stored});"


@handles("ld ldu", f"{_SPACES} {_ORDERING} {_HINTS} v2 v4")
def _load(op: Op) -> str:
    targets, width = op.elements(0), op.bits // 8
    access = "POLL" if op.pick("volatile relaxed acquire") else "READ"
    kind = f"{'s' if op.type[0] == 's' else 'u'}{op.bits}"
    used = [(i, d) for i, d in enumerate(targets) if op.writer.mentions[d] != 1]
    if len(used) < len(targets) > 1:  # the compiler widened the load: check only what it uses
        return " ".join(
            f"{{ {_pointer(op, 1, width, access, offset=i * width)} {op.write_raw(d, f'*({kind} *)p')} }}"
            for i, d in used
        )
    moves = (op.write_raw(d, f"(({kind} *)p)[{i}]") for i, d in enumerate(targets))
    return _pointer(op, 1, width * len(targets), access) + " ".join(moves)


@handles("st", f"{_SPACES} {_ORDERING} {_HINTS} v2 v4")
def _store(op: Op) -> str:
    values = [op.raw(a) for a in op.elements(1)]
    size = op.bits // 8 * len(values)
    access = "PUBLISH" if op.pick("volatile relaxed release") else "WRITE"
    return f"u{op.bits} v[] = {{{', '.join(values)}}}; {_pointer(op, 0, size, access, 'v')} memcpy(p, v, {size});"


@handles("atom red", f"{_SPACES} {_ORDERING} {' '.join(_ATOMICS)} noftz")
def _atomic(op: Op) -> str:
    first = int(op.opcode == "atom")  # position of the address
    kind = op.type.replace("b", "u").replace("f16", "f64")
    cell = f"*(u{op.bits} *)p"
    code = _pointer(op, first, op.bits // 8, "ATOMIC") + f"u{op.bits} old = {cell};"
    code += f" {kind} a = {decode('old', op.type)};"
    for i, name in zip(range(first + 1, len(op.operands)), "bc", strict=False):
        code += f" {kind} {name} = {op.read(i)};"
    value = _ATOMICS[op.pick(" ".join(_ATOMICS))]
    if op.type == "f32" and _space(op) != "shared":  # only global memory flushes subnormals
        value = "flush_f32(flush_f32(a) + flush_f32(b))"
    code += f" {cell} = {encode(value, op.type)};"
    return code + (op.write_raw(0, "old") if first else "")


@handles("cvta", f"{_SPACES} to")
def _convert_address(op: Op) -> str:
    return op.write(f"{op.raw(1)} {'-' if op.has('to') else '+'} {_GENERIC_BASE.get(_space(op), 0)}")


@handles("isspacep", "global shared local")
def _is_in_space(op: Op) -> str:
    address = op.raw(1, "u64")
    shared, local = f"is_shared({address})", f"is_local({address})"
    return op.write_raw(0, {"shared": shared, "local": local, "global": f"!{shared} && !{local}"}[_space(op)])


@handles("membar fence prefetch", f"{_ORDERING} gl sc global local L1 L2")
def _no_effect(op: Op) -> str:
    return ""  # memory is sequentially consistent here and has no cache
