"""A pickled model opens in every later version."""

import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest

from gputrees.model.forest import FORMAT, Forest
from tests.models import classifier, noisy_table

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_model_of_each_format_predicts_as_it_did(version):
    saved = pickle.loads((FIXTURES / f"format-{version}.pickle").read_bytes())
    for model, X, method, expected in saved:
        np.testing.assert_array_equal(getattr(model, method)(X), expected)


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
