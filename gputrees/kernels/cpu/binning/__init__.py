"""Binning tables on the CPU."""
