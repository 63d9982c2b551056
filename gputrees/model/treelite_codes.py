"""The values of Treelite's enums, which its Python package does not name."""

LEAF_NODE, NUMERIC_NODE, CATEGORICAL_NODE = range(3)
LESS, AT_MOST = 2, 3  # comparison operators
