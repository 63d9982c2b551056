"""A pytest plugin that puts our estimators in the place of scikit-learn's, and records outcomes."""

import inspect
import json
from pathlib import Path

import pytest
import sklearn.ensemble
import sklearn.tree

import gputrees
from gputrees.estimators.base import TreeEstimator
from gputrees.kernels.jit import tiers
from tests.sklearn.substitution.reasons import PRIVATE

OUTCOMES, BUILT = {}, []


def with_defaults(base, **defaults):
    def __init__(self, *arguments, **parameters):
        base.__init__(self, *arguments, **defaults | parameters)

    __init__.__signature__ = inspect.signature(base.__init__)
    name = base.__name__.replace("Decision", "Extra")
    return type(name, (base,), {"__init__": __init__, "__module__": __name__})


ExtraTreeClassifier = with_defaults(
    gputrees.DecisionTreeClassifier, splitter="random", max_features="sqrt"
)
ExtraTreeRegressor = with_defaults(
    gputrees.DecisionTreeRegressor, splitter="random", max_features=1.0
)
HistGradientBoostingClassifier = with_defaults(
    gputrees.HistGradientBoostingClassifier, keep_best=False
)
HistGradientBoostingRegressor = with_defaults(
    gputrees.HistGradientBoostingRegressor, keep_best=False
)


def pytest_configure():
    # These tests make tiny fits of many kinds, so optimizing each kind would never be repaid.
    tiers.budget, tiers._BUDGET_SECONDS = tiers.Budget([]), 60
    for ours in (
        gputrees.DecisionTreeClassifier,
        gputrees.DecisionTreeRegressor,
        ExtraTreeClassifier,
        ExtraTreeRegressor,
    ):
        setattr(sklearn.tree, ours.__name__, ours)
    for family in ("RandomForest", "ExtraTrees"):
        for name in (f"{family}Classifier", f"{family}Regressor"):
            setattr(sklearn.ensemble, name, getattr(gputrees, name))
    for ours in (HistGradientBoostingClassifier, HistGradientBoostingRegressor):
        setattr(sklearn.ensemble, ours.__name__, ours)


def pytest_collection_modifyitems(items):
    """Leave out the cases that cannot count: those that read private names or use none of ours."""
    items[:] = [
        item
        for item in items
        if item.originalname not in PRIVATE and "RandomTreesEmbedding" not in item.name
    ]


def pytest_addoption(parser):
    parser.addoption("--outcomes", type=Path)


@pytest.fixture(autouse=True)
def _note_use_of_ours(monkeypatch):
    store = TreeEstimator._store

    def note_and_store(self, parameters):
        BUILT.append(type(self))
        store(self, parameters)

    BUILT.clear()
    monkeypatch.setattr(TreeEstimator, "_store", note_and_store)


def pytest_runtest_logreport(report):
    """Cases that never build one of ours do not count."""
    if report.failed or (report.when == "call" and report.passed and BUILT):
        OUTCOMES[report.nodeid] = report.passed


def pytest_sessionfinish(session):
    session.config.getoption("--outcomes").write_text(json.dumps(OUTCOMES))
