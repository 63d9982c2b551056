"""The contenders that only the full suite has."""

import os
from functools import partial

import numpy as np
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from gputrees.bench import forests
from gputrees.bench.forests import Setup
from gputrees.bench.libraries import LIBRARIES, Library


def after_encoding(module, setup: Setup, imputes: bool):
    """A frame goes through an ordinal encoder, which is timed too."""
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    labels = make_column_selector(dtype_exclude=["number", "bool"])
    columns = make_column_transformer((encoder, labels), remainder="passthrough")
    forest = getattr(module, f"RandomForest{setup.kind}")(**setup.parameters)
    return make_pipeline(columns, *[SimpleImputer()] * imputes, forest)


class Ydf:
    def __init__(self, module, setup: Setup):
        module.verbose(0)
        self._is_regression, parameters = setup.kind == "Regressor", setup.parameters
        self._learner = module.RandomForestLearner(
            label="target",
            task=module.Task.REGRESSION if self._is_regression else module.Task.CLASSIFICATION,
            num_trees=parameters["n_estimators"],
            num_threads=parameters["n_jobs"],
            random_seed=parameters["random_state"],
            num_candidate_attributes=setup.n_drawn,
            max_depth=-1,
            min_examples=1,
            compute_oob_performances=False,
        )

    def fit(self, X, y):
        self._model = self._learner.train(self._columns(X) | {"target": y})
        return self

    def predict(self, X):
        if self._is_regression:
            return self._model.predict(self._columns(X))
        return self._model.predict_class(self._columns(X)).astype(int)

    @staticmethod
    def _columns(X):
        if isinstance(X, np.ndarray):
            return {f"x{index}": column for index, column in enumerate(X.T)}
        return {
            name: X[name].to_numpy(na_value=np.nan if X[name].dtype.kind in "fiub" else "")
            for name in X
        }


def fastforest(module, setup: Setup):
    """It samples rows and nodes by its own rules, so only its time to an accuracy compares."""
    os.environ["RAYON_NUM_THREADS"] = str(setup.parameters["n_jobs"])
    kind = module.FastForest if setup.kind == "Regressor" else module.FastForestClassifier
    return kind(n_trees=setup.parameters["n_estimators"], seed=setup.parameters["random_state"])


def catboost(module, setup: Setup):
    """Its own symmetric trees, which are its fastest; they too compare by time to an accuracy."""
    parameters = setup.parameters
    return getattr(module, f"CatBoost{setup.kind}")(
        iterations=parameters["n_estimators"],
        learning_rate=0.1,
        thread_count=parameters["n_jobs"],
        random_seed=parameters["random_state"],
        allow_writing_files=False,
        verbose=False,
    )


def cuml(module, setup: Setup):
    parameters = {name: value for name, value in setup.parameters.items() if name != "n_jobs"}
    fraction = (setup.n_drawn + 0.4) / setup.data.X.shape[1]
    depth = parameters["max_depth"] or 64
    options = {"max_depth": depth, "n_bins": 255, "max_features": min(fraction, 1.0)}
    return getattr(module, f"RandomForest{setup.kind}")(**parameters | options)


ALL = LIBRARIES | {
    library.name: library
    for library in [
        Library("onedal-encoded", "sklearnex.ensemble", partial(after_encoding, imputes=True)),
        Library("scikit-learn-encoded", "sklearn.ensemble", partial(after_encoding, imputes=False)),
        Library("lightgbm-forest", "lightgbm", forests.lightgbm),
        Library("ydf", "ydf", Ydf),
        Library("fastforest", "fastforest", fastforest),
        Library("catboost", "catboost", None, catboost),
        Library("cuml", "cuml.ensemble", cuml),
    ]
}
