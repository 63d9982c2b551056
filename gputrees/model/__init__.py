"""Fitted trees, as plain host arrays."""
