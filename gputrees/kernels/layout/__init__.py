"""The records and bundles of arrays that kernels exchange with each other and with Python."""
