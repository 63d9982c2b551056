"""Trees, forests and boosting behind scikit-learn's API, with the same model on CPU and CUDA."""

from gputrees import explain, export, impurity, plot
from gputrees.data.categories import UnseenCategoryWarning
from gputrees.estimators.auto_boosting import AutoBoostingClassifier, AutoBoostingRegressor
from gputrees.estimators.callbacks import RoundCallback
from gputrees.estimators.extra_trees import ExtraTreesClassifier, ExtraTreesRegressor
from gputrees.estimators.gradient_boosting import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
)
from gputrees.estimators.hist_boosting import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from gputrees.estimators.imported import (
    ImportedBoostingClassifier,
    ImportedBoostingRegressor,
    ImportedForestClassifier,
    ImportedForestRegressor,
)
from gputrees.estimators.isolation_forest import IsolationForest
from gputrees.estimators.multiway_trees import C45Classifier, ID3Classifier
from gputrees.estimators.persistence import estimator_classes as _estimator_classes
from gputrees.estimators.persistence import load
from gputrees.estimators.random_forests import RandomForestClassifier, RandomForestRegressor
from gputrees.estimators.ranker import HistGradientBoostingRanker
from gputrees.estimators.trees import DecisionTreeClassifier, DecisionTreeRegressor
from gputrees.importing import import_model
from gputrees.precompile import compile_kernels
from gputrees.storage.format_2 import answer_for_old_names as _answer_for_old_names
from gputrees.storage.values import UnsavedFunction
from gputrees.training.boosting.custom_loss import CustomLoss

__version__ = "0.3.0"

__all__ = [
    "AutoBoostingClassifier",
    "AutoBoostingRegressor",
    "C45Classifier",
    "CustomLoss",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "HistGradientBoostingClassifier",
    "HistGradientBoostingRanker",
    "HistGradientBoostingRegressor",
    "ID3Classifier",
    "ImportedBoostingClassifier",
    "ImportedBoostingRegressor",
    "ImportedForestClassifier",
    "ImportedForestRegressor",
    "IsolationForest",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "RoundCallback",
    "UnsavedFunction",
    "UnseenCategoryWarning",
    "compile_kernels",
    "explain",
    "export",
    "import_model",
    "impurity",
    "load",
    "plot",
]

# A pickle names a class by its module. With this one, the files behind it are free to move.
for _kind in (*_estimator_classes().values(), CustomLoss, RoundCallback, UnsavedFunction):
    _kind.__module__ = __name__
_answer_for_old_names(_estimator_classes())
