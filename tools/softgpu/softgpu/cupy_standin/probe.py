"""Run as a script: writes the real CuPy's names and signatures to the JSON file given."""

import functools
import inspect
import json
import re
import sys
import warnings
from pathlib import Path

NAMESPACES = (
    "cupy cupy.ndarray cupy.linalg cupy.random cupy.testing cupy.exceptions cupy.cuda cupy.cuda.runtime "
    "cupy.cuda.memory cupy.cuda.device cupy.cuda.stream cupyx"
).split()


def parameters(function: object) -> list[tuple[str, int, str | None]] | None:
    """(name, kind, repr of the default) of each parameter. Cython puts them in the docstring."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        match = re.match(r"[\w.]+\((.*)\)(?: ->.*)?$", (function.__doc__ or "").partition("\n")[0])
        try:
            untyped = re.sub(r"(^|, )[\w.]+ (?=\w)", r"\1", match[1])
            signature = inspect.signature(eval(f"lambda {untyped}: None", {}))
        except (TypeError, SyntaxError, NameError):
            return None
    return [
        (p.name, int(p.kind), None if p.default is p.empty else repr(p.default)) for p in signature.parameters.values()
    ]


def describe(name: str, value: object, cupy: object, numpy: object) -> dict:
    if inspect.ismodule(value):
        return {"kind": "module"}
    if isinstance(value, (int, float, str)):
        return {"kind": "constant", "value": value}
    for home in (numpy, numpy.exceptions, numpy.linalg):
        if value is getattr(home, name, ...):
            return {"kind": "shared", "home": home.__name__}
    if isinstance(value, cupy.ufunc):
        return {"kind": "ufunc"}
    if callable(value) and not inspect.isclass(value):
        return {"kind": "function", "parameters": parameters(value)}
    return {"kind": "other"}


def main(path: str) -> None:
    sys.meta_path[:] = [finder for finder in sys.meta_path if not type(finder).__module__.startswith("softgpu")]
    warnings.simplefilter("ignore")
    import cupy
    import cupyx
    import numpy

    found = {}
    for namespace in NAMESPACES:
        root, *parts = namespace.split(".")
        holder = functools.reduce(lambda a, b: getattr(a, b, None), parts, {"cupy": cupy, "cupyx": cupyx}[root])
        names = [name for name in dir(holder) if name[0] != "_" or name == "__version__"]
        found[namespace] = {name: describe(name, getattr(holder, name), cupy, numpy) for name in names}
    Path(path).write_text(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1])
