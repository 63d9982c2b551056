"""The special paths of the CPU's forest kernels that Python chooses."""

from functools import partial

import numpy as np
from scipy import sparse

from benchmarks.special_paths.gauges import Call
from benchmarks.special_paths.measure import SpecialPath, fitting
from gputrees import RandomForestClassifier, RandomForestRegressor

_SPARSE = "gputrees.kernels.cpu.binning.sparse"


def _fit_sparse(model, density: float) -> Call:
    rng = np.random.default_rng(0)
    X = sparse.random_array((20_000, 500), density=density, dtype=np.float32, rng=rng).tocsr()
    return fitting(model, X, X @ rng.standard_normal(500) ** 3 > 0)


PATHS = [
    SpecialPath(
        "Stored values beside dense bins",
        "A regression forest on 20,000 x 500, 2% stored",
        partial(_fit_sparse, RandomForestRegressor(1), 0.02),
        {f"{_SPARSE}._DENSE_DENSITY": 0},
    ),
    SpecialPath(
        "Dense bins beside stored values",
        "A forest on 20,000 x 500, 15% stored",
        partial(_fit_sparse, RandomForestClassifier(5), 0.15),
        {f"{_SPARSE}._SPARSE_DENSITY": 1},
    ),
]
