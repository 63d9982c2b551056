"""Vector types for the CPU's kernels."""
