"""Prediction and explanation kernels."""
