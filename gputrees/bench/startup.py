"""How long a small program takes in a new process: the first time ever, and afterwards."""

import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial

from gputrees.bench.measure import seconds
from gputrees.kernels.jit import tiers

_PROGRAM = """
import numpy as np
from {module} import {estimator}
X = np.random.default_rng(0).normal(size=(1000, 10))
y = X[:, 0] + X[:, 1] ** 2 > 1
{table}
{estimator}({options}).fit(X, y).predict(X)
"""
_RAW_FRAME = """
import pandas as pd
X = pd.DataFrame(np.where(X > 2, np.nan, X)).add_prefix("x")
X["text"] = np.resize(["red", "green", "blue"], len(X))
"""
_AS_CODES = 'X["text"] = X["text"].factorize()[0]'  # scikit-learn takes no text


def time_startup(estimator: str, device: str, on_frame: bool = False) -> dict[str, float]:
    """Seconds for the whole process. Compiled kernels go to an empty folder of their own."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"NUMBA_CACHE_DIR": folder, "CUPY_CACHE_DIR": folder}
        environment.pop(tiers.SETTING, None)

        def run(module: str, options: str = "") -> float:
            table = _RAW_FRAME + ("" if module == "gputrees" else _AS_CODES) if on_frame else ""
            program = _PROGRAM.format(
                module=module, estimator=estimator, table=table, options=options
            )
            return seconds(
                partial(
                    subprocess.run,
                    [sys.executable, "-c", program],
                    env=environment,
                    check=True,
                    capture_output=True,
                )
            )

        ours = partial(run, "gputrees", f"device={device!r}")
        first, later = ours(), [(ours(), run("sklearn.ensemble")) for _ in range(3)]
    medians = map(statistics.median, zip(*later, strict=True))
    return {"first": first} | dict(zip(("later", "scikit-learn"), medians, strict=True))
