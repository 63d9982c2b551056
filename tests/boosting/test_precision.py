"""Uneven weights and heavy-tailed targets do not round the other rows' hessians away."""

import numpy as np
import pytest

from gputrees import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from gputrees.kernels.layout.boosting import LOGISTIC, SQUARED
from gputrees.training.boosting.objectives import Objective
from gputrees.training.boosting.precision import choose_precision

N_ROWS = 2**18  # a word with their count leaves a hessian 24 bits
X = np.random.default_rng(0).normal(size=(N_ROWS, 2)).astype(np.float32)
X[0] = 1
SIGNAL = np.sin(2 * X[:, 0]) + X[:, 1]
SOME = slice(1, 5000)


@pytest.mark.parametrize("weight", [1e8, 1e13])
def test_one_huge_weight(weight):
    weights = np.r_[weight, np.ones(N_ROWS - 1)]
    model = HistGradientBoostingRegressor(max_iter=12, learning_rate=0.3, early_stopping=False)
    assert model.fit(X, SIGNAL, weights).score(X[SOME], SIGNAL[SOME]) > 0.98


def test_one_huge_weight_among_classes():
    weights = np.r_[1e10, np.ones(N_ROWS - 1)]
    model = HistGradientBoostingClassifier(max_iter=25, learning_rate=0.3, early_stopping=False)
    assert model.fit(X, SIGNAL > 0, weights).score(X[SOME], SIGNAL[SOME] > 0) > 0.97


def test_a_leaf_of_low_poisson_rates_takes_its_newton_step():
    is_huge = np.arange(N_ROWS) < 100
    y = np.where(is_huge, 1e9, 1.0)
    model = HistGradientBoostingRegressor(
        "poisson", max_iter=41, learning_rate=0.5, early_stopping=False
    )
    *_, before, after = np.log(list(model.fit(is_huge[:, None], y).staged_predict([[0]])))[:, 0]
    assert after - before == pytest.approx(0.5 * (np.exp(-before) - 1), rel=1e-3, abs=1e-4)
    assert abs(after) < 0.01


@pytest.mark.parametrize("kind", [SQUARED, LOGISTIC])
@pytest.mark.parametrize("n_rows", [2**21, 10**7, 10**9, 2**32 - 1])
def test_more_rows_take_no_bits_from_a_hessian(kind, n_rows):
    targets = np.broadcast_to(1.0, n_rows)
    assert choose_precision(Objective(kind), False, targets, None).hessian_bits == 20
