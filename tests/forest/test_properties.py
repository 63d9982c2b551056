"""Whatever the shape, dtype, gaps, weights and parameters, a fit is sound.

`make test-bounds` runs these with every index of the CPU's kernels checked.
"""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier

import gputrees
from gputrees.explain import permutation_importance, shap_values
from tests.support.assertions import assert_same_model, outputs_of
from tests.support.estimators import BOOSTERS, KINDS, QUINLAN

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# Each side of the sizes at which another kernel takes over.
_ROWS = (1, 2, 3, 31, 33, 64, 255, 257, 513, 1500)
_CHOICES = {
    "max_depth": (None, None, 1, 5, 10**12),
    "max_leaf_nodes": (None, None, 2, 9, 10**12),
    "min_samples_leaf": (1, 1, 4, 10**12),
    "min_samples_split": (2, 2, 9, 1.0),
    "min_weight_fraction_leaf": (0.0, 0.0, 0.1, 0.5),
    "max_features": (1.0, 1.0, 0.3, 1e-9),
    "max_bins": (255, 255, 2, 17, 65_535),
    "ccp_alpha": (0.0, 0.0, 0.01, 1e300),
    "splitter": ("best", "random"),
    "n_estimators": (1, 3),
    "max_iter": (1, 3),
    "subsample": (1.0, 1.0, 0.5, 1e-9),
    "colsample_bytree": (1.0, 0.5, 1e-9),
    "l1_regularization": (0, 0, 1, 1e300),
    "l2_regularization": (0, 1, 1e300),
    "learning_rate": (0.1, 1),
    "voting": ("soft", "hard"),
    "n_jobs": (1, 2, 3),
}


class Dice:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def __call__(self, *choices):
        return choices[self.rng.integers(len(choices))]


def random_table(one_of):
    rng, shape = one_of.rng, (one_of(*_ROWS), one_of(1, 2, 7, 8, 9, 33))
    X = rng.integers(0, rng.choice([1, 2, 6, 120, 10**6], shape[1]), shape) - one_of(0, 3)
    dtype = one_of("f8", "f8", "f4", "f4", "f2", ">f4", "i8", "u2", "i1", "?")
    with np.errstate(over="ignore"):
        X = (X * one_of(1, 1, 1e-320, 1e300) if dtype == "f8" else X).astype(dtype)
    for odd in (np.nan, np.inf, -np.inf, -0.0) if X.dtype.kind == "f" else ():
        X[rng.random(shape) < one_of(0, 0, 0, 0.1, 0.9)] = odd
    return one_of(X, np.asfortranarray(X), np.repeat(X, 2, axis=1)[::-1, ::2])


def random_weights(one_of, n_rows):
    rng = one_of.rng
    weights = one_of(None, None, rng.integers(3, size=n_rows), 10 ** rng.uniform(-30, 30, n_rows))
    if weights is not None:
        weights[0] = 1
    return weights


def random_fit(seed):
    one_of = Dice(seed)
    X, kind = random_table(one_of), one_of(*KINDS, *BOOSTERS, *BOOSTERS, *QUINLAN)
    if kind in QUINLAN or one_of(True, False):
        model = getattr(gputrees, f"{kind}Classifier")()
        y = one_of.rng.integers(one_of(1, 2, 3, 5 if kind in BOOSTERS else 70), size=len(X))
    else:
        model = getattr(gputrees, f"{kind}Regressor")()
        y = one_of.rng.lognormal(0, one_of(0, 1, 9), len(X)) * one_of(1, 1e-100, 1e100)
        if kind in BOOSTERS:
            model.set_params(loss=one_of("squared_error", "huber", "absolute_error", "gamma"))
    known = [name for name in _CHOICES if name in model.get_params()]
    model.set_params(random_state=seed, **{name: one_of(*_CHOICES[name]) for name in known})
    if one_of(True, False, False):
        model.set_params(categorical_features=[0])
    elif X.dtype in ("f4", "f8") and one_of(True, False, False):
        X = sparse.csr_array(X)
    return model, X, y, random_weights(one_of, len(y))


@pytest.mark.parametrize("seed", range(150))
def test_any_fit_is_sound(seed, tmp_path, always_converted):
    model, X, y, weights = random_fit(seed)
    found = outputs_of(model.set_params(device="cpu").fit(X, y, weights), X)
    assert np.isfinite(found).all()
    if is_classifier(model):
        np.testing.assert_allclose(found.sum(axis=1), 1)
    np.testing.assert_array_equal(outputs_of(model, X[-1:]), found[-1:])
    assert len(model.apply(X)) == len(y)
    assert model.feature_importances_.sum().round(6) in (0, 1)

    model.save(tmp_path / "model")
    assert_same_model(gputrees.load(tmp_path / "model"), model)  # which verifies every node

    values, raw = shap_values(model, X[:3]), model._raw_scores(X[:3])
    total, reach = values.values.sum(axis=1) + values.base_values, abs(model._raw_scores(X)).max()
    np.testing.assert_allclose(total.reshape(raw.shape), raw, atol=1e-6 * reach + 1e-300)
    if len(y) > 1:
        assert permutation_importance(model, X, y, n_repeats=2).importances.shape == (X.shape[1], 2)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(150))
@pytest.mark.parametrize("most_bins", [255, pytest.param(65_535, marks=pytest.mark.slow)])
def test_any_fit_is_the_same_on_a_gpu(seed, most_bins):
    """Wide bins compile every search again. tests/cuda checks them for a few."""
    model, X, y, weights = random_fit(seed)
    model.set_params(max_bins=min(model.max_bins, most_bins))
    cpu, gpu = (
        clone(model).set_params(device=device).fit(X, y, weights) for device in ("cpu", "cuda")
    )
    assert_same_model(cpu, gpu)
    np.testing.assert_array_equal(outputs_of(gpu, X), outputs_of(cpu, X))
