"""Boosted trees on the CPU: histograms that are kept for subtraction, and a group of threads."""
