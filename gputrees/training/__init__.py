"""The grower, and what is built on it."""
