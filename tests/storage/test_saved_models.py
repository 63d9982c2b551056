"""A saved model opens whole in every later version, from its file and from its pickle."""

import functools
import io
import pickle

import joblib
import numpy as np
import pytest

import gputrees
from gputrees.storage.values import STATE_KEY
from gputrees.storage.version import FORMAT
from tests.support.assertions import assert_same_model
from tests.support.datasets import noisy_table
from tests.support.estimators import classifier

pytest.importorskip("pandas")

from tests.storage.saved_models import (
    FIXTURES,
    LABELS,
    MATRIX,
    MIXED,
    MODELS,
    WEIGHTS,
    Y,
    results_of,
    squared_error,
)

VERSIONS = range(2, FORMAT + 1)


@functools.cache
def pickle_of(version):
    return (FIXTURES / f"format-{version}" / "models.pickle").read_bytes()


def from_file(version, name):
    return gputrees.load(FIXTURES / f"format-{version}" / f"{name}.gputrees")


def from_pickle(version, name):
    return pickle.loads(pickle_of(version))[name][0]


def assert_results(model, name, version):
    found = results_of(model, MODELS[name][0])
    for key, expected in pickle.loads(pickle_of(version))[name][1].items():
        if np.asarray(expected).dtype.kind == "f":
            np.testing.assert_allclose(found[key], expected, rtol=1e-13, err_msg=key)  # exp varies
        else:
            assert found[key] == expected, key


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("version", VERSIONS)
def test_an_old_model_gives_what_it_gave_and_can_be_saved_again(version, name, tmp_path):
    unpickled, loaded = from_pickle(version, name), from_file(version, name)
    assert vars(unpickled).keys() == vars(loaded).keys() >= loaded.get_params(deep=False).keys()
    assert loaded.__getstate__().keys() == {STATE_KEY}
    loaded.save(tmp_path / "again")
    for model in (unpickled, loaded, gputrees.load(tmp_path / "again")):
        assert_results(model, name, version)


@pytest.mark.parametrize("opened", [from_file, from_pickle])
@pytest.mark.parametrize("version", VERSIONS)
def test_an_old_model_takes_a_warm_start(version, opened):
    forest = opened(version, "out-of-bag")
    before = forest.apply(MIXED)
    forest.set_params(warm_start=True, n_estimators=40).fit(MIXED, LABELS, WEIGHTS)
    np.testing.assert_array_equal(forest.apply(MIXED)[:, :2], before)
    assert np.isfinite(forest.oob_decision_function_).all()

    booster = opened(version, "custom-loss")
    before = booster.predict(MATRIX)
    booster.set_params(warm_start=True, max_iter=3, loss=squared_error).fit(MATRIX, Y)
    stages = list(booster.staged_predict(MATRIX))
    assert len(stages) == 3
    np.testing.assert_allclose(stages[1], before, rtol=1e-14)


@pytest.mark.parametrize("version", VERSIONS)
def test_an_old_pickle_keeps_functions_and_unfitted_estimators(version):
    saved = joblib.load(io.BytesIO(pickle_of(version)))
    assert saved["custom-loss"][0].loss is squared_error
    assert saved["reopened"][0].loss == gputrees.UnsavedFunction("squared_error")
    unfitted = saved["unfitted"][0]
    assert (unfitted.max_depth, unfitted.init.max_depth) == (5, 1)
    assert not unfitted.__sklearn_is_fitted__()


def test_a_pickle_names_only_public_classes():
    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module, name))
            return super().find_class(module, name)

    named = set()
    Recorder(io.BytesIO(pickle.dumps(pickle.loads(pickle_of(2))))).load()
    ours = {(module, name) for module, name in named if module.startswith("gputrees")}
    assert len(ours) > 10
    assert ours <= {("gputrees", name) for name in gputrees.__all__}


class Annotated(gputrees.DecisionTreeClassifier):
    def fit(self, X, y):
        self._note, self.author = "private", "public"
        return super().fit(X, y)


def test_a_pickle_keeps_the_attributes_of_a_subclass():
    model = Annotated(max_depth=2).fit(MATRIX, LABELS)
    copied = pickle.loads(pickle.dumps(model))
    assert (type(copied), copied._note, copied.author) == (Annotated, "private", "public")
    assert_same_model(copied, model)


def test_a_newer_format_is_refused_with_both_versions():
    tree = classifier("DecisionTree")
    state = tree.__getstate__()
    state[STATE_KEY]["format"] += 1
    with pytest.raises(ValueError, match=f"format {FORMAT + 1}.* up to {FORMAT}"):
        tree.__setstate__(state)


def test_a_memory_mapped_model_predicts(tmp_path):
    X, y = noisy_table(200, 3, 3)
    forest = classifier("RandomForest").fit(X, y)
    joblib.dump(forest, tmp_path / "forest")
    mapped = joblib.load(tmp_path / "forest", mmap_mode="r")
    assert isinstance(mapped._forest.trees.splits, np.memmap)
    np.testing.assert_array_equal(mapped.predict_proba(X), forest.predict_proba(X))
