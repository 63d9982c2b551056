"""The hardware and the versions that figures come from."""

import contextlib
import importlib.metadata
import platform
import re
import subprocess
from pathlib import Path
from typing import Any

import gputrees

_PACKAGES = re.compile(
    r"(numpy|numba|scikit.learn|xgboost|lightgbm|cupy|catboost|ydf|fastforest|cuml|nvforest)\b"
)


def describe_machine() -> dict[str, Any]:
    """The CPU, the GPUs, and the versions of the libraries that are installed."""
    machine: dict[str, Any] = {"system": platform.system(), "cpu": platform.processor(), "gpus": []}
    with contextlib.suppress(OSError, IndexError):
        machine["cpu"] = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        machine["gpus"] = subprocess.check_output(query, text=True).splitlines()
    versions = {
        package.name: package.version
        for package in importlib.metadata.distributions()
        if _PACKAGES.match(package.name)
    }
    first = {"gputrees": gputrees.__version__, "Python": platform.python_version()}
    return machine | {"versions": first | dict(sorted(versions.items()))}
