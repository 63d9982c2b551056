"""Control-flow analysis: basic blocks, natural loops and register liveness. Sets are int bitmasks."""

from dataclasses import dataclass, field

from .model import Function, Label


@dataclass
class Block:
    start: int
    end: int
    successors: list[int] = field(default_factory=list)
    predecessors: list[int] = field(default_factory=list)
    loops: list[int] = field(default_factory=list)  # headers of the enclosing loops, innermost first


@dataclass
class Effect:
    """What one instruction does to the registers, and whether the thread can be suspended in it."""

    reads: int = 0
    kills: int = 0
    suspends: bool = False


def basic_blocks(function: Function) -> list[Block]:
    body = function.body
    targets: dict[int, int] = {}
    starts = {0, len(body)}
    for i, instruction in enumerate(body):
        if instruction.opcode == "bra":
            label: Label = instruction.scope.find(instruction.operands[0])
            targets[i] = label.position
            starts.add(label.position)
        if instruction.opcode in ("bra", "ret", "exit"):
            starts.add(i + 1)
    ordered = sorted(starts)
    blocks = [Block(a, b) for a, b in zip(ordered, [*ordered[1:], len(body)], strict=False)]  # the last is empty
    number = {block.start: n for n, block in enumerate(blocks)}
    for n, block in enumerate(blocks[:-1]):
        last = body[block.end - 1]
        if last.opcode == "bra":
            block.successors.append(number[targets[block.end - 1]])
        if last.guard or last.opcode not in ("bra", "ret", "exit"):
            block.successors.append(n + 1)
        for successor in block.successors:
            blocks[successor].predecessors.append(n)
    _mark_loops(blocks)
    return blocks


def _dominators(blocks: list[Block]) -> list[int]:
    """For each block the blocks that dominate it; -1 where it is unreachable."""
    dominators = [1] + [-1] * (len(blocks) - 1)
    changed = True
    while changed:
        changed = False
        for n in range(1, len(blocks)):
            common = -1
            for predecessor in blocks[n].predecessors:
                common &= dominators[predecessor]
            common |= 1 << n
            changed |= common != dominators[n]
            dominators[n] = common
    return dominators


def _mark_loops(blocks: list[Block]) -> None:
    dominators = _dominators(blocks)
    loops: dict[int, set[int]] = {}
    for header, block in enumerate(blocks):
        pending = [n for n in block.predecessors if dominators[n] > 0 and dominators[n] >> header & 1]
        if pending:
            members = loops[header] = {header}
            while pending:
                if (n := pending.pop()) not in members:
                    members.add(n)
                    pending += blocks[n].predecessors
    for header in sorted(loops, key=lambda h: len(loops[h])):
        for n in loops[header]:
            blocks[n].loops.append(header)


def live_across_suspension(blocks: list[Block], effects: list[Effect]) -> int:
    """The registers whose values must outlive some suspension of the thread."""
    live_in = [0] * len(blocks)
    kept = 0
    changed = True
    while changed:
        changed = False
        for n in reversed(range(len(blocks))):
            live = 0
            for successor in blocks[n].successors:
                live |= live_in[successor]
            for effect in reversed(effects[blocks[n].start : blocks[n].end]):
                live &= ~effect.kills
                if effect.suspends:
                    kept |= live
                live |= effect.reads
            changed |= live != live_in[n]
            live_in[n] = live
    return kept
