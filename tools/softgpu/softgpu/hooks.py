"""Import hooks. Nothing heavy is loaded until a program imports numba.cuda or CuPy."""

from __future__ import annotations

import importlib
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

# Module -> (softgpu module, function) that adjusts it right after it is executed.
_PATCHES = {
    "cuda.bindings.driver": ("driver_api", "install"),
    "numba.cuda.cudadrv.driver": ("patches", "patch_driver"),
    "numba.cuda.cudadrv.devicearray": ("patches", "patch_arguments"),
    "numba.cuda.codegen": ("patches", "patch_codegen"),
    "numba.cuda.dispatcher": ("patches", "patch_dispatcher"),
    "numba.cuda.memory_management.nrt": ("patches", "patch_launcher"),
}


def install() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


class _Finder:
    def __init__(self) -> None:
        self.searching: set[str] = set()

    def find_spec(self, name: str, path: list[str] | None, target: object = None) -> ModuleSpec | None:
        root = name.partition(".")[0]
        if root == "softgpu" and (spec := PathFinder.find_spec(name, path)):
            spec.loader = _SourceOnlyLoader(name, spec.origin)
            return spec
        if root in ("cupy", "cupyx", "cupy_backends") and (real := PathFinder.find_spec(root)):
            spec = ModuleSpec(name, _StandInLoader(), origin=str(Path(real.origin).parent), is_package=True)
            return spec if name == root or _exists_in(spec.origin, name) else None
        if name in _PATCHES and name not in self.searching:
            return self._patched(name, path)
        return None

    def _patched(self, name: str, path: list[str] | None) -> ModuleSpec | None:
        self.searching.add(name)
        try:
            spec = next(filter(None, (finder.find_spec(name, path, None) for finder in sys.meta_path)), None)
        finally:
            self.searching.discard(name)
        # Numba's built-in CUDA target, which numba-cuda replaces, is left without a device.
        if spec and (name.startswith("cuda.") or f"{os.sep}numba_cuda{os.sep}" in spec.origin):
            spec.loader = _PatchingLoader(spec.loader)
        return spec


def _exists_in(package_directory: str, name: str) -> bool:
    *parents, last = name.split(".")[1:]
    return name in ("cupy.cuda.runtime", "cupy.cuda.driver") or bool(
        PathFinder.find_spec(last, [str(Path(package_directory, *parents))])
    )


class _SourceOnlyLoader(SourceFileLoader):
    def set_data(self, *args: object, **options: object) -> None:
        """Write no bytecode beside the tool's source."""


class _PatchingLoader:
    def __init__(self, loader: object) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> object:
        return getattr(self.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self.loader.exec_module(module)
        source, function = _PATCHES[module.__name__]
        getattr(importlib.import_module(f"softgpu.numba_glue.{source}"), function)(module)


class _StandInLoader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        from .cupy_standin.modules import populate

        populate(module)
