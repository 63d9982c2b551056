"""The largest special paths of CUDA. The emulator's counts stand in for times."""

import math
from functools import partial

from benchmarks.special_paths.gauges import SECTORS_LOADED, WARP_INSTRUCTIONS, Call
from benchmarks.special_paths.measure import SpecialPath, fitting
from gputrees import HistGradientBoostingClassifier, RandomForestClassifier, RandomForestRegressor
from gputrees.bench.cases import generate

_CUDA = "gputrees.kernels.cuda"


def _fit_forest() -> Call:
    return fitting(RandomForestRegressor(1), *generate(5000, 28, 0)[:2], device="cuda")


def _predict(model) -> Call:
    X, y, X_test = generate(8192, 28, 2)[:3]
    model = fitting(model, X, y)().set_params(device="cuda")
    return partial(model.predict_proba, X_test)


PATHS = [
    SpecialPath(
        "CUDA: several small nodes a warp",
        "A regression forest's tree on 5,000 x 28",
        _fit_forest,
        {f"{_CUDA}.forest.level.small_rows": lambda context: 0},
        gauge=WARP_INSTRUCTIONS,
    ),
    SpecialPath(
        "CUDA: packed trees",
        "2,048 rows through 10 full trees",
        partial(_predict, RandomForestClassifier(10)),
        {f"{_CUDA}.predict.predictor._FEWEST_CONVERTED_TREES": math.inf},
        gauge=SECTORS_LOADED,
    ),
    SpecialPath(
        "CUDA: shallow trees in shared memory",
        "2,048 rows through 50 boosted trees of depth 6",
        partial(
            _predict, HistGradientBoostingClassifier(max_iter=50, max_depth=6, max_leaf_nodes=None)
        ),
        {f"{_CUDA}.predict.predictor._upload_shallow": lambda *arguments: None},
        gauge=WARP_INSTRUCTIONS,
    ),
]
