"""Small estimators of each kind."""

from sklearn.base import clone

import gputrees
from tests.support.datasets import as_labels


def family(name, parameters):
    kind = "Regressor" if parameters["criterion"] == "squared_error" else "Classifier"
    return getattr(gputrees, name + kind)


KINDS = ("DecisionTree", "RandomForest", "ExtraTrees")
BOOSTERS = ("HistGradientBoosting", "GradientBoosting")
QUINLAN = ("ID3", "C45")  # classifiers only


def classifier(kind, **parameters):
    return _small(getattr(gputrees, f"{kind}Classifier"), parameters)


def regressor(kind, **parameters):
    return _small(getattr(gputrees, f"{kind}Regressor"), parameters)


def _small(estimator_class, parameters):
    estimator = estimator_class(random_state=0)
    if hasattr(estimator, "learning_rate"):  # a few bold rounds, so that emulated GPUs finish soon
        rounds = {"max_iter": 10, "early_stopping": False}
        estimator.set_params(**rounds if hasattr(estimator, "max_iter") else {"n_estimators": 10})
        estimator.set_params(
            learning_rate=0.8, max_depth=None, max_leaf_nodes=31, min_samples_leaf=1
        )
    elif hasattr(estimator, "n_estimators"):
        estimator.set_params(n_estimators=5)
    return estimator.set_params(**parameters)


# An estimator of each shape, and its number of classes.
MODELS = {
    "tree": (gputrees.DecisionTreeClassifier(max_depth=6), 3),
    "regression tree": (gputrees.DecisionTreeRegressor(max_depth=6), 0),
    "multiway tree": (gputrees.ID3Classifier(max_depth=3), 2),
    "forest": (gputrees.RandomForestClassifier(5), 2),
    "voting forest": (gputrees.RandomForestClassifier(5, voting="hard", max_depth=4), 3),
    "extra trees": (gputrees.ExtraTreesRegressor(4), 0),
    "booster": (gputrees.HistGradientBoostingClassifier(max_iter=6), 2),
    "multiclass booster": (gputrees.HistGradientBoostingClassifier(max_iter=4), 3),
    "poisson booster": (gputrees.HistGradientBoostingRegressor("poisson", max_iter=6), 0),
    "exponential booster": (
        gputrees.GradientBoostingClassifier(loss="exponential", n_estimators=6),
        2,
    ),
}


def fit_model(name, X, y, **parameters):
    """One of MODELS, and the targets that it was given."""
    estimator, n_classes = MODELS[name]
    y = as_labels(y, n_classes) if n_classes else 3000 + 100 * y
    return clone(estimator).set_params(random_state=0, **parameters).fit(X, y), y
