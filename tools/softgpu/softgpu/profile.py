"""Counters, and the table that ``--profile`` prints at exit."""

import atexit
import sys
from collections import Counter

from . import graphs
from .config import settings

_TOTALS = "h2d_copies h2d_bytes d2h_copies d2h_bytes implicit_syncs explicit_syncs cupy_ops peak_memory".split()
_TOTALS += ["graph_launches", "launches_in_graphs"]
_COLUMNS = {
    "launches": "launches",
    "threads": "threads",
    "thread_instructions": "thr-instr",
    "warp_instructions": "warp-instr",
    "active_lanes": "lanes",
    "sectors_loaded": "ld-sect",
    "sectors_stored": "st-sect",
    "shared_passes": "sh-pass",
    "shared_atomics": "sh-atom",
    "global_atomics": "gl-atom",
    "barriers": "barriers",
    "resident_warps": "warps",
    "registers": "regs",
    "shared_bytes": "smem",
    "stack_bytes": "stack",
    "spill_bytes": "spill",
    "fused": "fma",
    "fusable": "fusable",
    "approximate": "approx",
}

_totals: Counter[str] = Counter()
_sync_causes: Counter[str] = Counter()
_kernels: dict[str, Counter[str]] = {}


def count(name: str, amount: int = 1) -> None:
    graphs.refuse_if_capturing(f"one of {name}")
    _totals[name] += amount


def note_copy(direction: str, size: int) -> None:
    graphs.refuse_if_capturing("a copy")
    _totals[f"{direction}_copies"] += 1
    _totals[f"{direction}_bytes"] += size


def note_sync(cause: str) -> None:
    graphs.refuse_if_capturing("a wait")
    _totals["implicit_syncs"] += 1
    _sync_causes[cause] += 1


def note_memory(size: int) -> None:
    graphs.refuse_if_capturing("an allocation")
    _totals["peak_memory"] = max(_totals["peak_memory"], size)


def note_launch(kernel: str, sums: dict[str, int], maxima: dict[str, int]) -> None:
    row = _kernels.setdefault(kernel, Counter())
    row.update(sums)
    for name, value in maxima.items():
        row[name] = max(row[name], value)


def reset() -> None:
    for table in (_totals, _sync_causes, _kernels):
        table.clear()


def snapshot() -> dict:
    return {
        **{name: _totals[name] for name in _TOTALS},
        "launches": sum(row["launches"] for row in _kernels.values()),
        "sync_causes": dict(_sync_causes),
        "kernels": {name: dict(row) for name, row in _kernels.items()},
    }


def _short(value: float) -> str:
    for scale, suffix in ((1e9, "G"), (1e6, "M")):
        if value >= scale:
            return f"{value / scale:.2f}{suffix}"
    return f"{value:.1f}" if isinstance(value, float) else str(value)


def report() -> str:
    rows = [["kernel", *_COLUMNS.values()]]
    for name, row in sorted(_kernels.items(), key=lambda item: -item[1]["warp_instructions"]):
        values = {**row, "active_lanes": row["thread_instructions"] / max(row["warp_instructions"], 1)}
        values["resident_warps"] = row["weighted_warps"] / max(row["thread_instructions"], 1)
        rows.append([name, *(_short(values[column]) for column in _COLUMNS)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=False)]
    lines = ["softgpu profile (counts, not timings)"]
    lines += ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    total = {name: _short(_totals[name]) for name in _TOTALS}
    causes = ", ".join(f"{cause} {number}" for cause, number in _sync_causes.most_common())
    return "\n".join(
        [
            *lines,
            "host to device: {h2d_copies} copies, {h2d_bytes} bytes".format(**total),
            "device to host: {d2h_copies} copies, {d2h_bytes} bytes".format(**total),
            "synchronisations: {explicit_syncs} explicit, {implicit_syncs} implicit".format(**total)
            + (f" ({causes})" if causes else ""),
            "graphs: {graph_launches} launches, which ran {launches_in_graphs} of the kernels above".format(**total),
            "CuPy operations: {cupy_ops}; peak device memory: {peak_memory} bytes".format(**total),
        ]
    )


@atexit.register
def _print_report() -> None:
    if settings.profile and (_kernels or _totals):
        print(report(), file=sys.stderr)
