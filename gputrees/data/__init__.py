"""From what users pass to what kernels read."""
