"""The estimators that a pitfall applies to."""

import numpy as np
import pytest

from tests.support.estimators import BOOSTERS, KINDS, QUINLAN, classifier, regressor

every_kind = pytest.mark.parametrize("kind", KINDS + BOOSTERS + QUINLAN)
regressors = pytest.mark.parametrize("kind", KINDS + BOOSTERS)
unboosted = pytest.mark.parametrize("kind", KINDS + QUINLAN)
forests = pytest.mark.parametrize("kind", KINDS[1:])
boosters = pytest.mark.parametrize("kind", BOOSTERS)


def column(values):
    return np.asarray(values)[:, None]


def with_any_of(estimator, **parameters):
    """Set those of the parameters that the estimator has."""
    known = parameters.keys() & estimator.get_params().keys()
    return estimator.set_params(**{name: parameters[name] for name in known})


def predictor(kind, **parameters):
    """The regressor, if the kind has one."""
    return (classifier if kind in QUINLAN else regressor)(kind, **parameters)


def one_full_tree(estimator):
    rounds = {"n_estimators": 1, "max_iter": 1, "learning_rate": 1}
    limits = {"max_leaf_nodes": None, "min_samples_leaf": 1, "confidence": None}
    limits["min_child_weight"] = 0
    return with_any_of(estimator, bootstrap=False, **rounds, **limits)
