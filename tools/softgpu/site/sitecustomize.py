"""Activates softgpu in every Python process that has this directory on PYTHONPATH."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path


def _execute(spec: importlib.machinery.ModuleSpec, name: str) -> None:
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def _activate() -> None:
    here = Path(__file__).resolve().parent
    writes_bytecode, sys.dont_write_bytecode = not sys.dont_write_bytecode, True
    _execute(importlib.machinery.PathFinder.find_spec("softgpu", [str(here.parent)]), "softgpu")
    from softgpu import hooks

    sys.dont_write_bytecode = not writes_bytecode
    hooks.install()

    elsewhere = [path for path in sys.path if Path(path).resolve() != here]
    if shadowed := importlib.machinery.PathFinder.find_spec("sitecustomize", elsewhere):
        _execute(shadowed, "sitecustomize")


_activate()
