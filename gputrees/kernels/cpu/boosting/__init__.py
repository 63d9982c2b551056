"""Boosted trees on the CPU: histograms of gradients, kept for subtraction, and a team of threads."""
