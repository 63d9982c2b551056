"""Pictures of models, with Matplotlib. Each function takes `ax` and returns it."""

from gputrees.plot.charts import importances, score_by_trees
from gputrees.plot.diagram import tree
from gputrees.plot.surfaces import decision_regions, regression_fit

__all__ = ["decision_regions", "importances", "regression_fit", "score_by_trees", "tree"]
