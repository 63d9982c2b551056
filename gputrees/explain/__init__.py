"""Ways to see what a model learnt."""

from gputrees.explain.description import Description, describe
from gputrees.explain.leaf_rules import Rule, rules
from gputrees.explain.permutation import permutation_importance
from gputrees.explain.scores import scores_by_trees
from gputrees.explain.shapley import ShapValues, shap_interaction_values, shap_values
from gputrees.explain.table import node_table
from gputrees.explain.text import to_graphviz, to_text

__all__ = [
    "Description",
    "Rule",
    "ShapValues",
    "describe",
    "node_table",
    "permutation_importance",
    "rules",
    "scores_by_trees",
    "shap_interaction_values",
    "shap_values",
    "to_graphviz",
    "to_text",
]
