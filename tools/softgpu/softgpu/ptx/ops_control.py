"""Branches, calls, barriers and warp collectives."""

from .emit import Op, handles
from .model import Function, Variable


@handles("bra", "uni")
def _branch(op: Op) -> str:
    target = op.instruction.scope.find(op.operands[0]).position
    if target > op.position:
        return f"goto L{target};"
    if op.writer.polls:  # the loop may be waiting for another thread, so let the others run
        return f"if (n > TIME_SLICE) {{ t->state = PREEMPTED; t->site = {op.site}; {op.suspend()} }} goto L{target};"
    return f"if (unlikely(n > budget)) sg_runaway(t, {op.site}); goto L{target};"


@handles("ret", "uni")
def _return(op: Op) -> str:
    return "goto done;"


@handles("exit")
def _exit(op: Op) -> str:
    return "t->state = EXITED; t->block->executed += n; return 1;"


@handles("trap brkpt")
def _trap(op: Op) -> str:
    return f'sg_fault(t, {op.site}, "the kernel trapped");'


@handles("nanosleep")
def _sleep(op: Op) -> str:
    return ""


def _builtin_call(op: Op, name: str, arguments: list[str]) -> str:
    if name == "vprintf":
        return f"*(u32 *){arguments[0]} = sg_printf(t, {op.site}, *(u64 *){arguments[1]}, *(u64 *){arguments[2]});"
    if name == "cudaCGGetIntrinsicHandle":
        return f"*(u64 *){arguments[0]} = 1;"
    if name == "cudaCGSynchronize":
        return f"t->state = AT_GRID_BARRIER; t->site = {op.site}; {op.suspend()} *(u32 *){arguments[0]} = 0;"
    if name == "__assertfail":
        return f'sg_fault(t, {op.site}, "device assertion failed");'
    raise op.unsupported(f": no definition of the function {name}")


@handles("call", "uni")
def _call(op: Op) -> str:
    name = next(text for text in op.operands if text[0] != "(")
    names = [part for i, text in enumerate(op.operands) if text[0] == "(" for part in op.elements(i)]
    if not all(isinstance(op.instruction.scope.find(part), Variable) for part in names):
        raise op.unsupported(": arguments outside parameter space")
    arguments = [f"(u8 *){op.raw(part)}" for part in names]
    callee = op.instruction.scope.find(name)
    if not isinstance(callee, Function):
        return _builtin_call(op, name, arguments)
    return f"CALL({op.resume_point()}, {op.writer.callee(callee)}, {op.site}, {', '.join(arguments) or 0});"


def _collective(op: Op, kind: str, mask: str, value: str = "0", source: str = "0") -> str:
    return f"arrive(t, {kind.upper()}, {mask}, {value}, {source}, {op.site}); {op.suspend()}"


@handles("bar barrier", "cta sync aligned warp red popc and or")
def _barrier(op: Op) -> str:
    if op.has("warp"):
        return _collective(op, "syncwarp", op.read(0, "b32"))
    reduction = op.pick("popc and or")
    if len(op.operands) != (3 if reduction else 1):
        raise op.unsupported(": barriers for part of a block")
    vote = op.read(2, "pred") if reduction else "0"
    aligned = int(op.opcode == "bar" or op.has("aligned"))
    line = op.writer.line_number(op.instruction, op.site)
    code = f"arrive_at_barrier(t, {vote}, {aligned}, {line}, {op.site}); {op.suspend()}"
    results = {"popc": "t->result", "and": "t->flag", "or": "t->result != 0"}
    return code + (op.write_raw(0, results[reduction]) if reduction else "")


def _result(op: Op) -> str:
    return " ".join(op.write_raw(d, value) for d, value in zip(op.elements(0), ("t->result", "t->flag"), strict=False))


@handles("shfl", "sync up down bfly idx")
def _shuffle(op: Op) -> str:
    mode = op.pick("up down bfly idx")
    source = f"shuffle_source(SHUFFLE_{mode.upper()}, t->id & 31, {op.read(2)}, {op.read(3)})"
    return _collective(op, f"shuffle_{mode}", op.read(4), op.read(1), source) + _result(op)


@handles("vote", "sync all any uni ballot")
def _vote(op: Op) -> str:
    return _collective(op, f"vote_{op.pick('all any uni ballot')}", op.read(2, "b32"), op.read(1, "pred")) + _result(op)


@handles("match", "sync any all")
def _match(op: Op) -> str:
    return _collective(op, f"match_{op.pick('any all')}", op.read(2, "b32"), op.read(1)) + _result(op)


@handles("redux", "sync add min max and or xor", floating=False)
def _reduce(op: Op) -> str:
    kind = f"reduce_{op.pick('add min max and or xor')}"
    return _collective(op, kind, op.read(2, "b32"), f"(s64){op.read(1)}") + _result(op)


@handles("activemask")
def _active_mask(op: Op) -> str:
    return _collective(op, "activemask", "0") + _result(op)
