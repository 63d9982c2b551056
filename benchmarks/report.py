"""Results as JSON and as a table."""

import contextlib
import importlib.metadata
import itertools
import json
import platform
import re
import statistics
import subprocess
from pathlib import Path

import gputrees
from benchmarks.contenders import CONTENDERS
from benchmarks.measure import Protocol

_PACKAGES = re.compile("numpy|numba|scikit.learn|xgboost|cupy")
_HEADER = (
    "| Case | Shape | Trees | Contender | Fit, s | Lead | Predict, s | Score | Peak, MB |\n"
    "|---|--:|--:|---|--:|--:|--:|--:|--:|"
)


def describe_machine() -> dict:
    machine = {"system": platform.system(), "cpu": platform.processor(), "gpus": []}
    with contextlib.suppress(OSError, IndexError):
        machine["cpu"] = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        machine["gpus"] = subprocess.check_output(query, text=True).splitlines()
    installed = importlib.metadata.distributions()
    versions = {
        package.name: package.version for package in installed if _PACKAGES.match(package.name)
    }
    versions |= {"python": platform.python_version(), "gputrees": gputrees.__version__}
    return machine | {"versions": versions}


def write_json(path: Path, protocol: Protocol, results: list[dict]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    report = {"machine": describe_machine(), "protocol": protocol._asdict(), "results": results}
    path.write_text(json.dumps(report, indent=1))


def table(results: list[dict]) -> str:
    """The lead is the fastest peer's time over ours."""
    lines, leads = [_HEADER], {}
    for case, group in itertools.groupby(results, lambda result: result["case"]):
        runs = list(group)
        timed = [run for run in runs if "skipped" not in run]
        ours = [run for run in timed if CONTENDERS[run["contender"]].is_ours]
        peer = min((run["fit_seconds"] for run in timed if run not in ours), default=None)
        for run in runs:
            lead = peer / run["fit_seconds"] if peer and run in ours else None
            if lead:
                leads.setdefault(run["contender"], []).append(lead)
            lines.append(f"| {case} | {' | '.join(_cells(run, lead))} |")
        if len({run["digest"] for run in ours}) > 1:
            lines.append(f"| {case} | | | THE BACKENDS' PREDICTIONS DIFFER | | | | | |")
    lines += [
        f"\n{name}: a lead of {statistics.geometric_mean(values):.1f}x as the geometric mean of "
        f"{len(values)} cases, and at least {min(values):.1f}x."
        for name, values in leads.items()
    ]
    return "\n".join(lines)


def _cells(run: dict, lead: float | None) -> list[str]:
    if "skipped" in run:
        return ["", "", f"{run['contender']}: {' '.join(run['skipped'].split())}", *[""] * 5]
    return [
        f"{run['rows']:,} x {run['features']}",
        str(run["trees"]),
        run["contender"],
        f"{run['fit_seconds']:.3g}",
        f"{lead:.1f}x" if lead else "",
        f"{run['predict_seconds']:.2g}",
        f"{run['score']:.4f}",
        "" if run["peak_bytes"] is None else f"{run['peak_bytes'] / 1e6:.0f}",
    ]
