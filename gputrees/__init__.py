"""Trees, forests and boosting behind scikit-learn's API, with the same model on CPU and CUDA."""

from gputrees import explain, export, impurity, plot
from gputrees.estimators.forests import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gputrees.estimators.gradient_boosting import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
)
from gputrees.estimators.hist_boosting import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from gputrees.estimators.multiway_trees import C45Classifier, ID3Classifier
from gputrees.estimators.persistence import load
from gputrees.estimators.trees import DecisionTreeClassifier, DecisionTreeRegressor
from gputrees.importing import import_model

__version__ = "0.2.0"

__all__ = [
    "C45Classifier",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "HistGradientBoostingClassifier",
    "HistGradientBoostingRegressor",
    "ID3Classifier",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "explain",
    "export",
    "import_model",
    "impurity",
    "load",
    "plot",
]
