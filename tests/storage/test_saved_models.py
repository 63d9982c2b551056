"""A saved model opens in every later version."""

import json
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.base import clone, is_classifier

import gputrees
from gputrees.model.forest import FORMAT, Forest
from tests.support.assertions import outputs_of
from tests.support.datasets import noisy_table
from tests.support.estimators import classifier

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_model_of_each_format_predicts_as_it_did(version):
    saved = pickle.loads((FIXTURES / f"format-{version}.pickle").read_bytes())
    for model, X, method, expected in saved:
        np.testing.assert_array_equal(getattr(model, method)(X), expected)


@pytest.mark.parametrize("version", range(2, FORMAT + 1))
def test_a_file_of_each_format_predicts_as_it_did(version):
    saved = json.loads((FIXTURES / f"format-{version}.json").read_text())
    X = pytest.importorskip("pandas").DataFrame(saved["rows"], columns=saved["columns"])
    X = X.astype({"joined": "datetime64[s]"})
    for name, expected in saved["outputs"].items():
        model = gputrees.load(FIXTURES / f"format-{version}-{name}.gputrees")
        np.testing.assert_allclose(outputs_of(model, X), expected, rtol=1e-14)  # `exp` varies
        assert len(gputrees.explain.node_table(model)) > len(model._forest)


def test_a_model_of_format_1_gains_what_came_later():
    for model, X, _, _ in pickle.loads((FIXTURES / "format-1.pickle").read_bytes()):
        tree = getattr(model, "estimators_", [model])[0]
        values = tree.tree_.value[tree.apply(X), 0]
        if is_classifier(model):
            np.testing.assert_array_equal(values, tree.predict_proba(X))
            np.testing.assert_allclose(
                tree.tree_.impurity, 1 - (tree.tree_.value**2).sum(axis=(1, 2)), atol=1e-12
            )
        else:
            np.testing.assert_array_equal(values[:, 0], tree.predict(X))
            is_leaf = tree.tree_.children_left < 0
            unknown = np.isnan(tree.tree_.impurity[is_leaf])
            np.testing.assert_array_equal(unknown, tree.tree_.n_node_samples[is_leaf] > 1)
        assert clone(model).fit(X, model.predict(X)).n_outputs_ == 1


def test_a_newer_format_is_refused_with_both_versions():
    state = classifier("DecisionTree").fit([[0], [1]], [0, 1])._forest.__getstate__()
    with pytest.raises(ValueError, match=f"format {FORMAT + 1}.* up to {FORMAT}"):
        Forest.__new__(Forest).__setstate__(state | {"format": FORMAT + 1})


def test_a_memory_mapped_model_predicts(tmp_path):
    X, y = noisy_table(200, 3, 3)
    forest = classifier("RandomForest").fit(X, y)
    joblib.dump(forest, tmp_path / "forest")
    mapped = joblib.load(tmp_path / "forest", mmap_mode="r")
    np.testing.assert_array_equal(mapped.predict_proba(X), forest.predict_proba(X))
