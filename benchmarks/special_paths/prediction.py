"""The special paths of prediction on the CPU."""

import copy
import math
from functools import partial

from benchmarks.special_paths.gauges import Call
from benchmarks.special_paths.measure import SpecialPath, fitting
from gputrees import HistGradientBoostingClassifier, RandomForestClassifier
from gputrees.bench.cases import generate

_BASE, _CONVERSION = "gputrees.estimators.base", "gputrees.kernels.cpu.predict.conversion"
_BOOSTER = HistGradientBoostingClassifier(max_iter=100, early_stopping=False)
_NO_RAW_TOPS = {f"{_CONVERSION}._TRANSPOSING_VALUE": math.inf}


def _predict(model, n_rows: int, n_features: int) -> Call:
    X, y = generate(max(n_rows, 4000), n_features, 2)[:2]
    return partial(fitting(model, X[:4000], y[:4000])().predict_proba, X[:n_rows])


def _predict_first(model, n_rows: int, n_features: int) -> Call:
    predict = _predict(model, n_rows, n_features)
    fitted = predict.func.__self__

    def call():
        fitted._forest = copy.copy(fitted._forest)  # the same trees, with nothing derived from them
        return predict()

    return call


PATHS = [
    SpecialPath(
        "A few rows through all the trees together",
        "8 rows through 100 boosted trees",
        partial(_predict, _BOOSTER, 8, 28),
        {f"{_BASE}._FEW_ROWS": 0},
    ),
    SpecialPath(
        "An array of floats taken as it is",
        "1 row through 100 boosted trees",
        partial(_predict, _BOOSTER, 1, 28),
        {f"{_BASE}._FLOATS": ()},
    ),
    SpecialPath(
        "Tops on raw values",
        "A first call on 2,000 x 500 rows, through 100 boosted trees",
        partial(_predict_first, _BOOSTER, 2000, 500),
        _NO_RAW_TOPS,
    ),
    SpecialPath(
        "Tops on raw values",
        "A first call on 400 x 60 rows, through 100 boosted trees",
        partial(_predict_first, _BOOSTER, 400, 60),
        _NO_RAW_TOPS,
    ),
    SpecialPath(
        "Tops on bins",
        "A first call on 20,000 x 28 rows, through 30 deep trees",
        partial(_predict_first, RandomForestClassifier(30), 20_000, 28),
        {f"{_CONVERSION}._LISTING_MODEL": math.inf},
    ),
    SpecialPath(
        "Whole trees on bins",
        "A first call on 20,000 x 28 rows, through 100 boosted trees",
        partial(_predict_first, _BOOSTER, 20_000, 28),
        {f"{_CONVERSION}._LISTING_MODEL": math.inf},
    ),
]
