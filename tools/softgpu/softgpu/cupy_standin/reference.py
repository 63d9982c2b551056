"""What the real CuPy offers, as recorded by probe.py."""

import functools
import json
import subprocess
import sys
from importlib.machinery import PathFinder
from inspect import Parameter, Signature
from pathlib import Path

import numpy as np

from ..cache import cached_file


@functools.cache
def namespaces() -> dict[str, dict[str, dict]]:
    probe = Path(__file__).with_name("probe.py")
    origin = PathFinder.find_spec("cupy").origin

    def make(path: Path) -> None:
        done = subprocess.run([sys.executable, "-B", probe, path], capture_output=True, text=True)
        if done.returncode:
            raise ImportError(f"the real CuPy cannot be imported:\n{done.stderr}")

    key = (origin, Path(origin).stat().st_mtime, np.__version__, probe.read_bytes())
    return json.loads(cached_file(key, ".json", make).read_text())


def signature(namespace: str, name: str) -> Signature | None:
    """The real signature. A default is None where the real one is, and `...` otherwise."""
    parameters = namespaces()[namespace][name].get("parameters")
    if parameters is None:
        return None
    defaults = {None: Parameter.empty, "None": None}
    return Signature([Parameter(name, kind, default=defaults.get(default, ...)) for name, kind, default in parameters])
